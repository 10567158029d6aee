//! The solver's variables, and how new values for them become a new case.

use std::ops::Range;

use probity_engine::ARGUMENT_SLOT;
use probity_model::Case;
use probity_model::op::to_float;
use probity_solver::{Arena, Expr, Kind, Variable};
use rustc_hash::FxHashMap;

/// A byte of a case. The input's bytes come first, then one unused place, then a slot for each argument.
pub(crate) type Place = u32;

/// No solution makes an input longer than this.
pub(crate) const LONGEST_INPUT: usize = 1 << 20;

/// Lines of numbers, each with room for any of 32 bits, since digits that a program parses itself change only in place.
const NUMBERS: &[u8] = b"0000000001\n";

/// How a number is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Notation {
    Integer { radix: u32, signed: bool },
    Float { width: u8 },
}

impl Notation {
    fn print(self, value: u64) -> Vec<u8> {
        match self {
            Self::Float { width: 32 } => format!("{:?}", to_float(value, 32) as f32).into_bytes(),
            Self::Float { width } => format!("{:?}", to_float(value, width)).into_bytes(),
            Self::Integer { radix, signed } => {
                let negative = signed && (value as i64) < 0;
                let size = if negative { value.wrapping_neg() } else { value };
                let rests = std::iter::successors(Some(size), |rest| Some(rest / u64::from(radix)).filter(|&n| n > 0));
                let digits = rests.filter_map(|rest| char::from_digit((rest % u64::from(radix)) as u32, radix));
                let mut text: Vec<u8> = digits.map(|digit| digit as u8).chain(negative.then_some(b'-')).collect();
                text.reverse();
                text
            }
        }
    }
}

/// What a variable stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Meaning {
    Byte(Place),
    /// The number that is written at these places, which may be none.
    Number(Range<Place>, Notation),
}

/// New text for some places of the input or of one argument.
#[derive(Clone, Debug)]
pub(crate) struct Edit {
    pub places: Range<Place>,
    pub text: Vec<u8>,
}

pub(crate) struct Inputs {
    pub case: Case,
    /// By variable.
    meanings: Vec<Meaning>,
    known: FxHashMap<Meaning, Expr>,
}

impl Inputs {
    pub fn new(case: &Case) -> Self {
        Self { case: case.clone(), meanings: Vec::new(), known: FxHashMap::default() }
    }

    pub fn memory(&self) -> usize {
        self.case.size() + self.meanings.len() * 3 * size_of::<Meaning>()
    }

    pub fn has_variables(&self) -> bool {
        !self.meanings.is_empty()
    }

    pub fn argument_place(&self, index: usize) -> Place {
        (self.case.input.len() + 1 + index * ARGUMENT_SLOT) as Place
    }

    /// The argument that a place is in, if it is in one, and its offset there or in the input.
    fn locate(&self, place: Place) -> (Option<usize>, usize) {
        match place.checked_sub(self.argument_place(0)) {
            Some(offset) => (Some(offset as usize / ARGUMENT_SLOT), offset as usize % ARGUMENT_SLOT),
            None => (None, place as usize),
        }
    }

    /// The bytes from a place to the end of the input or argument.
    pub fn text_from(&self, place: Place) -> &[u8] {
        let (argument, offset) = self.locate(place);
        argument.map_or(&self.case.input, |index| &self.case.args[index]).get(offset..).unwrap_or_default()
    }

    /// The variable with this meaning; a new one has `value` and `width`.
    pub fn variable(&mut self, arena: &mut Arena, meaning: Meaning, value: u64, width: u8) -> Expr {
        *self.known.entry(meaning).or_insert_with_key(|meaning| {
            self.meanings.push(meaning.clone());
            arena.variable(value, width)
        })
    }

    pub fn meaning(&self, variable: Variable) -> &Meaning {
        &self.meanings[variable.0 as usize]
    }

