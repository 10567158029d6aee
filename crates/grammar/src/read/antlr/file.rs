//! The syntax of one ANTLR 4 file. Labels, arguments and the target language's code are passed over.

use super::sets::{self, Set};
use crate::model::{Fixity, Span};
use crate::read::class::ordered;
use crate::read::cursor::{Cursor, is_word};
use crate::read::fault::Result;
use crate::read::token::Token;

pub(super) type Name = (String, Span);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Kind {
    #[default]
    Combined,
    Lexer,
    Parser,
}

#[derive(Default)]
pub(super) struct File {
    pub kind: Kind,
    pub name: Name,
    pub vocabulary: Option<Name>,
    pub any_case: Option<bool>,
    pub imports: Vec<Name>,
    pub tokens: Vec<Name>,
    pub rules: Vec<Rule>,
}

#[derive(Default)]
pub(super) struct Rule {
    pub name: Name,
    pub mode: Option<String>,
    pub fragment: bool,
    pub any_case: Option<bool>,
    pub body: Vec<(Element, Span)>,
    pub commands: Vec<(Name, Option<Name>)>,
    /// Its first action or predicate.
    pub code: Option<Span>,
    /// The elements of the body that follow an `<assoc=right>`, in order.
    pub groups_right: Vec<usize>,
}

pub(super) enum Element {
    Literal(Vec<u32>),
    Set(Set),
    Name(String),
    Any,
    Not,
    Operator(Token),
}

impl Rule {
    pub fn is_lexical(&self) -> bool {
        is_token_name(&self.name.0)
    }

    /// That of each alternative. A mention of the rule within brackets is no operand, as in ANTLR.
    pub fn fixities(&self) -> Vec<Fixity> {
        let (mut depth, mut start) = (0_i32, 0);
        let is_own = |(element, _): &(Element, Span)| matches!(element, Element::Name(name) if *name == self.name.0);
        let alternatives = self.body.split(|(element, _)| {
            match element {
                Element::Operator(Token::Open(_)) => depth += 1,
                Element::Operator(Token::Close(_)) => depth -= 1,
                _ => {}
            }
            depth == 0 && matches!(element, Element::Operator(Token::Bar))
        });
        let fixity = |elements: &[(Element, Span)]| {
            let groups_right = self.groups_right.binary_search(&start).is_ok();
            start += elements.len() + 1;
            let [first, second, ..] = elements else { return Fixity::Operand };
            let leads = is_own(first) && !matches!(second.0, Element::Operator(Token::After { .. }));
            match (leads, elements.last().is_some_and(is_own)) {
                (true, true) if groups_right => Fixity::Right,
                (true, true) => Fixity::Left,
                (true, false) => Fixity::Suffix,
                (false, true) => Fixity::Prefix,
                (false, false) => Fixity::Operand,
            }
        };
        alternatives.map(fixity).collect()
    }
}

pub(super) fn is_token_name(name: &str) -> bool {
    name.starts_with(char::is_uppercase)
}

/// Whether the text starts as an ANTLR grammar does.
pub(in crate::read) fn has_header(cursor: Cursor) -> bool {
    Parser(cursor).header().is_ok()
}

pub(super) fn parse(cursor: Cursor) -> Result<File> {
    sets::count_properties(cursor)?;
    let mut parser = Parser(cursor);
    let mut file = parser.header()?;
    let mut mode = None;
    while parser.peek()?.is_some() {
        if parser.named_action()? {
            continue;
        }
        let name = parser.name()?;
        match (name.0.as_str(), parser.peek()?) {
            ("options", Some('{')) => {
                let options = parser.options()?;
                file.any_case = any_case(&options).or(file.any_case);
                file.vocabulary = options.into_iter().find(|(key, _)| key == "tokenVocab").map(|(_, value)| value);
            }
            ("tokens" | "channels", Some('{')) => {
                parser.eat("{")?;
                let names = parser.names("}")?;
                file.tokens.extend(names.into_iter().filter(|_| name.0 == "tokens"));
            }
            ("import", _) => file.imports.extend(parser.names(";")?),
            ("mode", _) => mode = parser.names(";")?.pop().map(|(name, _)| name),
            _ => file.rules.push(Rule { mode: mode.clone(), ..parser.rule(name)? }),
        }
    }
    Ok(file)
}

