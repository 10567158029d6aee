//! Function definitions, and recovery: whatever goes wrong in one leaves it as it was and spoils no other.

use probity_coverage::source::Part;

use super::declaration::Declarator;
use super::names::Name;
use super::statement::Switch;
use super::{Parsed, Parser, Unmeasured};
use crate::flow::{Entry, NodeId, Site};
use crate::lex::Kind;

/// How deeply functions may be defined in one another. Each is read once more for each one around it.
const DEEPEST: u32 = 16;

/// The function that is being parsed.
#[derive(Default)]
pub struct Context<'a> {
    /// False between functions.
    pub is_open: bool,
    pub name: &'a [u8],
    pub index: usize,
    /// 1 for a function that is not inside another.
    pub depth: u32,
    /// Where control is.
    pub current: NodeId,
    pub exit: NodeId,
    /// The nodes that end in a `break` or `continue` whose statement is not finished.
    pub breaks: Vec<NodeId>,
    pub continues: Vec<NodeId>,
    pub switch: Option<Switch>,
    /// How many labels have been met, less the cases of finished switches.
    pub labels: u32,
    /// Declarations to add at its top.
    pub variables: String,
    pub has_variable_arrays: bool,
    /// Whether a `cleanup` attribute has been met. Its calls, which may not return, are not in the graph.
    pub has_cleanup: bool,
    pub arm: u32,
    /// The token after the last `fallthrough;`.
    pub after_fallthrough: usize,
    /// Whether the current node may run without evaluating the expression that is being parsed.
    pub may_skip: bool,
}

impl<'a> Parser<'a, '_> {
    pub(super) fn external_declaration(&mut self) {
        let start = self.next;
        while self.eat("__extension__") {}
        if let Err(reason) = self.declaration() {
            self.next = start;
            self.skip_declaration(reason);
        }
    }

    /// Skips to the next semicolon, or past what looks like a function's body.
    fn skip_declaration(&mut self, reason: String) {
        let mut name = None;
        while self.token().kind != Kind::End && !self.eat(";") {
            let is_body = self.is("{") && self.token_at(self.next.saturating_sub(1)).text == b")";
            if self.token().kind == Kind::Word && self.peek(1) == b"(" && !self.starts_type(0) {
                name = name.or(Some(self.next));
            }
            let start = self.next;
            if self.skip_brackets().is_err() {
                self.next = self.next.max(start + 1);
            }
            if let Some(name) = name.filter(|_| is_body) {
                return self.give_up(name, reason);
            }
        }
    }

    pub(super) fn is_system(&self, token: usize) -> bool {
        self.lexed.files[self.token_at(token).at.file as usize].system
    }

    fn give_up(&mut self, name: usize, reason: String) {
        if !self.is_system(name) {
            let at = self.token_at(name).at;
            self.out.unmeasured.push(Unmeasured { name: self.quote(name..name + 1), at, reason });
        }
    }

    pub(super) fn function_definition(&mut self, declarator: Declarator<'a>) -> Parsed<()> {
        // Or each of a row of headings without bodies would be read to the end of them all.
        let Some(name) = declarator.name.filter(|_| !self.is_before_body) else { return self.unexpected() };
        self.scoped(|parser| {
            for &(parameter, traits) in declarator.parameters.iter().flatten() {
                parser.names.declare(parameter, Name::Object(traits));
            }
            while !parser.is("{") {
                parser.is_before_body = true;
                let declared = parser.nested(Self::declaration);
                parser.is_before_body = false;
                declared?;
            }
            let start = parser.next;
            parser.skip_brackets()?;
            if !parser.is_system(name) {
                parser.measure_or_give_up(&declarator, name, start);
            }
            Ok(())
        })
    }

    /// The body lies between `start` and the next token.
    fn measure_or_give_up(&mut self, declarator: &Declarator, name: usize, start: usize) {
        let end = self.next;
        let tokens = &self.lexed.tokens[start..end];
        let obstacle = if declarator.traits.naked {
            Some("it is naked")
        } else if self.function.depth == DEEPEST {
            Some("it lies inside too many other functions")
        } else if self.options.parallel && tokens.iter().any(|token| token.parallel) {
            Some("it holds OpenMP or OpenACC directives")
        } else if tokens.iter().any(|token| self.refused.contains(&token.at)) {
            Some("the compiler does not accept it with probes")
        } else {
            None
        };
        if let Some(reason) = obstacle {
            return self.give_up(name, reason.into());
        }

        let mark = self.mark();
        let has_variable_arrays = tokens_hold_array(&self.lexed.tokens[name..start]);
        let (name_token, index) = (self.token_at(name), self.out.functions.len());
        let depth = self.function.depth + 1;
        let context =
            Context { is_open: true, name: name_token.text, index, depth, has_variable_arrays, ..Context::default() };
        let outer = std::mem::replace(&mut self.function, context);
        self.out.functions.push(name_token.text);
        self.next = start;
        let result = self.function_body(name);
        let inner = std::mem::replace(&mut self.function, outer);
        self.next = end;
        match result {
            Ok(()) if declarator.traits.weak || inner.has_cleanup || self.function.is_open => {}
            Ok(()) => self.out.flow.exits.push((inner.name, inner.exit)),
            Err(reason) => {
                self.roll_back(&mark);
                self.give_up(name, reason);
            }
        }
    }

    /// The body becomes an inner block, so that what must come first in it still does.
    fn function_body(&mut self, name: usize) -> Parsed<()> {
        let start = self.token().start;
        let top = self.out.edits.lead(start, "{");
        self.out.tops.push(top);
        let site = Site::Statement(self.out.edits.lead(start, ""));
        let entry = self.node(Entry::FromAnywhere, Some(site));
        self.find_part(entry, self.token_at(name).at, Part::Function);
        self.function.exit = self.node(Entry::EdgesOnly, None);
        self.function.current = entry;
        self.block()?;
        self.edge(self.function.current, self.function.exit);
        self.out.edits.close(self.end(), "}");
        self.out.edits.text(top).push_str(&self.function.variables);
        Ok(())
    }
}

fn tokens_hold_array(tokens: &[crate::lex::Token]) -> bool {
    tokens.windows(2).any(|pair| pair[0].text == b"[" && pair[1].kind == Kind::Word)
}
