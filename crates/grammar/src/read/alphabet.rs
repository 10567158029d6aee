//! Decides whether a grammar is about bytes or code points, and puts its terminals into that alphabet.
//!
//! RFCs use `%x80-FF` for bytes and `%x80-10FFFF` for code points, so a file's largest number tells which it
//! means. When files of both kinds meet, the grammar is about bytes and the code points become UTF-8.

use regex_syntax::utf8::Utf8Sequences;

use super::builder::Builder;
use super::cursor::NUMERIC;
use super::fault::{Result, fault};
use crate::model::{Alphabet, Alternative, CharSet, Expr, ExprId, Role, Span, cases};

/// The most ranges in all the sets that subtractions work out. Each in a chain copies the one before.
const MOST_RANGES: usize = 1 << 22;

/// What one file shows of its alphabet.
#[derive(Clone, Copy, Default)]
pub(super) struct Evidence {
    /// It has an integer in binary.
    pub binary: bool,
    /// It has a number from 0x80 to 0xFF.
    high_byte: bool,
    /// Where it has a character that only a code point can be, or that its notation knows nothing else.
    pub wide: Option<Span>,
}

impl Builder {
    pub fn observe(&mut self, chars: impl Iterator<Item = u32>, in_class: bool, span: Span) {
        // Quoted text is UTF-8 in either alphabet, so only classes and numbers are evidence.
        let counts = in_class || !self.grammar.text(span).contains(|c: char| !c.is_ascii());
        let evidence = &mut self.evidence[span.source as usize];
        for c in chars {
            if c & NUMERIC != 0 {
                evidence.high_byte = true;
            } else if c > 0x7F && counts {
                evidence.wide.get_or_insert(span);
            }
        }
    }

    pub fn settle_alphabet(&mut self, chosen: Option<Alphabet>) -> Result<()> {
        if let Some(span) = self.evidence.iter().find_map(|file| file.wide.filter(|_| file.binary)) {
            return fault(span, "a file with binary fields is about bytes: write this as its bytes, or import it");
        }
        let binary = self.evidence.iter().any(|file| file.binary);
        let bytes = self.evidence.iter().any(|file| file.high_byte && file.wide.is_none());
        let alphabet = match chosen {
            _ if self.grammar.lexer.is_some() => Alphabet::Unicode,
            _ if binary => Alphabet::Bytes,
            Some(chosen) => chosen,
            None if bytes => Alphabet::Bytes,
            None => Alphabet::Unicode,
        };
        self.grammar.alphabet = alphabet;
        self.fold_differences()?;
        for index in 0..self.grammar.nodes.len() {
            let span = self.grammar.nodes[index].span;
            let wide = self.evidence[span.source as usize].wide.is_some();
            self.grammar.nodes[index].expr = match &self.grammar.nodes[index].expr {
                Expr::Text { chars, any_case } => encode(chars, alphabet, wide)
                    .map_or(Expr::Nothing, |chars| Expr::Text { chars, any_case: *any_case }),
                Expr::Class(set) if alphabet == Alphabet::Bytes && wide && !is_ascii(set) => {
                    self.utf8_class(&set.clone(), span)
                }
                Expr::Class(set) => class(set.intersection(&alphabet.all())),
                _ => continue,
            };
        }
        Ok(())
    }

    fn utf8_class(&mut self, set: &CharSet, span: Span) -> Expr {
        let scalars = set.intersection(&Alphabet::Unicode.all());
        let ranges = scalars.ranges().iter().filter_map(|&(low, high)| char::from_u32(low).zip(char::from_u32(high)));
        let mut alternatives = Vec::new();
        for sequence in ranges.flat_map(|(low, high)| Utf8Sequences::new(low, high)) {
            let classes = sequence.as_slice().iter().map(|bytes| CharSet::range(bytes.start.into(), bytes.end.into()));
            let items = classes.map(|set| self.push(Expr::Class(set), span)).collect();
            alternatives.push(Alternative { expr: self.push(Expr::Sequence(items), span), weight: None });
        }
        if alternatives.is_empty() {
            return Expr::Nothing;
        }
        let body = self.choice(alternatives);
        Expr::Rule(self.imply(format!("UTF-8 {}", body.0), body, Role::Syntax))
    }

