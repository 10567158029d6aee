//! Coverage data and defects.
