//! Changes to a case's command line: options from the program's tables, their values, and operands.

use fastrand::Rng;
use probity_model::INPUT_NAME;

use super::operators::write_number;
use super::tokens::Tokens;
use crate::corpus::Entry;
use crate::lottery::skewed;
use crate::{CommandOption, OptionValue};

/// The longest generated argument.
const LONGEST: usize = 255;

/// The arguments being changed, and what changes draw on.
pub(super) struct ArgumentEditor<'a> {
    pub args: &'a mut Vec<Vec<u8>>,
    pub options: &'a [CommandOption],
    pub rng: &'a mut Rng,
    pub tokens: &'a Tokens,
    pub corpus: &'a [Entry],
    /// The most arguments that a case may have.
    pub most: usize,
}

impl ArgumentEditor<'_> {
    /// Adds, removes, moves or replaces whole arguments. Gives `None` if the change drawn does not apply.
    pub fn change(&mut self) -> Option<()> {
        let count = self.args.len();
        let some = (count > 0).then(|| self.rng.usize(..count));
        match self.rng.u8(..10) {
            0..=2 => self.add_option()?,
            3 | 4 => {
                let value = self.value();
                self.insert(vec![value]);
            }
            5 => drop(self.args.remove(some?)),
            6 => self.args.swap(some?, self.rng.usize(..count)),
            7 => self.replace_value(some?),
            _ => {
                let other = &self.rng.choice(self.corpus)?.case.args;
                let start = self.rng.usize(..other.len().max(1));
                let end = other.len().min(start + self.rng.usize(1..=2));
                self.insert(other[start..end].to_vec());
            }
        }
        Some(())
    }

    fn add_option(&mut self) -> Option<()> {
        let Some(option) = self.rng.choice(self.options) else {
            let guess = vec![b'-', self.rng.alphanumeric() as u8];
            self.insert(vec![guess]);
            return Some(());
        };
        let mut words = vec![option.name.clone()];
        if option.value == OptionValue::Required || option.value == OptionValue::Optional && self.rng.bool() {
            if option.name.starts_with(b"--") {
                words[0].push(b'=');
            }
            words[0].extend(self.value());
        }
        self.insert(words);
        Some(())
    }

    /// Keeps an option's name, if the argument starts with one.
    fn replace_value(&mut self, index: usize) {
        let value = self.value();
        let arg = &mut self.args[index];
        arg.truncate(match arg[..] {
            [b'-', b'-', ..] => arg.iter().position(|&byte| byte == b'=').map_or(0, |at| at + 1),
            [b'-', letter, _, ..] if letter.is_ascii_alphabetic() => 2,
            _ => 0,
        });
        arg.extend(value);
    }

    fn value(&mut self) -> Vec<u8> {
        let mut value = Vec::new();
        match self.rng.u8(..12) {
            0..=2 => value.push(self.rng.u8(b'0'..=b'9')),
            3 | 4 => write_number(&mut value, self.rng),
            5 | 6 => value.extend(self.tokens.string(self.rng).unwrap_or_default()),
            7 => value.extend(self.tokens.learnt(self.rng).unwrap_or_default()),
            8 => value.extend(["-", "--", "", ".", INPUT_NAME][self.rng.usize(..5)].as_bytes()),
            _ => value.resize_with(skewed(self.rng, 4), || self.tokens.byte(self.rng)),
        }
        value
    }

    /// Puts words in, in place of others if there is no room.
    fn insert(&mut self, words: Vec<Vec<u8>>) {
        while !self.args.is_empty() && self.args.len() + words.len() > self.most {
            self.args.remove(self.rng.usize(..self.args.len()));
        }
        let at = self.rng.usize(..=self.args.len());
        self.args.splice(at..at, words);
    }
}

/// Cuts arguments to what a command line can carry.
pub(super) fn make_valid(args: &mut Vec<Vec<u8>>, most: usize) {
    args.truncate(most);
    for arg in args {
        arg.truncate(arg.iter().position(|&byte| byte == 0).unwrap_or(arg.len()).min(LONGEST));
    }
}
