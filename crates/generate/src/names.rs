//! Names for tests and defects: a stem and the first free number.

use std::collections::{BTreeMap, BTreeSet};

use probity_coverage::Defect;

/// What a defect's name starts with. One that needs a fault never starts like one that does not.
pub fn stem(defect: &Defect) -> String {
    let fault = defect.fault.map(|fault| format!("{}-fails-", fault.call)).unwrap_or_default();
    defect.place.function.iter().fold(format!("{fault}{}", defect.kind), |kind, name| kind + "-" + name)
}

pub struct Names {
    /// In lower case, as some file systems do not tell cases apart.
    taken: BTreeSet<String>,
    /// For each stem, the last number that was tried.
    numbers: BTreeMap<String, usize>,
}

impl Names {
    pub fn avoiding<'a>(taken: impl IntoIterator<Item = &'a str>) -> Self {
        Self { taken: taken.into_iter().map(str::to_lowercase).collect(), numbers: BTreeMap::new() }
    }

    /// `stem` may be any text.
    pub fn next(&mut self, stem: &str) -> String {
        let stem = probity_suite::file_name(stem);
        let number = self.numbers.entry(stem.clone()).or_default();
        loop {
            *number += 1;
            let name = format!("{stem}-{number}");
            if self.taken.insert(name.to_lowercase()) {
                return name;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_is_given_twice() {
        let mut names = Names::avoiding(["parse-2"]);
        let given = ["parse", "parse", "Parse", "main"].map(|stem| names.next(stem).to_lowercase());
        assert_eq!(given, ["parse-1", "parse-3", "parse-4", "main-1"]);
    }
}
