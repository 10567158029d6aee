//! Decides which bare symbols are operators and which are text, from how the whole file is spaced and quoted.

use super::pieces::{Kind, Piece, RawRule, Style};
use crate::model::Span;
use crate::read::class::any_character;
use crate::read::cursor::{Cursor, tidy_name};
use crate::read::fault::{Result, fault};
use crate::read::token::Token;
use crate::read::{Brackets, ReadOptions, Spaces};

const EMPTY_WORDS: [&str; 5] = ["ε", "ϵ", "λ", "epsilon", "EPSILON"];
/// Operators that, between two names, may as well be arithmetic.
const SIGNS: &str = "+*-";
const EMPTY_NAMES: [&str; 4] = ["empty", "epsilon", "ε", "nothing"];

/// How a file's bare symbols are read.
pub(super) struct Reading<'a> {
    text: &'a str,
    style: &'a Style,
    /// `None` decides bracket by bracket.
    brackets: Option<Brackets>,
    spaces: Spaces,
    /// Whether `<digit>3` is a repetition.
    counts: bool,
    /// Whether every name is one letter, as in a textbook's `S -> aSb`.
    is_textbook: bool,
    /// Whether `λ` is one of several Greek letters, and so not the empty text.
    is_greek: bool,
    /// The first bare bracket read as text, and the first read as an operator.
    examples: [Option<Span>; 2],
    has_bare_text: bool,
    /// Which of [`SIGNS`] are text where they stand between two names.
    text_signs: &'static str,
}

impl<'a> Reading<'a> {
    pub fn new(text: &'a str, style: &'a Style, rules: &[RawRule], options: &ReadOptions) -> Self {
        let pairs = || rules.iter().flat_map(|rule| rule.pieces.windows(2)).map(|pair| (&pair[0], &pair[1]));
        // `x[0]`, `sin(<e>)` and `<f>(<e>)` are program text.
        let calls = pairs().filter(|(before, open)| {
            let is_word = matches!(before.kind, Kind::Word) && !style.defined.contains(&text[before.span.range()]);
            let is_name = matches!(before.kind, Kind::Name(_)) && !style.quoted;
            open.glued && (is_word && open.is("([") && (style.angled || !style.quoted) || is_name && open.is("("))
        });
        let operators = pairs().filter(|(before, piece)| {
            (piece.is("[{") && !piece.glued && !before.is("|")) || (before.is(")") && piece.is("*+?") && piece.glued)
        });
        let quotes_brackets = pairs().flat_map(|(a, b)| [a, b]).any(
            |piece| matches!(&piece.kind, Kind::Quoted(chars) if matches!(chars[..], [40 | 41 | 91 | 93 | 123 | 125])),
        );
        let is_program_text = !quotes_brackets && calls.count() > operators.count();
        let brackets = options.brackets.or(match (is_program_text, style.quoted) {
            (true, _) => Some(Brackets::Text),
            (_, true) => Some(Brackets::Operators),
            _ => None,
        });
        let keeps = is_program_text && brackets == Some(Brackets::Text);
        let spaces = options.spaces.unwrap_or(if keeps { Spaces::Keep } else { Spaces::Drop });
        let mut reading = Reading {
            text,
            style,
            brackets,
            spaces,
            counts: style.quoted,
            is_textbook: style.defined.iter().all(|name| name.trim_end_matches('\'').chars().count() == 1),
            is_greek: text.contains('μ'),
            examples: [None; 2],
            has_bare_text: false,
            text_signs: "",
        };
        reading.counts |=
            rules.iter().any(|rule| (1..rule.pieces.len()).any(|at| reading.count_at(&rule.pieces, at).is_some()));
        if reading.is_strict() && style.angled && options.brackets.is_none() {
            reading.settle_signs(rules);
        }
        reading
    }

    /// Whether bare symbols are operators wherever they can be.
    fn is_strict(&self) -> bool {
        self.style.quoted && self.brackets != Some(Brackets::Text)
    }

