//! Casts, and unary, postfix and primary expressions, with the built-in functions that are not what they look like.

use super::expression::Expression;
use super::names::Name;
use super::value::Value;
use super::{Parsed, Parser};
use crate::flow::{Callee, Entry};
use crate::lex::Kind;

impl Parser<'_, '_> {
    pub(super) fn unary(&mut self) -> Parsed<Expression> {
        let start = self.begin();
        let operator = self.text();
        match operator {
            b"(" if self.starts_type(1) => return self.cast(start),
            b"sizeof" | b"_Alignof" | b"__alignof" | b"__alignof__" => return self.size(start),
            b"alignof" if self.is_undeclared(operator) => return self.size(start),
            b"&&" => {
                self.next += 2;
                return Ok(self.grown(&start, Value::Variable));
            }
            b"!" | b"-" | b"+" | b"~" | b"*" | b"&" | b"++" | b"--" | b"__extension__" | b"__real" | b"__real__"
            | b"__imag" | b"__imag__" => self.next += 1,
            _ => return self.primary().and_then(|primary| self.postfix(primary)),
        }
        let mut operand = self.nested(Self::unary)?;
        if operator == b"!" {
            let logical = operand.logical.take().map(|logical| logical.negated());
            return Ok(Expression { logical, ..self.grown(&start, operand.value.negated()) });
        } else if operator == b"__extension__" {
            return Ok(Expression { tokens: start.tokens.start..self.next, ..operand });
        }
        let operand = self.finish(operand);
        let mut result = Expression { vector: operand.vector, ..self.grown(&start, Value::Variable) };
        match operator {
            b"*" => {
                self.may_fault();
                result.is_access = true;
                result.access_checks = self.check_pointer(&operand, result.tokens.clone());
            }
            b"&" => {
                operand.access_checks.iter().for_each(|&slot| self.out.edits.text(slot).clear());
                if operand.is_access && !self.options.fast {
                    self.out.flow.calls.pop();
                }
            }
            b"++" | b"--" => self.counters.side_effects += 1,
            _ => result.value = operand.value.blurred(),
        }
        Ok(result)
    }

    fn size(&mut self, start: Expression) -> Parsed<Expression> {
        self.next += 1;
        let had_variable_arrays = std::mem::take(&mut self.function.has_variable_arrays);
        let is_variable = self.untouched(|parser| {
            if !parser.is("(") || !parser.starts_type(1) {
                return Ok(parser.nested(Self::unary)?.named.is_some_and(|traits| traits.variable_length));
            }
            let literal = parser.begin();
            parser.parenthesised_type()?;
            if parser.is("{") {
                parser.compound_literal(literal)?;
            }
            Ok(parser.function.has_variable_arrays)
        })?;
        self.function.has_variable_arrays |= had_variable_arrays;
        self.counters.side_effects = start.before.side_effects;
        Ok(self.grown(&start, if is_variable { Value::Variable } else { Value::Constant }))
    }

    fn parenthesised_type(&mut self) -> Parsed<bool> {
        self.next += 1;
        let vector = self.nested(Self::type_name)?;
        self.expect(")").map(|()| vector)
    }

    fn cast(&mut self, mut start: Expression) -> Parsed<Expression> {
        start.vector = self.parenthesised_type()?;
        if self.is("{") {
            return self.compound_literal(start);
        }
        let operand = self.nested(Self::unary)?;
        let operand = self.finish(operand);
        Ok(Expression { never_returns: operand.never_returns, ..self.grown(&start, operand.value.converted()) })
    }

    fn compound_literal(&mut self, start: Expression) -> Parsed<Expression> {
        self.counters.compound_literals += 1;
        self.initialiser()?;
        self.postfix(self.grown(&start, Value::Variable))
    }

    fn postfix(&mut self, mut base: Expression) -> Parsed<Expression> {
        while let operator @ (b"[" | b"(" | b"." | b"->" | b"++" | b"--") = self.text() {
            base = self.finish(base);
            let can_repeat = self.can_repeat(&base);
            self.next += 1;
            let mut result = self.grown(&base, Value::Variable);
            match operator {
                b"[" => {
                    let index = self.full_expression()?;
                    self.expect("]")?;
                    self.may_fault();
                    result.is_access = true;
                    result.access_checks = std::mem::take(&mut base.access_checks);
                    result.access_checks.extend(self.check_subscript(&base, can_repeat, &index));
                }
                b"(" => {
                    self.check_pointer(&base, base.tokens.clone());
                    let choices = self.out.flow.choices.len();
                    self.arguments()?;
                    let calls = self.out.flow.calls.len();
                    self.counters.compiler_queries = base.before.compiler_queries;
                    self.may_fault();
                    result.never_returns = self.note_call(&base);
                    if self.out.flow.choices.len() > choices {
                        self.follow_choice(calls);
                    }
                }
                b"." | b"->" => {
                    let Some(member) = self.word() else { return self.unexpected() };
                    (result.is_member, result.vector) = (true, self.names.vector_members.contains(member));
                    if operator == b"." {
                        (result.is_access, result.access_checks) = (base.is_access, base.access_checks);
                    } else {
                        self.may_fault();
                        result.is_access = true;
                        if base.value == Value::Variable {
                            result.access_checks = self.check_pointer(&base, base.tokens.start..self.next);
                        }
                    }
                }
                _ => self.counters.side_effects += 1,
            }
            result.tokens.end = self.next;
            base = result;
        }
        Ok(base)
    }

