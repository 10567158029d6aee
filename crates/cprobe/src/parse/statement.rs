//! Statements, and the flow graph that they make.

use probity_coverage::source::{At, Part};

use super::expression::Expression;
use super::value::Value;
use super::{Parsed, Parser};
use crate::falls::Fall;
use crate::flow::{Entry, NodeId, Site};
use crate::lex::Kind;

/// The innermost `switch`.
#[derive(Clone, Copy)]
pub struct Switch {
    head: NodeId,
    /// A constant makes no branch.
    branches: bool,
    has_default: bool,
    cases: u32,
}

impl Parser<'_, '_> {
    pub(super) fn block(&mut self) -> Parsed<()> {
        self.expect("{")?;
        self.scoped(|parser| {
            while !parser.eat("}") {
                parser.nested(Self::block_item)?;
            }
            Ok(())
        })
    }

    /// A statement inside another. It gets braces, so that probes can go before and after it.
    fn substatement(&mut self, outcome: Option<NodeId>) -> Parsed<()> {
        let start = self.token().lead;
        self.out.edits.lead(start, "{");
        if let Some(outcome) = outcome {
            self.node_mut(outcome).site = Some(Site::Statement(self.out.edits.lead(start, "")));
            self.function.current = outcome;
        }
        self.nested(|parser| parser.scoped(Self::block_item))?;
        let end = Site::Statement(self.out.edits.close(self.end(), ""));
        self.join(&[self.function.current], Some(end));
        self.out.edits.close(self.end(), "}");
        Ok(())
    }

    fn block_item(&mut self) -> Parsed<()> {
        let mut first = self.next;
        let mut after_label = false;
        loop {
            self.attributes()?;
            if self.is("case") || self.is("default") {
                self.case(first, after_label)?;
            } else if self.token().kind == Kind::Word && self.peek(1) == b":" {
                self.label()?;
            } else if after_label && self.is("}") {
                return Ok(());
            } else {
                return self.statement(first);
            }
            (first, after_label) = (self.next, true);
        }
    }

    fn label(&mut self) -> Parsed<()> {
        self.next += 2;
        // Before a semicolon they are the label's own.
        let start = self.next;
        self.attributes()?;
        if !self.is(";") {
            self.next = start;
        }
        let label = self.node(Entry::FromAnywhere, None);
        self.edge(self.function.current, label);
        self.function.current = label;
        self.function.labels += 1;
        Ok(())
    }

    /// Control that falls into a case must not count as a jump to it, so the label moves into `if (0) { ... }`.
    fn case(&mut self, first: usize, after_label: bool) -> Parsed<()> {
        let (keyword, above) = (self.next, self.function.current);
        let Some(mut switch) = self.function.switch else { return self.unexpected() };
        if self.eat("default") {
            switch.has_default = true;
        } else {
            self.next += 1;
            self.constant()?;
            if self.eat("...") {
                self.constant()?;
            }
        }
        let label = self.quote(keyword..self.next);
        self.expect(":")?;
        switch.cases += 1;
        self.function.switch = Some(switch);
        self.function.labels += 1;

        let falls = !self.node_mut(above).dead;
        if falls && !after_label && first != self.function.after_fallthrough {
            let at = self.token_at(keyword).at;
            self.out.falls.push(Fall { at, starts_line: self.token_at(keyword - 1).at != at });
        }
        let site = Site::Statement(self.out.edits.close(self.end(), ""));
        if falls {
            self.out.edits.lead(self.token_at(first).lead, "if(0){");
            self.out.edits.close(self.end(), ";}");
        }
        let case = self.case_outcome(switch, site, self.token_at(keyword).at, label);
        self.join(&[above, case], None);
        Ok(())
    }

    fn case_outcome(&mut self, switch: Switch, site: Site, at: At, label: String) -> NodeId {
        let case = self.join(&[switch.head], Some(site));
        if switch.branches {
            self.find_part(case, at, Part::Outcome(label));
        }
        case
    }

