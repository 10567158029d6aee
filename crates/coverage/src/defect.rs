//! A defect, its stack, and what makes two defects the same.

use std::collections::BTreeMap;

use probity_model::{DefectKind, ModuleAddress};
use serde::{Deserialize, Serialize};

/// A place in the code, as far as it is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    /// The source file; unknown without DWARF.
    pub file: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
    /// Demangled, or made from the function's address.
    pub function: Option<String>,
    /// The ELF file's name; unknown if the address is in none.
    pub module: Option<String>,
    /// The address as the ELF file states it, or as it was run if it is in none. For a caller it is inside the call.
    pub offset: ModuleAddress,
}

/// One function on a stack. Inlined functions have frames of their own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    /// Where the function had got to.
    #[serde(flatten)]
    pub place: Place,
    /// Whether this is code under test, and not a runtime or a system header.
    pub under_test: bool,
}

/// Something that went wrong in a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Defect {
    /// What went wrong.
    pub kind: DefectKind,
    /// The innermost frame in the code under test, or else the innermost of all.
    #[serde(flatten)]
    pub place: Place,
    /// The input that shows it, as a path inside the suite.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    /// The call that must fail for it to show.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<crate::Fault>,
    /// A sentence that says more than the kind.
    #[serde(default)]
    pub detail: String,
    /// Innermost first.
    #[serde(default)]
    pub stack: Vec<Frame>,
    /// Earlier events that explain it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Event>,
    /// Why the user lives with it, if it has been accepted. The reason may be empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted: Option<String>,
}

/// Something that happened to a heap block.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// What happened, such as `allocated` or `freed`.
    pub what: String,
    /// Innermost first.
    pub stack: Vec<Frame>,
}

/// A kind and a place: defects with equal identities are reported once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DefectIdentity {
    kind: DefectKind,
    place: Place,
    /// Two calculations behind one branch can each differ from another program's.
    difference: Option<String>,
}

impl Defect {
    /// A defect with no input yet, placed by its stack.
    pub fn new(kind: DefectKind, stack: Vec<Frame>, detail: impl Into<String>) -> Self {
        let blamed = stack.iter().find(|frame| frame.under_test).or(stack.first());
        let place = blamed.map(|frame| frame.place.clone()).unwrap_or_default();
        Self {
            kind,
            place,
            input: None,
            fault: None,
            detail: detail.into(),
            stack,
            history: Vec::new(),
            accepted: None,
        }
    }

    /// Whether the two have one place, as [`Self::identity`] sees it.
    pub fn is_at(&self, other: &Self) -> bool {
        self.identity().place == other.identity().place
    }

    /// The kind with the source line, or with the address where there is no DWARF.
    ///
    /// The instruction at which fuel or the stack runs out is chance, so a hang is known by its function, and
    /// stack exhaustion by the recursion that caused it.
    pub fn identity(&self) -> DefectIdentity {
        let whole_function = |place: &Place| Place {
            function: place.function.clone(),
            module: place.module.clone(),
            ..Place::default()
        };
        let place = match (self.kind, &self.place) {
            (DefectKind::StackExhaustion, place) => whole_function(self.recursion().unwrap_or(place)),
            (DefectKind::Hang, place) => whole_function(place),
            (_, Place { file: file @ Some(_), line: line @ Some(_), .. }) => {
                Place { file: file.clone(), line: *line, ..Place::default() }
            }
            (_, Place { module: module @ Some(_), offset, .. }) => {
                Place { module: module.clone(), offset: *offset, ..Place::default() }
            }
            // A wild jump that left no stack: its target says nothing about its cause.
            _ => Place::default(),
        };
        let difference = (self.kind == DefectKind::Difference).then(|| self.detail.clone());
        DefectIdentity { kind: self.kind, place, difference }
    }

    /// The first by name of the functions that fill the stack, whichever of them was running at the end.
    fn recursion(&self) -> Option<&Place> {
        let mut functions = BTreeMap::new();
        for Frame { place, .. } in self.stack.iter().filter(|frame| frame.under_test) {
            functions.entry((&place.module, &place.function)).or_insert((place, 0)).1 += 1;
        }
        let most = functions.values().map(|&(_, frames)| frames).max().filter(|&most| most > 1)?;
        functions.into_values().find(|&(_, frames)| frames > 1 && frames * 4 >= most).map(|(place, _)| place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(function: &str, offset: u64, line: Option<u32>, under_test: bool) -> Frame {
        let (file, function) = (line.map(|_| "a.c".into()), Some(function.into()));
        let place = Place { file, line, function, module: Some("a".into()), offset: ModuleAddress(offset) };
        Frame { place, under_test }
    }

    #[test]
    fn json_names_the_innermost_frame_under_test() {
        let stack = vec![frame("abort", 1, None, false), frame("check", 2, Some(7), true)];
        let defect = Defect { input: Some("defects/1".into()), ..Defect::new(DefectKind::Abort, stack, "") };
        let json = serde_json::to_value(&defect).unwrap();
        assert_eq!([&json["kind"], &json["file"], &json["input"]], ["abort", "a.c", "defects/1"]);
        assert_eq!(json["line"], 7);
        assert_eq!(serde_json::from_value::<Defect>(json).unwrap(), defect);
    }

    #[test]
    fn identity_is_the_line_or_else_the_address() {
        let identity = |kind, offset, line| Defect::new(kind, vec![frame("f", offset, line, true)], "").identity();
        let (abort, hang) = (DefectKind::Abort, DefectKind::Hang);
        assert_eq!(identity(abort, 1, Some(3)), identity(abort, 2, Some(3)));
        assert_ne!(identity(abort, 1, Some(3)), identity(abort, 1, Some(4)));
        assert_ne!(identity(abort, 1, None), identity(abort, 2, None));
        assert_ne!(identity(abort, 1, None), identity(hang, 1, None));
        assert_eq!(identity(hang, 1, Some(3)), identity(hang, 2, Some(4)));
    }

    #[test]
    fn one_recursion_is_one_defect_wherever_the_stack_ends() {
        let identity = |names: &str| {
            let stack = names.split(' ').map(|name| frame(name, 0, None, true)).collect();
            Defect::new(DefectKind::StackExhaustion, stack, "").identity()
        };
        assert_eq!(identity("alloc value list value list"), identity("list value list value"));
        assert_ne!(identity("alloc value value"), identity("alloc print print"));
    }
}
