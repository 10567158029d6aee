//! Declarations, declarators and type names.

use super::names::{Name, Traits};
use super::value::Value;
use super::{Parsed, Parser};
use crate::lex::Kind;

/// What a word is at the start of a declaration.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Typedef,
    /// Its initialiser is a constant.
    Static,
    NoReturn,
    Qualifier,
    Type,
    Record,
    Enum,
    /// A type with an operand in parentheses.
    TypeOf,
    Alignment,
    Attribute,
}

#[derive(Clone, Copy, Default)]
pub struct Specifiers {
    is_typedef: bool,
    is_static: bool,
    traits: Traits,
}

#[derive(Default)]
pub struct Declarator<'a> {
    /// The index of its name's token.
    pub name: Option<usize>,
    /// The parameters, if it declares a function.
    pub parameters: Option<Vec<(&'a [u8], Traits)>>,
    pub traits: Traits,
    /// Whether it is already a pointer, array or function, so that further suffixes describe something else.
    derived: bool,
}

impl<'a> Parser<'a, '_> {
    /// Whether a word that only some dialects reserve is a keyword here.
    pub(super) fn is_undeclared(&self, word: &[u8]) -> bool {
        self.names.get(word).is_none()
    }

    fn role(&self, ahead: usize) -> Option<Role> {
        let word = self.peek(ahead);
        let has_operand = || self.peek(ahead + 1) == b"(";
        Some(match word {
            b"typedef" => Role::Typedef,
            b"static" | b"extern" | b"_Thread_local" | b"__thread" => Role::Static,
            b"thread_local" | b"constexpr" if self.is_undeclared(word) => Role::Static,
            b"_Noreturn" => Role::NoReturn,
            b"_Atomic" if has_operand() => Role::TypeOf,
            b"auto" | b"register" | b"const" | b"volatile" | b"_Atomic" | b"__const" | b"__const__" | b"__volatile"
            | b"__volatile__" | b"__restrict" | b"__restrict__" | b"__inline" | b"__inline__" | b"_Complex"
            | b"__complex" | b"__complex__" | b"_Imaginary" | b"_Nonnull" | b"_Nullable" | b"_Null_unspecified"
            | b"__seg_fs" | b"__seg_gs" => Role::Qualifier,
            b"inline" | b"restrict" if self.is_undeclared(word) => Role::Qualifier,
            b"void" | b"char" | b"short" | b"int" | b"long" | b"float" | b"double" | b"signed" | b"unsigned"
            | b"_Bool" | b"__signed" | b"__signed__" | b"__int128" | b"__auto_type" => Role::Type,
            b"struct" | b"union" => Role::Record,
            b"enum" => Role::Enum,
            b"__typeof" | b"__typeof__" | b"__typeof_unqual" | b"__typeof_unqual__" | b"_BitInt" | b"_ExtInt" => {
                Role::TypeOf
            }
            b"typeof" | b"typeof_unqual" if self.is_undeclared(word) && has_operand() => Role::TypeOf,
            b"_Alignas" => Role::Alignment,
            b"alignas" if self.is_undeclared(word) && has_operand() => Role::Alignment,
            b"__attribute" | b"__attribute__" | b"__declspec" => Role::Attribute,
            b"[" if self.peek(ahead + 1) == b"[" => Role::Attribute,
            _ => return None,
        })
    }

    /// Whether a declaration or a type name starts this many tokens on.
    pub(super) fn starts_type(&self, ahead: usize) -> bool {
        self.role(ahead).is_some() || matches!(self.names.get(self.peek(ahead)), Some(Name::Type(_)))
    }

    pub(super) fn is_assertion(&self) -> bool {
        self.is("_Static_assert") || self.is("static_assert") && self.is_undeclared(self.text())
    }

    pub(super) fn is_asm(&self) -> bool {
        let has_operands = self.peek(1) == b"(" || self.token_at(self.next + 1).kind == Kind::Word;
        self.is("__asm") || self.is("__asm__") || self.is("asm") && self.is_undeclared(self.text()) && has_operands
    }

    pub(super) fn attributes(&mut self) -> Parsed<Traits> {
        let mut traits = Traits::default();
        while self.role(0) == Some(Role::Attribute) {
            self.word();
            let start = self.next;
            self.skip_brackets()?;
            let mut depth = 0;
            for token in &self.lexed.tokens[start..self.next] {
                let word = token.text.strip_prefix(b"__").and_then(|word| word.strip_suffix(b"__"));
                match word.unwrap_or(token.text) {
                    b"(" | b"[" => depth += 1,
                    b")" | b"]" => depth -= 1,
                    _ if depth > 2 => {}
                    b"vector_size" | b"ext_vector_type" | b"neon_vector_type" => traits.vector = true,
                    b"noreturn" | b"_Noreturn" => traits.never_returns = true,
                    b"pure" | b"const" => traits.always_returns = true,
                    b"weak" => traits.weak = true,
                    b"naked" => traits.naked = true,
                    b"cleanup" => self.function.has_cleanup = true,
                    _ => {}
                }
            }
        }
        Ok(traits)
    }

    fn specifiers(&mut self) -> Parsed<Specifiers> {
        let (mut found, mut has_type) = (Specifiers::default(), false);
        loop {
            let Some(role) = self.role(0) else {
                let names_something = self.token_at(self.next + 1).kind == Kind::Word && self.role(1).is_none();
                match self.names.get(self.text()) {
                    _ if self.is("__extension__") => {
                        self.next += 1;
                        continue;
                    }
                    Some(Name::Type(traits)) if !has_type => found.traits.vector |= traits.vector,
                    // A type that only some target's compiler has.
                    None if !has_type
                        && self.text().starts_with(b"__")
                        && (names_something || self.peek(1) == b"*") => {}
                    _ => return Ok(found),
                }
                self.next += 1;
                has_type = true;
                continue;
            };
            self.next += usize::from(role != Role::Attribute);
            has_type |= matches!(role, Role::Type | Role::Record | Role::Enum | Role::TypeOf);
            match role {
                Role::Typedef => found.is_typedef = true,
                Role::Static => found.is_static = true,
                Role::NoReturn => found.traits.never_returns = true,
                Role::Qualifier | Role::Type => {}
                Role::Record => self.nested(Self::record)?,
                Role::Enum => self.nested(Self::enumeration)?,
                Role::TypeOf | Role::Alignment => {
                    self.expect("(")?;
                    found.traits.vector |= self.untouched(|parser| parser.nested(Self::type_or_expression))?;
                    self.expect(")")?;
                }
                Role::Attribute => found.traits.add(self.attributes()?),
            }
        }
    }

    /// Says whether it has to do with vectors.
    fn type_or_expression(&mut self) -> Parsed<bool> {
        if self.starts_type(0) { self.type_name() } else { Ok(self.expression()?.vector) }
    }

    /// Says whether it has to do with vectors.
    pub(super) fn type_name(&mut self) -> Parsed<bool> {
        Ok(self.specifiers()?.traits.vector | self.declarator()?.traits.vector)
    }

    fn tag(&mut self) -> Parsed<()> {
        self.attributes()?;
        self.word();
        Ok(())
    }

    fn record(&mut self) -> Parsed<()> {
        self.tag()?;
        if !self.eat("{") {
            return Ok(());
        }
        while !self.eat("}") {
            if self.is_assertion() {
                self.next += 1;
                self.skip_brackets()?;
            }
            let vector = self.specifiers()?.traits.vector;
            loop {
                let member = self.declarator()?;
                if let Some(name) = member.name.filter(|_| vector || member.traits.vector) {
                    self.names.vector_members.insert(self.token_at(name).text);
                }
                if self.eat(":") {
                    self.constant()?;
                    self.attributes()?;
                }
                if !self.eat(",") {
                    break;
                }
            }
            if !self.is("}") {
                self.expect(";")?;
            }
        }
        Ok(())
    }

    fn enumeration(&mut self) -> Parsed<()> {
        self.tag()?;
        if self.is(":") && self.starts_type(1) {
            self.next += 1;
            self.specifiers()?;
        }
        if !self.eat("{") {
            return Ok(());
        }
        let mut value = Value::Known(0);
        while let Some(name) = self.word() {
            self.attributes()?;
            if self.eat("=") {
                value = Some(self.constant()?).filter(|&value| value != Value::Variable).unwrap_or(Value::Constant);
            }
            self.names.declare(name, Name::Constant(value));
            value = value.apply(b"+", Value::Known(1));
            self.eat(",");
        }
        self.expect("}")
    }

    /// The name is optional, so this reads abstract declarators too.
    fn declarator(&mut self) -> Parsed<Declarator<'a>> {
        let (mut is_pointer, mut traits) = (false, Traits::default());
        loop {
            traits.add(self.attributes()?);
            match self.role(0) {
                Some(Role::Qualifier) => {}
                _ if self.is("*") || self.is("^") => is_pointer = true,
                _ => break,
            }
            self.next += 1;
        }
        let mut declarator = if self.is("(") && self.opens_declarator()? {
            self.next += 1;
            let inner = self.nested(Self::declarator)?;
            self.expect(")")?;
            inner
        } else {
            let name = if self.is_asm() { None } else { self.word().map(|_| self.next - 1) };
            Declarator { name, ..Declarator::default() }
        };
        loop {
            traits.add(self.attributes()?);
            if self.is_asm() {
                self.next += 1;
                self.skip_brackets()?;
                continue;
            } else if self.eat("[") {
                let is_variable = self.array_length()? == Value::Variable;
                self.function.has_variable_arrays |= is_variable;
                declarator.traits.variable_length |= is_variable && !declarator.derived;
            } else if self.eat("(") {
                let parameters = self.nested(|parser| parser.scoped(Self::parameters))?;
                if !declarator.derived {
                    (declarator.parameters, declarator.traits.function) = (Some(parameters), true);
                }
            } else {
                break;
            }
            declarator.derived = true;
        }
        declarator.derived |= is_pointer;
        declarator.traits.add(traits);
        Ok(declarator)
    }

    /// Whether this parenthesis groups a declarator, and does not start parameters.
    fn opens_declarator(&mut self) -> Parsed<bool> {
        let start = self.next;
        self.next += 1;
        self.attributes()?;
        let groups = !self.is(")") && !self.is("...") && !self.starts_type(0);
        self.next = start;
        Ok(groups)
    }

    fn array_length(&mut self) -> Parsed<Value> {
        while matches!(self.role(0), Some(Role::Qualifier | Role::Static)) {
            self.next += 1;
        }
        let length = if self.is("]") || self.peek(1) == b"]" && self.eat("*") {
            Value::Constant
        } else {
            self.untouched(|parser| Ok(parser.assignment()?.value))?
        };
        self.expect("]").map(|()| length)
    }

    fn parameters(&mut self) -> Parsed<Vec<(&'a [u8], Traits)>> {
        let mut parameters = Vec::new();
        while !self.eat(")") {
            if !self.eat("...") {
                let vector = self.specifiers()?.traits.vector;
                let declarator = self.declarator()?;
                if let Some(name) = declarator.name.map(|name| self.token_at(name).text) {
                    let traits = Traits { vector: vector || declarator.traits.vector, ..Traits::default() };
                    self.names.declare(name, Name::Object(traits));
                    parameters.push((name, traits));
                }
            }
            // GNU C declares parameters ahead with a semicolon.
            if !self.is(")") && !self.eat(";") {
                self.expect(",")?;
            }
        }
        Ok(parameters)
    }

    /// Reads a declaration or a function's definition, and says whether it does anything at run time.
    pub(super) fn declaration(&mut self) -> Parsed<bool> {
        if self.is_assertion() || self.is_asm() {
            self.next += 1;
            self.skip_brackets()?;
            return self.expect(";").map(|()| false);
        }
        let specifiers = self.specifiers()?;
        let mut acts = false;
        loop {
            let mut declarator = self.declarator()?;
            declarator.traits.add(specifiers.traits);
            if let Some(token) = declarator.name {
                let (name, traits) = (self.token_at(token).text, &mut declarator.traits);
                traits.system = self.is_system(token);
                if let Some(Name::Object(earlier)) = self.names.get(name)
                    && earlier.function
                    && traits.function
                {
                    traits.add(earlier);
                    traits.system = earlier.system;
                }
                self.names
                    .declare(name, if specifiers.is_typedef { Name::Type(*traits) } else { Name::Object(*traits) });
            }
            if declarator.parameters.is_some() && (self.is("{") || self.starts_type(0)) {
                return self.function_definition(declarator).map(|()| false);
            }
            if declarator.traits.variable_length {
                acts = true;
                self.may_fault();
            }
            if self.eat("=") {
                if specifiers.is_static || !self.function.is_open {
                    self.skip_initialiser()?;
                } else {
                    acts = true;
                    self.initialiser()?;
                }
            }
            if !self.eat(",") {
                return self.expect(";").map(|()| acts);
            }
        }
    }

    fn skip_initialiser(&mut self) -> Parsed<()> {
        loop {
            match self.text() {
                b"," | b";" | b"" => return Ok(()),
                b"(" | b"[" | b"{" => self.skip_brackets()?,
                _ => self.next += 1,
            }
        }
    }

    pub(super) fn initialiser(&mut self) -> Parsed<()> {
        if !self.eat("{") {
            return self.argument().map(drop);
        }
        while !self.eat("}") {
            if self.token().kind == Kind::Word && self.peek(1) == b":" {
                self.next += 2;
            }
            loop {
                match self.text() {
                    b"." => self.next += 2,
                    b"[" => self.skip_brackets()?,
                    _ => break,
                }
            }
            self.eat("=");
            self.nested(Self::initialiser)?;
            if !self.is("}") {
                self.expect(",")?;
            }
        }
        // The object may be larger than the stack.
        self.may_fault();
        Ok(())
    }
}
