//! Builds a rule's expression from its tokens, with an explicit stack so that nesting has no limit.

use super::builder::Builder;
use super::cursor::tidy_name;
use super::fault::{Result, fault};
use super::token::{Bracket, Prefix, Token, join_ranges};
use crate::diagnostic::{Diagnostic, Severity};
use crate::model::{Alternative, CharSet, Expr, ExprId, Role, Span};

/// An open bracket, or the rule itself.
#[derive(Default)]
struct Frame {
    opened: Option<(Bracket, Span)>,
    alternatives: Vec<Alternative>,
    items: Vec<ExprId>,
    weight: Option<f64>,
    prefixes: Vec<(Prefix, Span)>,
    /// A minus sign, and how many items came before it. What follows may still get a postfix operator.
    minus: Option<(usize, Span)>,
}

impl Builder {
    /// The alternatives of a rule whose name is at `name`.
    pub fn assemble(&mut self, body: Vec<(Token, Span)>, name: Span) -> Result<Vec<Alternative>> {
        let mut outer = Vec::new();
        let mut frame = Frame::default();
        let mut last = name;
        let mut dashed = None;
        let body = join_ranges(body, &mut dashed)?;
        if let Some(span) = dashed.filter(|_| !std::mem::replace(&mut self.noted_range, true)) {
            let message =
                format!("reading `{}` as a range, and not as a subtraction", tidy_name(self.grammar.text(span)));
            self.note(Diagnostic::new(Severity::Note, message).help("`..` in place of `-` says so"), span);
        }
        for (token, span) in body {
            match token {
                Token::Leaf(expr) => self.add_leaf(&mut frame, expr, span)?,
                Token::Class(class) => {
                    self.observe(class.ranges.iter().map(|range| range.1), true, span);
                    self.add_leaf(&mut frame, class.expr(), span)?;
                }
                Token::Name(name) => {
                    let rule = self.mention(&name, span);
                    self.add_leaf(&mut frame, Expr::Rule(rule), span)?;
                }
                Token::Open(bracket) => {
                    outer.push(std::mem::replace(
                        &mut frame,
                        Frame { opened: Some((bracket, span)), ..Frame::default() },
                    ));
                }
                Token::Close(bracket) => {
                    let item = self.close(frame, bracket, span)?;
                    frame = outer.pop().expect("an open bracket has a frame around it");
                    self.add_item(&mut frame, item)?;
                }
                Token::Bar => self.end_alternative(&mut frame, span)?,
                Token::Before(prefix) => frame.prefixes.push((prefix, span)),
                Token::After { min, max, greedy } => {
                    let follows_minus = frame.minus.is_some_and(|(before, _)| before == frame.items.len());
                    let Some(item) = frame.items.pop().filter(|_| !follows_minus) else {
                        return fault(span, "nothing comes before this to be repeated; quote it if it is text");
                    };
                    frame.items.push(self.repeat(item, (min, max), greedy, self.span(item).to(span))?);
                }
                Token::Minus => {
                    self.subtract(&mut frame)?;
                    if frame.items.is_empty() {
                        return fault(span, "nothing comes before this to subtract from; quote it if it is text");
                    }
                    frame.minus = Some((frame.items.len(), span));
                }
                Token::Weight(weight) => frame.weight = Some(weight),
                Token::Ellipsis => unreachable!("ellipses are joined into ranges"),
            }
            last = span;
        }
        if let Some((_, span)) = frame.opened {
            return fault(span, "this bracket is never closed; quote it if it is text");
        }
        self.end_alternative(&mut frame, Span { start: last.end, ..last })?;
        Ok(frame.alternatives)
    }

    /// One expression for one or more alternatives.
    pub fn choice(&mut self, alternatives: Vec<Alternative>) -> ExprId {
        let (first, last) = (alternatives[0].expr, alternatives[alternatives.len() - 1].expr);
        if first == last { first } else { self.push(Expr::Choice(alternatives), self.span(first).to(self.span(last))) }
    }

    fn add_leaf(&mut self, frame: &mut Frame, expr: Expr, span: Span) -> Result<()> {
        if let Expr::Text { chars, .. } = &expr {
            self.observe(chars.iter().copied(), false, span);
        }
        let item = self.push(expr, span);
        self.add_item(frame, item)
    }