fn any_case(options: &[(String, Name)]) -> Option<bool> {
    options.iter().find(|(key, _)| key == "caseInsensitive").map(|(_, value)| value.0 == "true")
}

struct Parser<'a>(Cursor<'a>);

impl Parser<'_> {
    /// The next character after white space and comments.
    fn peek(&mut self) -> Result<Option<char>> {
        loop {
            self.0.skip_space();
            if self.0.eat("//") {
                self.0.skip_line();
            } else if !self.0.skip_comment("/*", "*/")? {
                return Ok(self.0.peek());
            }
        }
    }

    fn eat(&mut self, text: &str) -> Result<bool> {
        self.peek()?;
        Ok(self.0.eat(text))
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        self.peek()?;
        self.0.expect(text)
    }

    fn name(&mut self) -> Result<Name> {
        self.peek()?;
        let start = self.0.at;
        match self.0.take_while(is_word) {
            "" => self.0.unexpected("an ANTLR grammar, where a name should be"),
            name => Ok((name.to_owned(), self.0.span(start))),
        }
    }

    /// Names with commas between them, up to `end`. Of `a = b`, only `b` counts.
    fn names(&mut self, end: &str) -> Result<Vec<Name>> {
        let mut names = Vec::new();
        while !self.eat(end)? {
            let name = self.name()?;
            names.push(if self.eat("=")? { self.name()? } else { name });
            self.eat(",")?;
        }
        Ok(names)
    }

    fn header(&mut self) -> Result<File> {
        let kind = match () {
            () if self.eat("lexer")? => Kind::Lexer,
            () if self.eat("parser")? => Kind::Parser,
            () => Kind::Combined,
        };
        self.expect("grammar")?;
        let name = self.name()?;
        self.expect(";")?;
        Ok(File { kind, name, ..File::default() })
    }

    fn options(&mut self) -> Result<Vec<(String, Name)>> {
        self.expect("{")?;
        let mut options = Vec::new();
        while !self.eat("}")? {
            let (key, _) = self.name()?;
            self.expect("=")?;
            self.peek()?;
            let start = self.0.at;
            let value = self.0.take_while(|c| c != ';').trim_end().trim_matches('\'');
            options.push((key, (value.to_owned(), self.0.span(start))));
            self.expect(";")?;
        }
        Ok(options)
    }

    /// Skips code in the target language between `open` and `close`, if some comes next.
    fn code(&mut self, open: char, close: char) -> Result<bool> {
        if self.peek()? != Some(open) {
            return Ok(false);
        }
        let (start, mut depth) = (self.0.at, 0);
        loop {
            if self.0.rest().starts_with(['"', '\'']) && self.0.quoted(true).is_some() {
                continue;
            }
            if open == '{' && self.0.rest().starts_with("//") && !self.0.ahead().trim_end().ends_with('}') {
                self.0.skip_line();
            }
            self.0.skip_comment("/*", "*/")?;
            match self.0.bump() {
                Some('\\') => drop(self.0.bump()),
                Some(c) if c == open => depth += 1,
                Some(c) if c == close && depth == 1 => return Ok(true),
                Some(c) if c == close => depth -= 1,
                Some(_) => {}
                None => return self.0.fault(start, format!("this has no closing `{close}`")),
            }
        }
    }

    /// Skips `@header {...}` and its like.
    fn named_action(&mut self) -> Result<bool> {
        if !self.eat("@")? {
            return Ok(false);
        }
        self.name()?;
        if self.eat("::")? {
            self.name()?;
        }
        self.code('{', '}')?;
        Ok(true)
    }

    fn rule(&mut self, name: Name) -> Result<Rule> {
        let mut rule = Rule { name, ..Rule::default() };
        while ["fragment", "public", "private", "protected"].contains(&rule.name.0.as_str())
            && self.peek()? != Some(':')
        {
            rule.fragment |= rule.name.0 == "fragment";
            rule.name = self.name()?;
        }
        while !self.eat(":")? {
            if self.code('[', ']')? || self.named_action()? {
                continue;
            } else if self.eat("options")? {
                rule.any_case = any_case(&self.options()?);
            } else if self.eat("throws")? {
                self.0.take_while(|c| is_word(c) || " ,.".contains(c));
            } else if !(self.eat("returns")? || self.eat("locals")?) {
                self.expect(":")?;
            }
        }
        while !self.eat(";")? {
            let start = self.0.at;
            if let Some(element) = self.element(&mut rule)? {
                let end = self.0.text[..self.0.at].trim_end().len() as u32;
                rule.body.push((element, Span { end, ..self.0.span(start) }));
            }
        }
        loop {
            let before = self.0;
            if !((self.eat("catch")? && self.code('[', ']')? || self.eat("finally")?) && self.code('{', '}')?) {
                self.0 = before;
                return Ok(rule);
            }
        }
    }

    /// Whether `text` comes next. If not, the position stays before any comment.
    fn follows(&mut self, text: &str) -> Result<bool> {
        let mut next = Parser(self.0);
        let found = next.eat(text)?;
        if found {
            self.0 = next.0;
        }
        Ok(found)
    }

    /// The next element of a rule, or `None` for something that does not affect its language.
    fn element(&mut self, rule: &mut Rule) -> Result<Option<Element>> {
        let start = self.0.at;
        if self.code('{', '}')? {
            self.follows("?")?;
            rule.code.get_or_insert(self.0.span(start));
            return Ok(None);
        }
        if self.0.eat("->") {
            while rule.commands.is_empty() || self.eat(",")? {
                let command = self.name()?;
                let argument = if self.eat("(")? { self.names(")")?.pop() } else { None };
                rule.commands.push((command, argument));
            }
            return Ok(None);
        }
        let after_open = matches!(rule.body.last(), Some((Element::Operator(Token::Open(_)), _)));
        if self.code('<', '>')? {
            let words =
                Vec::from_iter(self.0.text[start..self.0.at].split(|c| !is_word(c)).filter(|it| !it.is_empty()));
            rule.groups_right
                .extend(words.windows(2).any(|pair| pair == ["assoc", "right"]).then_some(rule.body.len()));
            return Ok(None);
        }
        if (!rule.is_lexical() && self.code('[', ']')?) || (after_open && self.0.eat(":")) {
            return Ok(None);
        }
        Ok(Some(match self.0.peek() {
            Some('#') => {
                self.0.bump();
                return self.name().map(|_| None);
            }
            Some('[') => Element::Set(Set::read(&mut self.0)?),
            Some('\'') => self.literal_or_range()?,
            Some(c) if is_word(c) => {
                let (name, _) = self.name()?;
                if name == "options" && after_open {
                    return self.options().map(|_| None);
                } else if self.follows("=")? || self.follows("+=")? {
                    return Ok(None);
                }
                Element::Name(name)
            }
            Some(c @ ('.' | '~' | '(' | ')' | '|' | '*' | '+' | '?')) => {
                self.0.bump();
                match Token::operator(c) {
                    Some(Token::After { min, max, .. }) => {
                        Element::Operator(Token::After { min, max, greedy: !self.follows("?")? })
                    }
                    Some(token) => Element::Operator(token),
                    None if c == '.' => Element::Any,
                    None => Element::Not,
                }
            }
            _ => return self.0.unexpected(&format!("rule `{}`; is its `;` missing?", rule.name.0)),
        }))
    }

    fn literal_or_range(&mut self) -> Result<Element> {
        let start = self.0.at;
        let first = sets::literal(&mut self.0)?;
        if !self.follows("..")? {
            return Ok(Element::Literal(first));
        }
        let last = if self.peek()? == Some('\'') { sets::literal(&mut self.0)? } else { Vec::new() };
        match (&first[..], &last[..]) {
            (&[low], &[high]) => {
                Ok(Element::Set(Set { ranges: vec![ordered(low, high, self.0.span(start))?], ..Set::default() }))
            }
            _ => self.0.fault(start, "a range needs a single character on each side"),
        }
    }
}
