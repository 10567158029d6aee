//! Expressions, from the comma down to the binary operators.

use std::ops::Range;

use super::decision::Logical;
use super::names::Traits;
use super::value::Value;
use super::{Parsed, Parser};
use crate::edits::Slot;
use crate::flow::{Entry, Site};

/// What is known of a parsed expression.
pub struct Expression {
    pub tokens: Range<usize>,
    pub value: Value,
    /// If it is made of `&&` or `||`: the decision so far. Whoever uses its value must finish it.
    pub logical: Option<Box<Logical>>,
    /// The parser's counters when it started.
    pub before: Counters,
    /// If it is just a name, what is known of that.
    pub named: Option<Traits>,
    pub is_member: bool,
    pub vector: bool,
    pub never_returns: bool,
    /// Whether the last thing that may fault in it is its own access, which `&` would cancel.
    pub is_access: bool,
    /// Checks that `&` would cancel too.
    pub access_checks: Vec<Slot>,
}

/// An expression holds one of these things if parsing it changed the counter.
#[derive(Clone, Copy, Default)]
pub struct Counters {
    pub side_effects: u32,
    pub statement_expressions: u32,
    pub compound_literals: u32,
    pub compiler_queries: u32,
}

impl Expression {
    /// Its truth, if that is the same in every run.
    pub fn truth(&self) -> Option<bool> {
        self.value.truth().or(self.logical.as_ref().and_then(|logical| logical.fixed))
    }
}

fn precedence(operator: &[u8]) -> Option<u8> {
    Some(match operator {
        b"||" => 1,
        b"&&" => 2,
        b"|" => 3,
        b"^" => 4,
        b"&" => 5,
        b"==" | b"!=" => 6,
        b"<" | b">" | b"<=" | b">=" => 7,
        b"<<" | b">>" => 8,
        b"+" | b"-" => 9,
        b"*" | b"/" | b"%" => 10,
        _ => return None,
    })
}

impl Parser<'_, '_> {
    /// An expression that starts at the next token, and of which nothing is known yet.
    pub(super) fn begin(&self) -> Expression {
        Expression {
            tokens: self.next..self.next,
            value: Value::Variable,
            logical: None,
            before: self.counters,
            named: None,
            is_member: false,
            vector: false,
            never_returns: false,
            is_access: false,
            access_checks: Vec::new(),
        }
    }

    /// The expression that starts with `first` and ends here.
    pub(super) fn grown(&self, first: &Expression, value: Value) -> Expression {
        let tokens = first.tokens.start..self.next;
        Expression { tokens, value, before: first.before, vector: first.vector, ..self.begin() }
    }

    /// An expression whose value is used as it is.
    pub(super) fn full_expression(&mut self) -> Parsed<Expression> {
        self.expression().map(|expression| self.finish(expression))
    }

    /// The same, up to a comma.
    pub(super) fn argument(&mut self) -> Parsed<Expression> {
        self.assignment().map(|expression| self.finish(expression))
    }

    pub(super) fn constant(&mut self) -> Parsed<Value> {
        self.untouched(|parser| Ok(parser.nested(Self::conditional)?.value))
    }

    pub(super) fn expression(&mut self) -> Parsed<Expression> {
        let mut left = self.assignment()?;
        while self.is(",") {
            left = self.finish(left);
            self.next += 1;
            let right = self.argument()?;
            let value = if left.value == Value::Variable { Value::Variable } else { right.value };
            let never_returns = left.never_returns || right.never_returns;
            left = Expression { never_returns, vector: right.vector, ..self.grown(&left, value) };
        }
        Ok(left)
    }

    pub(super) fn assignment(&mut self) -> Parsed<Expression> {
        self.nested(|parser| {
            let target = parser.conditional()?;
            let operator = parser.text();
            if !operator.ends_with(b"=") || parser.token().kind != crate::lex::Kind::Punctuator {
                return Ok(target);
            }
            let can_repeat = parser.can_repeat(&target);
            parser.next += 1;
            let source = parser.argument()?;
            if matches!(operator, b"/=" | b"%=") && !source.value.is_safe_divisor() {
                parser.may_fault();
            }
            parser.check_assignment(&operator[..operator.len() - 1], &target, can_repeat, &source);
            parser.counters.side_effects += 1;
            Ok(parser.grown(&target, Value::Variable))
        })
    }

