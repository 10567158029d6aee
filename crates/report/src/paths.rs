//! Patterns that choose source files.

use std::str::FromStr;

use glob::{Pattern, PatternError};

/// A file, a folder or a shell pattern. It matches whole names, anywhere in a path unless it starts with a slash.
#[derive(Clone, Debug)]
pub struct PathPattern(Pattern);

impl FromStr for PathPattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        Pattern::new(text.trim_start_matches("./").trim_end_matches('/')).map(Self)
    }
}

impl PathPattern {
    /// Whether it names this file, or a folder that holds it.
    pub fn matches(&self, file: &str) -> bool {
        let slashes = || file.match_indices('/').map(|(at, _)| at);
        let mut starts = slashes().map(|at| at + 1).chain([0]);
        starts.any(|start| {
            slashes().chain([file.len()]).any(|end| file.get(start..end).is_some_and(|part| self.0.matches(part)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names() {
        let matches = |pattern: &str| pattern.parse::<PathPattern>().unwrap().matches("/home/app/src/lex_test.c");
        assert!(["src", "./src/", "app/src", "/home", "lex_test.c", "*_test.c", "src/*.c"].into_iter().all(matches));
        assert!(!["sr", "/src", "test.c", "*.h", "home/src"].into_iter().any(matches));
    }
}