    /// Up to the closing parenthesis. Some built-in functions take types.
    fn arguments(&mut self) -> Parsed<()> {
        while !self.eat(")") {
            if self.starts_type(0) {
                self.nested(Self::type_name)?;
            } else {
                self.argument()?;
            }
            if !self.is(")") {
                self.expect(",")?;
            }
        }
        Ok(())
    }

    /// Says whether the callee never returns.
    fn note_call(&mut self, callee: &Expression) -> bool {
        self.counters.side_effects += 1;
        let mut tokens = self.lexed.tokens[callee.tokens.clone()].iter();
        let named = callee.named.filter(|traits| traits.function);
        let Some((traits, name)) = named.and_then(|traits| Some((traits, tokens.find(|t| t.kind == Kind::Word)?.text)))
        else {
            self.call(None);
            return false;
        };
        if !traits.always_returns {
            self.call(Some(Callee { name, is_system: traits.system || name.starts_with(b"__") }));
        }
        traits.never_returns || matches!(name, b"__builtin_unreachable" | b"__builtin_trap" | b"__builtin_abort")
    }

    fn primary(&mut self) -> Parsed<Expression> {
        let (start, token) = (self.begin(), self.token());
        let value = match token.kind {
            Kind::Number => Value::of_literal(token.text),
            Kind::Character => Value::Constant,
            Kind::String => {
                while self.token_at(self.next + 1).kind == Kind::String {
                    self.next += 1;
                }
                Value::NonZero
            }
            Kind::Word => return self.name(start),
            _ if self.is("(") && self.peek(1) == b"{" => return self.statement_expression(start),
            _ if self.eat("(") => {
                let inner = self.expression()?;
                self.expect(")")?;
                return Ok(Expression { tokens: start.tokens.start..self.next, ..inner });
            }
            _ => return self.unexpected(),
        };
        self.next += 1;
        Ok(self.grown(&start, value))
    }

    fn name(&mut self, start: Expression) -> Parsed<Expression> {
        let name = self.text();
        let meaning = self.names.get(name);
        if matches!(meaning, Some(Name::Type(_))) {
            return self.unexpected();
        }
        self.next += 1;
        match name {
            b"_Generic" | b"__builtin_choose_expr" => return self.selection(start, name == b"_Generic"),
            b"__builtin_expect" | b"__builtin_expect_with_probability" if self.eat("(") => {
                let inner = self.assignment()?;
                self.expect(",")?;
                self.untouched(Self::arguments)?;
                return Ok(Expression { logical: inner.logical, ..self.grown(&start, inner.value.converted()) });
            }
            b"__builtin_constant_p" | b"__builtin_object_size" | b"__builtin_dynamic_object_size" => {
                self.counters.compiler_queries += 1;
                self.skip_brackets()?;
                return Ok(self.grown(&start, Value::Constant));
            }
            b"__builtin_offsetof"
            | b"__builtin_types_compatible_p"
            | b"__builtin_classify_type"
            | b"__builtin_has_attribute"
            | b"__builtin_assume" => {
                self.skip_brackets()?;
                return Ok(self.grown(&start, Value::Constant));
            }
            _ => {}
        }
        let traits = match meaning {
            Some(Name::Constant(value)) => return Ok(self.grown(&start, value)),
            Some(Name::Object(traits)) => traits,
            // A built-in function, or one that C89 declares implicitly.
            _ => super::names::Traits { function: true, ..Default::default() },
        };
        self.work();
        Ok(Expression { named: Some(traits), vector: traits.vector, ..self.grown(&start, Value::Variable) })
    }

    /// The compiler picks one arm, by a type or by a constant.
    fn selection(&mut self, start: Expression, by_type: bool) -> Parsed<Expression> {
        self.expect("(")?;
        self.untouched(|parser| {
            if parser.starts_type(0) { parser.type_name().map(drop) } else { parser.assignment().map(drop) }
        })?;
        let (mut value, mut vector, outer) = (Value::Constant, false, self.function.arm);
        while self.eat(",") {
            if by_type {
                if !self.eat("default") {
                    self.nested(Self::type_name)?;
                }
                self.expect(":")?;
            }
            self.serial += 1;
            self.function.arm = self.serial;
            let arm = self.arm(false, Self::argument)?;
            (value, vector) = (value.with(arm.value), vector || arm.vector);
        }
        self.function.arm = outer;
        self.expect(")")?;
        // An arm may name a built-in function, which can only be called.
        let named = Some(super::names::Traits { function: true, ..Default::default() });
        Ok(Expression { vector, named, ..self.grown(&start, value) })
    }

    fn statement_expression(&mut self, start: Expression) -> Parsed<Expression> {
        self.next += 1;
        self.counters.statement_expressions += 1;
        self.counters.side_effects += 1;
        let outer = self.function.current;
        // It could jump away.
        self.node_mut(outer).stops = true;
        self.function.current = self.node(Entry::Within(outer), None);
        self.block()?;
        self.function.current = outer;
        self.counters.compiler_queries = start.before.compiler_queries;
        self.expect(")")?;
        Ok(self.grown(&start, Value::Variable))
    }
}