    fn conditional(&mut self) -> Parsed<Expression> {
        let condition = self.binary(1)?;
        if !self.is("?") {
            return Ok(condition);
        }
        let at = self.token().at;
        let within = Entry::Within(self.function.current);
        let outcomes = [self.node(within, None), self.node(within, None)];
        let truth = condition.truth();
        let condition = if self.peek(1) == b":" {
            self.keep_value_and_decide(condition, outcomes)
        } else {
            self.decide(&condition, outcomes, "?:", at);
            self.probe_in_place(&condition, outcomes);
            condition
        };
        let (current, calls) = (self.function.current, self.out.flow.calls.len());
        let is_choice = !self.function.may_skip && self.out.flow.choices.last().is_none_or(|last| last.0 != current);
        self.out.flow.choices.extend(is_choice.then_some((current, outcomes)));
        self.next += 1;
        let yes = if self.is(":") { None } else { Some(self.arm(truth == Some(false), Self::full_expression)?) };
        self.expect(":")?;
        let no =
            self.arm(truth == Some(true), |parser| parser.nested(Self::conditional).map(|no| parser.finish(no)))?;
        if is_choice {
            self.follow_choice(calls);
        }
        self.counters.compiler_queries = condition.before.compiler_queries;
        let yes = yes.map_or(condition.value, |yes| yes.value);
        let value = match condition.value.truth() {
            Some(truth) => if truth { yes } else { no.value }.converted(),
            None => condition.value.with(yes).with(no.value),
        };
        Ok(Expression { vector: no.vector, ..self.grown(&condition, value) })
    }

    /// GNU C's `a ?: b`, where the condition is also a result.
    fn keep_value_and_decide(&mut self, condition: Expression, outcomes: [u32; 2]) -> Expression {
        let condition = self.finish(condition);
        if self.is_branch(&condition) && condition.before.compound_literals == self.counters.compound_literals {
            self.decide(&condition, outcomes, "?:", self.token().at);
            let (kept, end) = (self.variable(), self.end());
            let start = self.token_at(condition.tokens.start).start;
            self.out.edits.open(start, format!("(__extension__({{__auto_type {kept}=((void)0,"));
            self.out.edits.close(end, format!(");if({kept})"));
            for (outcome, after) in [(outcomes[1], ";else ".into()), (outcomes[0], format!(";{kept};}}))"))] {
                self.node_mut(outcome).site = Some(Site::Expression(self.out.edits.close(end, "")));
                self.out.edits.close(end, after);
            }
        }
        condition
    }

    /// Parses an operand that is not always evaluated.
    pub(super) fn arm(
        &mut self,
        dead: bool,
        parse: impl FnOnce(&mut Self) -> Parsed<Expression>,
    ) -> Parsed<Expression> {
        let may_skip = std::mem::replace(&mut self.function.may_skip, true);
        let arm = if dead { self.untouched(parse) } else { parse(self) };
        self.function.may_skip = may_skip;
        arm
    }

    fn binary(&mut self, weakest: u8) -> Parsed<Expression> {
        let mut left = self.unary()?;
        while let Some(strength) = precedence(self.text()).filter(|&strength| strength >= weakest) {
            let operator = self.text();
            self.next += 1;
            if strength <= 2 {
                let decisive = operator == b"||";
                let right = self.arm(left.truth() == Some(decisive), |parser| parser.binary(strength + 1))?;
                left = self.combine(left, decisive, right);
            } else {
                left = self.finish(left);
                let right = self.binary(strength + 1)?;
                let right = self.finish(right);
                if matches!(operator, b"/" | b"%") && !right.value.is_safe_divisor() {
                    self.may_fault();
                }
                self.check_arithmetic(operator, &left, &right);
                left = self.grown(&left, left.value.apply(operator, right.value));
                left.vector |= right.vector;
            }
        }
        Ok(left)
    }
}
