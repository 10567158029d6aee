//! Run-time checks. The parser knows no types, so the added code asks the compiler: `__auto_type` keeps an operand
//! that is evaluated once, and `__builtin_choose_expr` drops a test that does not fit its type.

use std::ops::Range;

use super::Parser;
use super::expression::Expression;
use super::value::Value;
use crate::edits::{Slot, literal};
use crate::lex::Kind;

/// An operand that is longer is not spelled out a second time.
const MOST_REPEATED_TOKENS: usize = 200;

#[derive(Clone, Copy)]
enum Fault {
    DivisionByZero,
    DivisionOverflow,
    NullDereference,
    Index,
    Shift,
}

impl Fault {
    fn description(self) -> &'static str {
        match self {
            Self::DivisionByZero => "division by zero",
            Self::DivisionOverflow => "division overflow",
            Self::NullDereference => "null dereference",
            Self::Index => "index out of bounds",
            Self::Shift => "shift out of range",
        }
    }

    /// x86-64 code that faults as the defect itself would, so that a debugger and `gen` see its kind. It is given as
    /// bytes, which every assembler dialect reads.
    fn instructions(self) -> Option<&'static str> {
        match self {
            // xor ecx, ecx; div ecx
            Self::DivisionByZero => Some("49,201,247,241"),
            // or ecx, -1; mov eax, 0x80000000; cdq; idiv ecx
            Self::DivisionOverflow => Some("131,201,255,184,0,0,0,128,153,247,249"),
            // xor eax, eax; mov al, [rax]
            Self::NullDereference => Some("49,192,138,0"),
            // mov al, [0x8000000000000000]
            Self::Index => Some("160,0,0,0,0,0,0,0,128"),
            Self::Shift => None,
        }
    }
}

/// `value` if `typed` is an integer, and otherwise 1.
fn if_integer(typed: &str, value: &str) -> String {
    format!("__builtin_choose_expr(__builtin_classify_type({typed})==1,{value},1)")
}

impl Parser<'_, '_> {
    fn fail_if(&self, test: &str, fault: Fault, tokens: Range<usize>) -> String {
        let at = self.token_at(tokens.start).at;
        let place = format!(":{}: {}: {}\n", at.line, fault.description(), self.quote(tokens));
        let message = [&self.lexed.files[at.file as usize].name, place.as_bytes()].concat();
        let instructions = fault.instructions().filter(|_| self.target.has_store);
        let fault = instructions.map(|bytes| format!("__asm__ __volatile__(\".byte {bytes}\");")).unwrap_or_default();
        format!("if({test}){{__probity_say({},{});{fault}__builtin_trap();}}", literal(&message), message.len())
    }

    /// Whether operands from this one on can move into a block, which would end the life of a compound literal.
    fn can_check(&self, first: &Expression) -> bool {
        self.options.checks
            && first.before.compound_literals == self.counters.compound_literals
            && first.before.compiler_queries == self.counters.compiler_queries
    }

    /// For an expression that has just been parsed: whether it can be spelled again for its type, and for its value.
    pub(super) fn can_repeat(&self, expression: &Expression) -> [bool; 2] {
        let is_pure = expression.before.side_effects == self.counters.side_effects;
        // `typeof` evaluates an operand whose type has a variable length.
        let for_type = expression.before.statement_expressions == self.counters.statement_expressions
            && expression.tokens.len() <= MOST_REPEATED_TOKENS
            && (is_pure || !self.function.has_variable_arrays);
        [for_type, for_type && is_pure]
    }

    fn repeated(&self, expression: &Expression) -> String {
        format!("({})", self.spell(expression.tokens.clone(), usize::MAX))
    }

    /// Makes `operand` go through `name`, with `tests` on the way.
    fn guard(&mut self, operand: &Expression, name: &str, promotion: &str, tests: &str) -> Vec<Slot> {
        let (start, end) = (self.token_at(operand.tokens.start).start, self.token_at(operand.tokens.end - 1).end);
        let open = self.out.edits.open(start, format!("(__extension__({{__auto_type {name}=("));
        vec![open, self.out.edits.close(end, format!("){promotion};{tests}{name};}}))"))]
    }

    fn arithmetic_tests(
        &self,
        operator: &[u8],
        left: &str,
        has_value: bool,
        right: &str,
        tokens: Range<usize>,
    ) -> String {
        if matches!(operator, b"<<" | b">>") {
            let typed = format!("{left}<<{right}");
            let test = format!("{0}<0||{0}>=(int)sizeof({typed})*8", if_integer(&typed, right));
            return self.fail_if(&test, Fault::Shift, tokens);
        }
        let typed = format!("{left}/{right}");
        let divisor = if_integer(&typed, right);
        let mut tests = self.fail_if(&format!("{divisor}==0"), Fault::DivisionByZero, tokens.clone());
        if has_value {
            let common = format!("(__typeof__({}))", if_integer(&typed, &typed));
            let least = format!("-(({common}1<<(sizeof({common}1)*8-2))-1)*2-2");
            let test = format!("{common}-1<0&&{divisor}==-1&&{}=={least}", if_integer(&typed, left));
            tests += &self.fail_if(&test, Fault::DivisionOverflow, tokens);
        }
        tests
    }

