//! The rules that all of probity keeps for text and files: what comes from users or their programs stays text, no file
//! is read past a limit, and none is left half written.

mod bounded;
mod bytes;
mod printable;
mod replacing;
mod wording;

pub use bounded::{LARGEST_STORED, read_source, read_stored_text, read_stream_within, read_within};
pub use bytes::{command_line, escape, shell_word, show, show_path, unescape};
pub use printable::{markup, printable};
pub use replacing::{check_size_limit, replace_file, replace_with};
pub use wording::{counted, grouped, killed_by};
