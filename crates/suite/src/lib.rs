//! The suite on disk and its sandboxed native replay.