    /// `<a> + <b>` is a sum, unless the file sets off its postfix operators. `<a> - <b>` is a subtraction, unless the
    /// file has other bare text, such as the sign of a sum, or a rule would be subtracted within itself.
    fn settle_signs(&mut self, rules: &[RawRule]) {
        let places =
            || rules.iter().flat_map(|rule| (1..rule.pieces.len()).map(move |at| (rule, &rule.pieces[..], at)));
        let sets_off = places().any(|(_, pieces, at)| {
            let is_item = match &pieces[at - 1].kind {
                Kind::Word | Kind::Token(Token::Weight(_)) => false,
                Kind::Symbol(c) => ")]}".contains(*c),
                _ => true,
            };
            // The first half of `**` or `+=` is not set off.
            let is_spaced = !pieces[at].glued && pieces.get(at + 1).is_none_or(|next| !next.glued || next.is("|)]}"));
            pieces[at].is("+*") && is_item && is_spaced && !self.is_sign(pieces, at)
        });
        self.text_signs = if sets_off { "" } else { "+*" };
        let minuses = || places().filter(|&(_, pieces, at)| pieces[at].is("-") && self.is_sign(pieces, at));
        let is_own = |rule: &RawRule, piece: &Piece| matches!(&piece.kind, Kind::Name(name) if *name == rule.name);
        let recurs = minuses().any(|(rule, pieces, at)| is_own(rule, &pieces[at - 1]) || is_own(rule, &pieces[at + 1]));
        if minuses().next().is_some() {
            // Faults come up again when the rules are read for good.
            rules.iter().for_each(|rule| drop(self.tokens(&rule.pieces)));
            if recurs || self.has_bare_text {
                self.text_signs = if sets_off { "-" } else { SIGNS };
            }
        }
    }

    /// Whether a piece is one of [`SIGNS`] between two names. One that touches a name repeats.
    fn is_sign(&self, pieces: &[Piece], at: usize) -> bool {
        let is_name = |piece: &Piece| match piece.kind {
            Kind::Word => !self.style.angled,
            _ => matches!(piece.kind, Kind::Name(_)),
        };
        matches!(pieces.get(at.wrapping_sub(1)..at + 2), Some([before, sign, after])
            if sign.is(SIGNS) && is_name(before) && is_name(after) && (sign.is("-") || !sign.glued && !after.glued))
    }

    /// A note on the first sign between two names that is read as text, and on the first that is an operator.
    pub fn signs(&self, rules: &[RawRule]) -> Vec<(String, Span)> {
        // In W3C's notation a minus sign leaves no doubt.
        let is_doubtful = |piece: &Piece| self.is_strict() && (self.style.angled || !piece.is("-"));
        let first = |is_text: bool| {
            let mut runs = rules.iter().flat_map(|rule| rule.pieces.windows(3));
            let run =
                runs.find(|run| self.is_sign(run, 1) && is_doubtful(&run[1]) && run[1].is(self.text_signs) == is_text)?;
            let (sign, whole) = (self.source(&run[1]), tidy_name(&self.text[run[0].span.to(run[2].span).range()]));
            let meaning = match (is_text, sign) {
                (true, _) => "text (or use --brackets operators)",
                (false, "-") => "a subtraction (quote it if it is text)",
                (false, _) => "a repetition (quote it if it is text)",
            };
            Some((format!("reading the `{sign}` of `{whole}` as {meaning}"), run[1].span))
        };
        [true, false].into_iter().filter_map(first).collect()
    }

    /// One line on how brackets were read, if the file has both bare terminals and bare brackets.
    pub fn summary(&self) -> Option<String> {
        let shown =
            |span: Span| self.text[span.range()].lines().next().unwrap_or("").chars().take(24).collect::<String>();
        let spaces = if self.spaces == Spaces::Keep { " and keeping spaces" } else { "" };
        match self.examples.map(|example| example.filter(|_| self.has_bare_text).map(shown)) {
            [None, None] => None,
            [Some(text), None] => {
                Some(format!("reading brackets as text{spaces}, as in `{text}` (or use --brackets operators)"))
            }
            [None, Some(operator)] => {
                Some(format!("reading brackets as operators, as in `{operator}` (or use --brackets text)"))
            }
            [Some(text), Some(operator)] => Some(format!(
                "reading brackets as operators in `{operator}` but as text in `{text}` (or use --brackets text|operators)"
            )),
        }
    }