    fn needs_check(operator: &[u8], right: &Expression) -> bool {
        match operator {
            b"/" | b"%" => !matches!(right.value, Value::Known(1..)),
            b"<<" | b">>" => !matches!(right.value, Value::Known(..16)),
            _ => false,
        }
    }

    pub(super) fn check_arithmetic(&mut self, operator: &[u8], left: &Expression, right: &Expression) {
        let is_constant = left.value.with(right.value) != Value::Variable;
        if !self.can_check(left) || is_constant || !Self::needs_check(operator, right) {
            return;
        }
        let (first, second) = (self.variable(), self.variable());
        let tests = self.arithmetic_tests(operator, &first, true, &second, left.tokens.start..self.next);
        // `a / b` becomes `({ x = +(a); x / ({ y = +(b); tests; y; }); })`.
        let start = self.token_at(left.tokens.start).start;
        self.out.edits.open(start, format!("(__extension__({{__auto_type {first}=+("));
        self.out.edits.close(self.token_at(left.tokens.end - 1).end, format!(");{first} "));
        self.out
            .edits
            .open(self.token_at(right.tokens.start).start, format!("(__extension__({{__auto_type {second}=+("));
        self.out.edits.close(self.end(), format!(");{tests}{second};}}));}}))"));
    }

    pub(super) fn check_assignment(
        &mut self,
        operator: &[u8],
        target: &Expression,
        can_repeat: [bool; 2],
        source: &Expression,
    ) {
        if self.can_check(source) && can_repeat[0] && Self::needs_check(operator, source) {
            let (name, tokens) = (self.variable(), target.tokens.start..self.next);
            let tests = self.arithmetic_tests(operator, &self.repeated(target), can_repeat[1], &name, tokens);
            self.guard(source, &name, "*1", &tests);
        }
    }

    /// `access` is the whole expression that goes through the pointer.
    pub(super) fn check_pointer(&mut self, pointer: &Expression, access: Range<usize>) -> Vec<Slot> {
        let is_function = pointer.named.is_some_and(|traits| traits.function);
        if !self.can_check(pointer) || is_function || self.may_be_temporary(pointer) {
            return Vec::new();
        }
        let name = self.variable();
        let test = format!("__builtin_classify_type({name})==5&&!{name}");
        let tests = self.fail_if(&test, Fault::NullDereference, access);
        self.guard(pointer, &name, "", &tests)
    }

    /// Whether it could be an array in a structure that a call returned, which a block would not outlive.
    fn may_be_temporary(&self, pointer: &Expression) -> bool {
        let tokens = &self.lexed.tokens[pointer.tokens.clone()];
        pointer.before.side_effects != self.counters.side_effects
            && tokens.len() <= MOST_REPEATED_TOKENS
            && tokens.windows(2).any(|pair| pair[0].text == b")" && pair[1].text == b".")
    }

    pub(super) fn check_subscript(
        &mut self,
        base: &Expression,
        can_repeat: [bool; 2],
        index: &Expression,
    ) -> Vec<Slot> {
        // `2[p]` and `i["abc"]` have their operands the other way round.
        let is_string = |operand: &Expression| self.token_at(operand.tokens.start).kind == Kind::String;
        if base.vector || is_string(index) || base.value != Value::Variable && !is_string(base) {
            return Vec::new();
        }
        let access = base.tokens.start..self.next;
        let mut slots = self.check_pointer(base, access.clone());
        if self.can_check(index) && can_repeat[0] {
            let (array, name) = (self.repeated(base), self.variable());
            let element = format!("__typeof__({array}[0])");
            let fits = |other: String| format!("__builtin_types_compatible_p(__typeof__({array}),{other})");
            let is_known = if base.named.is_some_and(|traits| traits.variable_length) {
                "1".into()
            } else {
                // An array of unknown length is compatible with any length.
                let is_pointer = fits(format!("{element}*"));
                format!("!{is_pointer}&&!({}&&{})", fits(format!("{element}[1]")), fits(format!("{element}[2]")))
            };
            let size = format!("sizeof(__builtin_choose_expr({is_known},{array},0))");
            let length = format!("{size}/(sizeof({element})?sizeof({element}):1)");
            // Older code ends a structure with `T rest[1]` and allocates more.
            let is_bounded = format!("({is_known})&&{length}>{}", u8::from(base.is_member));
            let tests = self.fail_if(&format!("{is_bounded}&&({name}<0||{name}>={length})"), Fault::Index, access);
            slots.extend(self.guard(index, &name, "+0", &tests));
        }
        slots
    }
}