    fn add_item(&mut self, frame: &mut Frame, mut item: ExprId) -> Result<()> {
        while let Some((prefix, from)) = frame.prefixes.pop() {
            let span = from.to(self.span(item));
            item = match prefix {
                Prefix::Repeat(min, max) => self.repeat(item, (min, max), true, span)?,
                Prefix::List(min, max) => self.list(item, min, max, span)?,
                Prefix::Not(all) => {
                    let base = self.push(all, from);
                    self.push(Expr::Except { base, excluded: item }, span)
                }
            };
        }
        if frame.minus.is_some_and(|(before, _)| before < frame.items.len()) {
            self.subtract(frame)?;
        }
        frame.items.push(item);
        Ok(())
    }

    fn repeat(&mut self, item: ExprId, (min, max): (u32, Option<u32>), greedy: bool, span: Span) -> Result<ExprId> {
        match max {
            Some(max) if max < min => fault(span, format!("this asks for at least {min} and at most {max}")),
            Some(0) => Ok(self.push(Expr::Sequence(Vec::new()), span)),
            _ => Ok(self.push(Expr::Repeat { item, min, max, greedy }, span)),
        }
    }

    /// `item *( OWS "," OWS item )`, which is what RFC 9110 lets a sender write for `#item`.
    fn list(&mut self, item: ExprId, min: u32, max: Option<u32>, span: Span) -> Result<ExprId> {
        if max.is_some_and(|max| max < min.max(1)) {
            return self.repeat(item, (min, max), true, span);
        }
        let element = Expr::Rule(self.imply(format!("list item {}", item.0), item, Role::Syntax));
        let blanks = |builder: &mut Self| {
            let blank = builder.push(Expr::Class(CharSet::new([(9, 9), (32, 32)])), span);
            builder.repeat(blank, (0, None), true, span)
        };
        let comma = self.push(Expr::Text { chars: vec![','.into()], any_case: false }, span);
        let next = vec![blanks(self)?, comma, blanks(self)?, self.push(element.clone(), span)];
        let next = self.push(Expr::Sequence(next), span);
        let others = self.repeat(next, (min.saturating_sub(1), max.map(|max| max - 1)), true, span)?;
        let first = self.push(element, span);
        let list = self.push(Expr::Sequence(vec![first, others]), span);
        if min == 0 { self.repeat(list, (0, Some(1)), true, span) } else { Ok(list) }
    }

    fn subtract(&mut self, frame: &mut Frame) -> Result<()> {
        let Some((before, minus)) = frame.minus.take() else { return Ok(()) };
        let base = frame.items[before - 1];
        let Some(excluded) = frame.items.drain(before..).next() else {
            return fault(minus, "nothing follows this to be subtracted; quote it if it is text");
        };
        frame.items[before - 1] = self.push(Expr::Except { base, excluded }, self.span(base).to(self.span(excluded)));
        Ok(())
    }

    fn end_alternative(&mut self, frame: &mut Frame, end: Span) -> Result<()> {
        if let Some((_, span)) = frame.prefixes.pop() {
            return fault(span, "nothing follows this for it to apply to");
        }
        self.subtract(frame)?;
        let items = std::mem::take(&mut frame.items);
        let expr = match items[..] {
            [] => self.push(Expr::Sequence(items), Span { end: end.start, ..end }),
            [only] => only,
            [first, .., last] => self.push(Expr::Sequence(items), self.span(first).to(self.span(last))),
        };
        frame.alternatives.push(Alternative { expr, weight: frame.weight.take() });
        Ok(())
    }

    fn close(&mut self, mut frame: Frame, bracket: Bracket, end: Span) -> Result<ExprId> {
        let span = match frame.opened {
            Some((opened, start)) if opened == bracket => start.to(end),
            Some((_, start)) => return fault(start, "this bracket is closed by one of another kind"),
            None => return fault(end, "this bracket closes nothing; quote it if it is text"),
        };
        self.end_alternative(&mut frame, end)?;
        let inside = self.choice(frame.alternatives);
        match bracket {
            Bracket::Option => self.repeat(inside, (0, Some(1)), true, span),
            Bracket::Repeat => self.repeat(inside, (0, None), true, span),
            Bracket::Group => {
                self.grammar.nodes[inside.index()].span = span;
                Ok(inside)
            }
        }
    }
}