    fn source(&self, piece: &Piece) -> &'a str {
        &self.text[piece.span.range()]
    }

    pub fn tokens(&mut self, pieces: &[Piece]) -> Result<Vec<(Token, Span)>> {
        let operators = self.bracket_operators(pieces);
        let mut body = Body { text: self.text, tokens: Vec::new(), bare: None };
        let mut at = 0;
        while let Some(piece) = pieces.get(at) {
            let mut used = 1;
            let mut token = match &piece.kind {
                Kind::Name(name) if EMPTY_NAMES.contains(&name.as_str()) && !self.style.defined.contains(name) => {
                    Some(Token::literal(""))
                }
                Kind::Name(name) => Some(Token::Name(name.clone())),
                Kind::Token(token) => Some(token.clone()),
                Kind::Quoted(_) if self.brackets == Some(Brackets::Text) && piece.glued && body.bare.is_some() => None,
                Kind::Quoted(chars) => Some(Token::text(chars.clone(), false)),
                Kind::Word => None,
                Kind::Symbol(c) if piece.is("()[]{}") => Token::operator(*c).filter(|_| operators[at]),
                Kind::Symbol(c) => self.symbol(*c, pieces, at, body.ends_in_item()),
            };
            if let Some((found, length)) = self.count_at(pieces, at).or_else(|| self.ellipsis_at(pieces, at)) {
                (token, used) = (Some(found), length);
            }
            let span = piece.span.to(pieces[at + used - 1].span);
            let is_inner =
                at > 0 && !piece.is("|") && !pieces[at - 1].is("|") && !matches!(token, Some(Token::Weight(_)));
            if self.spaces == Spaces::Keep
                && !piece.glued
                && is_inner
                && !matches!(body.tokens.last(), Some((Token::Weight(_), _)))
            {
                body.add_space(Span { start: pieces[at - 1].span.end, end: span.start, ..span });
            }
            match token {
                Some(token) => body.add(token, span),
                None if matches!(piece.kind, Kind::Word) && self.word(piece, is_alone(pieces, at), &mut body) => {}
                None if self.style.quoted && !self.style.angled => {
                    return fault(span, format!("unexpected `{}`; quote it if it is text", self.source(piece)));
                }
                None => {
                    self.has_bare_text = true;
                    body.add_bare(span);
                }
            }
            at += used;
        }
        body.flush();
        Ok(body.tokens)
    }

    /// Adds a word that is not plain text, and returns whether it was one.
    fn word(&self, piece: &Piece, alone: bool, body: &mut Body) -> bool {
        let (word, span, defined) = (self.source(piece), piece.span, &self.style.defined);
        let is_rule = |name: &str| !self.style.angled && defined.contains(name);
        let stem = word.trim_end_matches(|c: char| c.is_ascii_digit() || c == '-' || c == '–');
        if is_rule(word) {
            body.add(Token::Name(word.to_owned()), span);
        } else if alone && EMPTY_WORDS.contains(&word) && !(word == "λ" && self.is_greek) {
            body.add(Token::literal(""), span);
        } else if self.style.angled {
            return false;
        } else if let Some((min, max)) = counts(&word[stem.len()..]).filter(|&(min, max)| is_rule(stem) && min < max) {
            body.add(Token::Name(stem.to_owned()), span);
            body.add(Token::times(min, Some(max)), span);
        } else if let Some((base, excluded)) =
            word.split_once('-').filter(|&(a, b)| self.style.quoted && is_rule(a) && is_rule(b))
        {
            for token in [Token::Name(base.to_owned()), Token::Minus, Token::Name(excluded.to_owned())] {
                body.add(token, span);
            }
        } else if self.style.quoted && !word.bytes().all(|c| c.is_ascii_digit()) {
            body.add(Token::Name(word.to_owned()), span);
        } else if self.is_textbook {
            for (at, c) in word.char_indices().filter(|&(_, c)| c != '\'') {
                let end = word.len() - word[at + c.len_utf8()..].trim_start_matches('\'').len();
                let span = Span { start: span.start + at as u32, end: span.start + end as u32, ..span };
                let part = &word[at..end];
                body.add(if is_rule(part) { Token::Name(part.to_owned()) } else { Token::literal(part) }, span);
            }
        } else {
            body.add(Token::literal(word), span);
        }
        true
    }

    fn symbol(&self, c: char, pieces: &[Piece], at: usize, follows_item: bool) -> Option<Token> {
        let next = pieces.get(at + 1);
        let strict = self.is_strict();
        let ends = next.is_none_or(|next| !next.glued || next.is("|)]}"));
        let is_postfix = strict || (self.brackets != Some(Brackets::Text) && pieces[at].glued && ends);
        match c {
            '|' => Some(Token::Bar),
            _ if self.text_signs.contains(c) && self.is_sign(pieces, at) => None,
            '*' | '+' | '?' if follows_item && is_postfix => Token::operator(c),
            '-' if follows_item && strict && next.is_some_and(|next| !next.is("|")) => Some(Token::Minus),
            '.' if strict && !self.style.angled => Some(Token::Leaf(crate::model::Expr::Class(any_character()))),
            _ => None,
        }
    }

    /// A repetition such as the `3-4` of `<digit>3-4`, and how many pieces it takes.
    fn count_at(&self, pieces: &[Piece], at: usize) -> Option<(Token, usize)> {
        let before = &pieces[at.checked_sub(1)?];
        let repeatable =
            matches!(before.kind, Kind::Name(_) | Kind::Quoted(_) | Kind::Token(Token::Class(_))) || before.is(")");
        if !repeatable || self.brackets == Some(Brackets::Text) {
            return None;
        }
        [3, 1].into_iter().find_map(|length| {
            let run = pieces.get(at..at + length).filter(|run| run.iter().all(|piece| piece.glued))?;
            let (min, max) = counts(&self.text[run[0].span.to(run[length - 1].span).range()])?;
            (min != max || (self.counts && min > 1)).then_some((Token::times(min, Some(max)), length))
        })
    }

    /// Dots that stand for the characters between two others.
    fn ellipsis_at(&self, pieces: &[Piece], at: usize) -> Option<(Token, usize)> {
        let dots = pieces[at..].iter().take(4).take_while(|piece| piece.is(".")).count();
        let length = if pieces[at].is("…") { 1 } else { Some(dots).filter(|dots| matches!(dots, 2 | 3))? };
        let character = |piece: &Piece| match &piece.kind {
            Kind::Quoted(chars) if chars.len() == 1 => Some(chars[0]),
            Kind::Word if self.source(piece).chars().count() == 1 => self.source(piece).chars().next().map(u32::from),
            _ => None,
        };
        let low = character(pieces[..at].iter().rfind(|piece| !piece.is("|"))?)?;
        let high = character(pieces[at + length..].iter().find(|piece| !piece.is("|"))?)?;
        (low < high).then_some((Token::Ellipsis, length))
    }

    /// For each piece, whether it is a bracket that groups, makes optional or repeats.
    fn bracket_operators(&mut self, pieces: &[Piece]) -> Vec<bool> {
        let strict = self.style.quoted && self.brackets == Some(Brackets::Operators);
        let mut operators = vec![false; pieces.len()];
        // Each open bracket, and whether it has alternatives inside.
        let mut open: Vec<(usize, bool)> = Vec::new();
        for (at, piece) in pieces.iter().enumerate() {
            if piece.is("|") {
                open.last_mut().into_iter().for_each(|(_, has_bar)| *has_bar = true);
            } else if !piece.is("()[]{}") || (self.style.angled && is_alone(pieces, at)) {
                continue;
            } else if piece.is("([{") {
                operators[at] = strict;
                open.push((at, false));
            } else if let Some((first, has_bar)) = open.pop_if(|&mut (first, _)| {
                ["()", "[]", "{}"].iter().any(|pair| piece.is(pair) && pieces[first].is(pair))
            }) {
                let repeated = pieces.get(at + 1).is_some_and(|next| match next.kind {
                    Kind::Symbol(c) => c != '|' && self.symbol(c, pieces, at + 1, true).is_some(),
                    _ => {
                        matches!(next.kind, Kind::Token(Token::After { .. })) || self.count_at(pieces, at + 1).is_some()
                    }
                });
                let is_operator = match self.brackets {
                    Some(brackets) => brackets == Brackets::Operators,
                    // Parentheses that would change nothing are there to be text.
                    None => first + 1 < at && (!piece.is(")") || has_bar || repeated),
                };
                (operators[first], operators[at]) = (is_operator, is_operator);
                let from = if pieces[first].glued && !is_operator { first - 1 } else { first };
                self.examples[usize::from(is_operator)].get_or_insert(pieces[from].span.to(piece.span));
            } else {
                operators[at] = strict;
            }
        }
        operators
    }
}