    /// `first` is its first token, which may be an attribute's.
    fn statement(&mut self, first: usize) -> Parsed<()> {
        if self.is("{") {
            return self.block();
        } else if self.is(";") {
            // `fallthrough` is an error unless a `case` follows directly, so it gets one of its own.
            if self.lexed.tokens[first..self.next]
                .iter()
                .any(|token| token.text.windows(11).any(|w| w == b"fallthrough"))
            {
                self.out.edits.lead(self.token_at(first).lead, "switch(0){default:");
                self.out.edits.close(self.token().end, "case 1:;}");
                self.function.after_fallthrough = self.next + 1;
            }
            self.next += 1;
            return Ok(());
        } else if self.eat("__label__") {
            while self.word().is_some() && self.eat(",") {}
            return self.expect(";");
        }

        // A scope may have ended just before, so nothing earlier can speak for this statement.
        self.node_mut(self.function.current).stops |= self.function.has_cleanup;
        let at = self.token().at;
        let site = Site::Statement(self.out.edits.lead(self.token_at(first).lead, ""));
        let node = self.join(&[self.function.current], Some(site));
        let extensions = (0..).take_while(|&ahead| self.peek(ahead) == b"__extension__").count();
        let acts = if self.is_assertion() || self.starts_type(extensions) {
            self.next = first;
            self.declaration()?
        } else {
            self.find_part(node, at, Part::Statement);
            self.node_mut(node).stops = self.options.exact || self.function.has_cleanup;
            return self.action(at);
        };
        if acts {
            self.find_part(node, at, Part::Statement);
            self.node_mut(node).stops |= self.options.exact || self.function.has_cleanup;
        } else {
            // Only declarations may stand before some pragmas.
            self.node_mut(node).site = None;
        }
        Ok(())
    }

    fn action(&mut self, at: At) -> Parsed<()> {
        let keyword = if self.is_asm() { b"__asm__" } else { self.text() };
        self.next += 1;
        match keyword {
            b"if" => return self.if_statement(at),
            b"switch" => return self.switch_statement(at),
            b"while" => return self.while_loop(at),
            b"do" => return self.do_loop(),
            b"for" => return self.scoped(|parser| parser.for_loop(at)),
            b"break" => self.function.breaks.push(self.function.current),
            b"continue" => self.function.continues.push(self.function.current),
            b"goto" if self.word().is_some() => {}
            b"goto" => {
                self.expect("*")?;
                self.full_expression()?;
            }
            b"return" => {
                if !self.is(";") {
                    self.full_expression()?;
                }
                self.edge(self.function.current, self.function.exit);
            }
            b"__asm__" => {
                while self.word().is_some() {}
                self.skip_brackets()?;
                self.call(None);
                return self.expect(";");
            }
            _ => {
                self.next -= 1;
                if !self.full_expression()?.never_returns {
                    return self.expect(";");
                }
            }
        }
        self.join(&[], None);
        self.expect(";")
    }

    fn condition(&mut self) -> Parsed<Expression> {
        self.expect("(")?;
        let condition = self.expression()?;
        self.expect(")").map(|()| condition)
    }

    /// The nodes for false and for true.
    fn branch(&mut self, condition: &Expression, keyword: &str, at: At) -> [NodeId; 2] {
        let head = self.function.current;
        let outcomes = [false, true].map(|value| {
            let possible = condition.truth() != Some(!value);
            self.join(if possible { std::slice::from_ref(&head) } else { &[] }, None)
        });
        self.decide(condition, outcomes, keyword, at);
        outcomes
    }

    fn if_statement(&mut self, at: At) -> Parsed<()> {
        let condition = self.condition()?;
        let [no, yes] = self.branch(&condition, "if", at);
        self.substatement(Some(yes))?;
        let after_then = self.function.current;
        if self.eat("else") {
            self.substatement(Some(no))?;
        } else {
            self.node_mut(no).site = Some(Site::Else(self.out.edits.close(self.end(), "")));
            self.function.current = no;
        }
        self.join(&[after_then, self.function.current], None);
        Ok(())
    }