    /// The place of the byte that the expression is, unchanged.
    pub fn place_of(&self, arena: &Arena, expr: Expr) -> Option<Place> {
        let Kind::Variable(variable) = arena.kind(expr) else { return None };
        if let Meaning::Byte(place) = *self.meaning(variable) { Some(place) } else { None }
    }

    /// The case in which variables have new values.
    pub fn with_values(&self, changes: &[(Variable, u64)]) -> Case {
        let edit = |&(variable, value): &(Variable, u64)| match self.meaning(variable) {
            &Meaning::Byte(place) => Edit { places: place..place + 1, text: vec![value as u8] },
            Meaning::Number(places, notation) => {
                let mut text = notation.print(value);
                if self.is_set_apart_by_sign(places.start) && !text.starts_with(b"-") {
                    text.insert(0, b'+');
                }
                Edit { places: places.clone(), text }
            }
        };
        self.with_edits(changes.iter().map(edit).collect())
    }

    /// Whether only its sign parts the number at this place from the one before, as in `2-2`.
    fn is_set_apart_by_sign(&self, place: Place) -> bool {
        let before = place.checked_sub(1).map(|before| self.text_from(before));
        matches!(before, Some([last, b'+' | b'-', ..]) if last.is_ascii_hexdigit() || *last == b'.')
    }

    /// The case after some edits. Of two that overlap, the one that starts first wins, or else the longer.
    pub fn with_edits(&self, mut edits: Vec<Edit>) -> Case {
        edits.sort_by_key(|edit| (edit.places.start, !edit.places.is_empty(), !edit.places.end));
        let mut free = 0;
        edits.retain(|edit| {
            let fits = edit.places.start >= free;
            free = if fits { edit.places.end } else { free };
            fits
        });
        let mut case = self.case.clone();
        case.args.iter_mut().for_each(|argument| argument.resize(ARGUMENT_SLOT, 0));
        for edit in edits.into_iter().rev() {
            let (argument, offset) = self.locate(edit.places.start);
            let bytes = argument.map_or(&mut case.input, |index| &mut case.args[index]);
            bytes.splice(offset.min(bytes.len())..(offset + edit.places.len()).min(bytes.len()), edit.text);
        }
        for argument in &mut case.args {
            argument.truncate(argument.iter().take(ARGUMENT_SLOT - 1).take_while(|&&byte| byte != 0).count());
        }
        case.input.truncate(LONGEST_INPUT.max(self.case.input.len()));
        case
    }

    /// Longer cases, shortest first: a little longer with letters, the same with numbers, and as long as was asked for.
    pub fn grown(&self, wanted: usize) -> Vec<Case> {
        // stdio reads the whole blocks of a large request by themselves, and then the rest.
        const STDIO_BLOCK: usize = 4096;
        let length = self.case.input.len();
        let (little, asked) =
            (length.max(64), wanted.saturating_add(if wanted > STDIO_BLOCK { STDIO_BLOCK } else { 0 }));
        let mut growths = vec![(little, &b"a"[..]), (little, NUMBERS)];
        growths.extend((asked > little).then_some((asked, &b"a"[..])));
        let grow = |(count, filler): (usize, &[u8])| {
            let mut case = self.case.clone();
            case.input.extend(filler.iter().cycle().take(count.min(LONGEST_INPUT - length)));
            case
        };
        if length < LONGEST_INPUT { growths.into_iter().map(grow).collect() } else { Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_number_does_not_run_into_the_one_before() {
        for (old, new) in [("2-2", "2+7"), ("2 -2", "2 7")] {
            let (mut inputs, mut arena) = (Inputs::new(&Case::from_input(old)), Arena::default());
            let places = old.len() as Place - 2..old.len() as Place;
            let meaning = Meaning::Number(places, Notation::Integer { radix: 10, signed: true });
            inputs.variable(&mut arena, meaning, -2i64 as u64, 64);
            assert_eq!(inputs.with_values(&[(Variable(0), 7)]), Case::from_input(new));
        }
    }
}