    /// Replaces each difference of sets, of characters or of tokens, by the set that remains, and ISO's `{x}-` by `x+`.
    fn fold_differences(&mut self) -> Result<()> {
        let (mut sets, mut ranges) = (vec![Known::Unvisited; self.grammar.nodes.len()], 0);
        let mut maybe_empty = None;
        for index in 0..sets.len() {
            let Expr::Except { base, excluded } = self.grammar.nodes[index].expr else { continue };
            let folded = match (self.set_of(ExprId(index as u32), &mut sets, &mut ranges)?, self.grammar.expr(base)) {
                (Some(set), Expr::Tokens(all)) => {
                    Expr::Tokens(all.iter().copied().filter(|token| set.contains(token.0)).collect())
                }
                (Some(set), _) => class(set),
                (None, &Expr::Repeat { item, min: 0, max, greedy })
                    if *self.grammar.expr(excluded) == Expr::Sequence(Vec::new())
                        && !maybe_empty.get_or_insert_with(|| self.grammar.maybe_empty()).has(item) =>
                {
                    Expr::Repeat { item, min: 1, max, greedy }
                }
                (None, _) => continue,
            };
            self.grammar.nodes[index].expr = folded;
        }
        Ok(())
    }

    /// The characters or tokens that an expression matches, if it always matches exactly one. `ranges` counts the work.
    fn set_of(&self, root: ExprId, sets: &mut [Known], ranges: &mut usize) -> Result<Option<CharSet>> {
        let mut pending = vec![(root, false)];
        while let Some((id, entered)) = pending.pop() {
            let expr = self.grammar.expr(id);
            let parts: Vec<ExprId> = match expr {
                Expr::Rule(rule) => vec![self.grammar.rule(*rule).body],
                Expr::Choice(_) | Expr::Except { .. } => expr.children().collect(),
                _ => Vec::new(),
            };
            if !entered {
                if matches!(sets[id.index()], Known::Unvisited) {
                    sets[id.index()] = Known::NoSet;
                    pending.push((id, true));
                    pending.extend(parts.into_iter().map(|part| (part, false)));
                }
                continue;
            }
            let Some(parts) = parts.iter().map(|part| sets[part.index()].set()).collect::<Option<Vec<_>>>() else {
                continue;
            };
            *ranges += parts.iter().map(|set| set.ranges().len()).sum::<usize>();
            if *ranges > MOST_RANGES {
                let limit = format!("the limit of {MOST_RANGES} ranges");
                return fault(
                    self.span(id),
                    format!("the sets that are subtracted exceed {limit}; subtract one class"),
                );
            }
            sets[id.index()] = Known::Set(match expr {
                Expr::Class(set) => set.clone(),
                Expr::Text { chars, any_case } if chars.len() == 1 => cases(chars[0] & !NUMERIC, *any_case),
                Expr::Tokens(tokens) => CharSet::new(tokens.iter().map(|token| (token.0, token.0))),
                Expr::End if self.grammar.lexer.is_some() => CharSet::default(),
                Expr::Except { .. } => parts[0].minus(parts[1]),
                Expr::Rule(_) | Expr::Choice(_) => CharSet::new(parts.iter().flat_map(|set| set.ranges()).copied()),
                _ => continue,
            });
        }
        Ok(sets[root.index()].set().cloned())
    }
}

#[derive(Clone)]
enum Known {
    Unvisited,
    NoSet,
    Set(CharSet),
}

impl Known {
    fn set(&self) -> Option<&CharSet> {
        if let Known::Set(set) = self { Some(set) } else { None }
    }
}

fn class(set: CharSet) -> Expr {
    if set.is_empty() { Expr::Nothing } else { Expr::Class(set) }
}

fn is_ascii(set: &CharSet) -> bool {
    set.ranges().last().is_none_or(|&(_, high)| high < 0x80)
}

/// A terminal in the alphabet, or `None` if it holds a surrogate, which no text can.
fn encode(chars: &[u32], alphabet: Alphabet, wide: bool) -> Option<Vec<u32>> {
    let mut encoded = Vec::with_capacity(chars.len());
    for &c in chars {
        let scalar = char::from_u32(c & !NUMERIC)?;
        if alphabet == Alphabet::Unicode || (c & NUMERIC != 0 && !wide) {
            encoded.push(scalar.into());
        } else {
            encoded.extend(scalar.encode_utf8(&mut [0; 4]).bytes().map(u32::from));
        }
    }
    Some(encoded)
}