    fn switch_statement(&mut self, at: At) -> Parsed<()> {
        self.expect("(")?;
        let branches = self.full_expression()?.value == Value::Variable;
        self.expect(")")?;
        let switch = Switch { head: self.function.current, branches, has_default: false, cases: 0 };
        let (outer, breaks) = (self.function.switch.replace(switch), self.function.breaks.len());
        let start = self.token().lead;
        let slots = ["{", "", ""].map(|text| self.out.edits.lead(start, text));
        self.join(&[], None);
        self.substatement(None)?;
        self.out.edits.close(self.end(), "}");

        let switch = std::mem::replace(&mut self.function.switch, outer).unwrap_or(switch);
        self.function.labels -= switch.cases;
        let mut ends = self.function.breaks.split_off(breaks);
        ends.push(self.function.current);
        if !switch.has_default {
            self.out.edits.text(slots[0]).push_str("default:");
            self.out.edits.text(slots[2]).push_str("break;");
            ends.push(self.case_outcome(switch, Site::Statement(slots[1]), at, "no case".into()));
        }
        self.join(&ends, None);
        Ok(())
    }

    /// Parses a loop, where `turn` goes from the top to the jump back, and gives the node at which the test fails.
    fn repeat(&mut self, turn: impl FnOnce(&mut Self) -> Parsed<Option<NodeId>>) -> Parsed<()> {
        let (before, labels, breaks) = (self.function.current, self.function.labels, self.function.breaks.len());
        let top = self.join(&[before], None);
        // A label in the body could still lead here.
        self.node_mut(top).dead = false;
        let failed = turn(self)?;
        self.edge(self.function.current, top);
        if labels == self.function.labels {
            self.out.flow.loop_entries.push((before, top));
        }
        let mut ends = self.function.breaks.split_off(breaks);
        ends.extend(failed);
        self.join(&ends, None);
        Ok(())
    }

    /// Ends at the node to which `continue` leads.
    fn loop_body(&mut self, outcome: Option<NodeId>) -> Parsed<()> {
        let continues = self.function.continues.len();
        self.substatement(outcome)?;
        let mut ends = self.function.continues.split_off(continues);
        ends.push(self.function.current);
        self.join(&ends, None);
        Ok(())
    }

    fn loop_test(&mut self, condition: &Expression, keyword: &str, at: At) -> [NodeId; 2] {
        let outcomes = self.branch(condition, keyword, at);
        self.probe_in_place(condition, outcomes);
        outcomes
    }

    fn while_loop(&mut self, at: At) -> Parsed<()> {
        self.repeat(|parser| {
            let condition = parser.condition()?;
            let [no, yes] = parser.loop_test(&condition, "while", at);
            parser.loop_body(Some(yes)).map(|()| Some(no))
        })
    }

    fn do_loop(&mut self) -> Parsed<()> {
        self.repeat(|parser| {
            parser.loop_body(None)?;
            let at = parser.token().at;
            parser.expect("while")?;
            let condition = parser.condition()?;
            let [no, yes] = parser.loop_test(&condition, "while", at);
            parser.function.current = yes;
            parser.expect(";").map(|()| Some(no))
        })
    }

    fn for_loop(&mut self, at: At) -> Parsed<()> {
        self.expect("(")?;
        if self.starts_type(0) || self.is_assertion() || self.is("__extension__") && self.starts_type(1) {
            self.declaration()?;
        } else if !self.eat(";") {
            self.full_expression()?;
            self.expect(";")?;
        }
        self.repeat(|parser| {
            let outcomes = if parser.is(";") {
                None
            } else {
                let condition = parser.expression()?;
                Some(parser.loop_test(&condition, "for", at))
            };
            parser.expect(";")?;
            let top = parser.function.current;
            let step = parser.join(&[], None);
            parser.node_mut(step).dead = false;
            if !parser.is(")") {
                parser.full_expression()?;
            }
            parser.expect(")")?;
            parser.function.current = top;
            parser.loop_body(outcomes.map(|[_, yes]| yes))?;
            parser.edge(parser.function.current, step);
            parser.function.current = step;
            Ok(outcomes.map(|[no, _]| no))
        })
    }
}
