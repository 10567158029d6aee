//! Reads the dictionaries of AFL++ and libFuzzer: a file with `name="word"` on each line, or a folder with one word in
//! each file.

mod entries;

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::files::{LARGEST_INPUT, LARGEST_TOTAL, read_files};
use entries::{LONGEST_WORD, parse};

/// The words of all of them, without repeats.
pub fn load(paths: &[PathBuf]) -> Result<Vec<Vec<u8>>> {
    let (mut words, mut room) = (BTreeSet::new(), LARGEST_TOTAL);
    for path in paths {
        let bad = |cause: String| Error::bad_option("--dict", path, cause);
        for (name, bytes) in read_files(path, LARGEST_INPUT, &mut room, |_| true).map_err(bad)? {
            if !path.is_dir() {
                let at = |(line, problem)| Error::BadDictionary { file: path.clone(), line, problem };
                words.extend(parse(&bytes).map_err(at)?);
            } else if bytes.len() > LONGEST_WORD {
                return Err(bad(format!(
                    "each file of a folder is one word, and {name:?} is over {LONGEST_WORD} bytes"
                )));
            } else {
                words.insert(bytes);
            }
        }
    }
    Ok(words.into_iter().filter(|word| !word.is_empty()).collect())
}