/// Whether a piece is a whole alternative.
fn is_alone(pieces: &[Piece], at: usize) -> bool {
    (at == 0 || pieces[at - 1].is("|")) && pieces.get(at + 1).is_none_or(|next| next.is("|"))
}

/// `3`, `3-4` or `3–4`.
fn counts(text: &str) -> Option<(u32, u32)> {
    let mut cursor = Cursor::new(text, 0);
    let min = cursor.number(10).ok()??;
    let max = if cursor.eat_any(&["-", "–"]).is_some() { cursor.number(10).ok()?? } else { min };
    cursor.peek().is_none().then_some((min, max))
}

/// A rule's tokens so far. Bare pieces that touch become one terminal.
struct Body<'a> {
    text: &'a str,
    tokens: Vec<(Token, Span)>,
    bare: Option<Span>,
}

impl Body<'_> {
    fn add(&mut self, token: Token, span: Span) {
        self.flush();
        self.tokens.push((token, span));
    }

    fn add_bare(&mut self, span: Span) {
        match &mut self.bare {
            Some(bare) if bare.end == span.start => bare.end = span.end,
            _ => {
                self.flush();
                self.bare = Some(span);
            }
        }
    }

    fn add_space(&mut self, gap: Span) {
        if self.text[gap.range()].bytes().all(|c| c == b' ') {
            self.add_bare(gap)
        } else {
            self.add(Token::literal(" "), gap)
        }
    }

    fn flush(&mut self) {
        if let Some(span) = self.bare.take() {
            self.tokens.push((Token::literal(&self.text[span.range()]), span));
        }
    }

    /// Whether the last thing is one that an operator can apply to. Bare text is not: `C++` is a terminal.
    fn ends_in_item(&self) -> bool {
        self.bare.is_none()
            && self.tokens.last().is_some_and(|(token, _)| {
                !matches!(token, Token::Bar | Token::Open(_) | Token::Minus | Token::Weight(_))
            })
    }
}
