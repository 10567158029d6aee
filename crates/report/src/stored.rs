//! Reads the files that a suite keeps only for reports.

use std::path::Path;

use crate::Error;

/// Gives `read` each line after the first, which must be `heading`. It says whether the line made sense.
/// A file that is not there has no lines.
pub fn read_lines(path: &Path, heading: &str, mut read: impl FnMut(&str) -> Option<()>) -> Result<(), Error> {
    if !path.is_file() {
        return Ok(());
    }
    let failure = |problem: String| Error::Stored(path.into(), problem);
    let text = probity_base::read_stored_text(path).map_err(|error| failure(error.to_string()))?;
    let mut lines = text.lines();
    let first: String = lines.next().unwrap_or_default().chars().take(40).collect();
    if first != heading {
        return Err(failure(format!("it starts with {first:?}, and this probity reads {heading:?}")));
    }
    (2..)
        .zip(lines)
        .try_for_each(|(number, line)| read(line).ok_or_else(|| failure(format!("line {number} is damaged"))))
}
