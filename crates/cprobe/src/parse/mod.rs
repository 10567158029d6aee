//! A recursive-descent parser of preprocessed C, from C89 to C23 with GNU extensions.
//!
//! It builds no tree. It knows which names are types, and as it goes it grows the flow graph, lists what is measured
//! and reserves edits. Whatever turns out never to run, such as the operand of `sizeof`, is rolled back.

mod checks;
mod decision;
mod declaration;
mod expression;
mod function;
mod names;
mod operand;
mod statement;
mod value;

use std::ops::Range;

use probity_coverage::source::{At, Part, What};

use crate::Options;
use crate::edits::{Edits, Slot};
use crate::falls::Fall;
use crate::flow::{Call, Callee, Entry, Flow, Node, NodeId, Site};
use crate::lex::{Kind, Lexed, Token};
use crate::runtime::Target;
use expression::Counters;
use function::Context;
use names::Names;

/// How deeply statements, expressions and declarators may nest. A chain of `else if` counts.
const DEEPEST: u32 = 20_000;
/// Enough stack for that. Only what is touched is used.
pub const STACK_BYTES: usize = 512 << 20;
/// Source text in notes and messages is cut to this many bytes.
const LONGEST_TEXT: usize = 160;

/// Why a function gets no probes.
type Parsed<T> = Result<T, String>;

/// Something to measure, whose points are still nodes.
pub struct Finding {
    pub function: usize,
    /// It counts only if some path leads here.
    pub node: NodeId,
    pub at: At,
    pub what: What,
    pub arm: u32,
}

pub struct Unmeasured {
    pub name: String,
    pub at: At,
    pub reason: String,
}

/// What parsing a unit gives.
#[derive(Default)]
pub struct Output<'a> {
    pub edits: Edits,
    pub flow: Flow<'a>,
    pub functions: Vec<&'a [u8]>,
    /// Where each function can take more declarations, and statements after them.
    pub tops: Vec<Slot>,
    pub findings: Vec<Finding>,
    pub unmeasured: Vec<Unmeasured>,
    /// The probes that decisions have taken.
    pub probes: u32,
    /// Those that no attribute announces.
    pub falls: Vec<Fall>,
}

/// A state to which the output can be rolled back: how long each list was, and where control was.
struct Mark {
    edits: usize,
    nodes: usize,
    edges: usize,
    loop_entries: usize,
    calls: usize,
    exits: usize,
    functions: usize,
    findings: usize,
    choices: usize,
    breaks: usize,
    continues: usize,
    probes: u32,
    current: NodeId,
}

struct Parser<'a, 'b> {
    lexed: &'b Lexed<'a>,
    options: &'b Options,
    target: Target,
    /// Functions that hold one of these places get no probes.
    refused: &'b [At],
    next: usize,
    depth: u32,
    /// Whether the declarations of an old-style definition's parameters are being read.
    is_before_body: bool,
    names: Names<'a>,
    out: Output<'a>,
    function: Context<'a>,
    counters: Counters,
    /// Makes the names of added variables, and the numbers of arms, unique.
    serial: u32,
}

/// Parses the tokens from `first` on.
pub fn parse<'a>(lexed: &Lexed<'a>, first: usize, options: &Options, target: Target, refused: &[At]) -> Output<'a> {
    let mut parser = Parser {
        lexed,
        options,
        target,
        refused,
        next: first,
        depth: 0,
        is_before_body: false,
        names: Names::new(),
        out: Output::default(),
        function: Context::default(),
        counters: Counters::default(),
        serial: 0,
    };
    // What stands outside any function belongs to this node, to which nothing leads.
    parser.node(Entry::EdgesOnly, None);
    while parser.token().kind != Kind::End {
        parser.external_declaration();
    }
    parser.out
}

impl<'a, 'b> Parser<'a, 'b> {
    fn token_at(&self, index: usize) -> &'b Token<'a> {
        &self.lexed.tokens[index.min(self.lexed.tokens.len() - 1)]
    }

    fn token(&self) -> &'b Token<'a> {
        self.token_at(self.next)
    }

    fn text(&self) -> &'a [u8] {
        self.token().text
    }

    fn peek(&self, ahead: usize) -> &'a [u8] {
        self.token_at(self.next + ahead).text
    }

    fn is(&self, text: &str) -> bool {
        self.text() == text.as_bytes()
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.is(text);
        self.next += usize::from(found);
        found
    }

    fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.eat(text) { Ok(()) } else { self.unexpected() }
    }

    fn word(&mut self) -> Option<&'a [u8]> {
        let word = (self.token().kind == Kind::Word).then(|| self.text());
        self.next += usize::from(word.is_some());
        word
    }

    fn unexpected<T>(&self) -> Parsed<T> {
        Err(format!("cannot parse `{}` on line {}", self.quote(self.next..self.next + 1), self.token().at.line))
    }

    /// Just past the last token that was read.
    fn end(&self) -> u32 {
        self.token_at(self.next - 1).end
    }

    /// Skips from an opening bracket to its match.
    fn skip_brackets(&mut self) -> Parsed<()> {
        let mut open = 0;
        loop {
            match self.text() {
                b"(" | b"[" | b"{" => open += 1,
                _ if open == 0 => return self.unexpected(),
                b")" | b"]" | b"}" => open -= 1,
                b"" => return self.unexpected(),
                _ => {}
            }
            self.next += 1;
            if open == 0 {
                return Ok(());
            }
        }
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == DEEPEST {
            return Err(format!("it nests more than {DEEPEST} deep"));
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    fn scoped<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let scope = self.names.enter();
        let result = parse(self);
        self.names.leave(scope);
        result
    }

    /// Tokens on one line, up to about `most` bytes of them.
    fn spell(&self, tokens: Range<usize>, most: usize) -> String {
        let mut text = Vec::new();
        for index in tokens.clone() {
            if index > tokens.start && self.token_at(index - 1).end != self.token_at(index).start {
                text.push(b' ');
            }
            text.extend_from_slice(self.token_at(index).text);
            if text.len() > most {
                text.truncate(most);
                text.extend_from_slice(b"...");
                break;
            }
        }
        String::from_utf8_lossy(&text).into_owned()
    }

    /// Tokens as a person is shown them.
    fn quote(&self, tokens: Range<usize>) -> String {
        self.spell(tokens, LONGEST_TEXT)
    }

    fn mark(&self) -> Mark {
        let Output { edits, flow, functions, findings, .. } = &self.out;
        let Flow { nodes, edges, loop_entries, calls, choices, exits } = flow;
        Mark {
            edits: edits.count(),
            nodes: nodes.len(),
            edges: edges.len(),
            loop_entries: loop_entries.len(),
            calls: calls.len(),
            exits: exits.len(),
            functions: functions.len(),
            findings: findings.len(),
            choices: choices.len(),
            breaks: self.function.breaks.len(),
            continues: self.function.continues.len(),
            probes: self.out.probes,
            current: self.function.current,
        }
    }

    fn roll_back(&mut self, mark: &Mark) {
        let Output { edits, flow, functions, tops, findings, .. } = &mut self.out;
        edits.truncate(mark.edits);
        flow.nodes.truncate(mark.nodes);
        flow.edges.truncate(mark.edges);
        flow.loop_entries.truncate(mark.loop_entries);
        flow.calls.truncate(mark.calls);
        flow.exits.truncate(mark.exits);
        functions.truncate(mark.functions);
        tops.truncate(mark.functions);
        findings.truncate(mark.findings);
        flow.choices.truncate(mark.choices);
        self.function.breaks.truncate(mark.breaks);
        self.function.continues.truncate(mark.continues);
        (self.out.probes, self.function.current) = (mark.probes, mark.current);
    }

    /// Parses something that must stay exactly as it is.
    fn untouched<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let mark = self.mark();
        let result = parse(self);
        self.roll_back(&mark);
        result
    }

    fn node(&mut self, entry: Entry, site: Option<Site>) -> NodeId {
        let dead = entry == Entry::EdgesOnly;
        self.out.flow.nodes.push(Node {
            function: self.function.index,
            entry,
            site,
            given: None,
            stops: false,
            works: false,
            dead,
        });
        self.out.flow.nodes.len() as NodeId - 1
    }

    fn node_mut(&mut self, node: NodeId) -> &mut Node {
        &mut self.out.flow.nodes[node as usize]
    }

    fn edge(&mut self, from: NodeId, to: NodeId) {
        if !self.node_mut(from).dead {
            self.node_mut(to).dead = false;
            self.out.flow.edges.push((from, to));
        }
    }

    /// Moves on to a new node that these lead to.
    fn join(&mut self, from: &[NodeId], site: Option<Site>) -> NodeId {
        let node = self.node(Entry::EdgesOnly, site);
        from.iter().for_each(|&from| self.edge(from, node));
        self.function.current = node;
        node
    }

    fn work(&mut self) {
        self.node_mut(self.function.current).works |= !self.options.fast;
    }

    /// Notes a memory access, a division or a call, once its operands have been parsed.
    fn may_fault(&mut self) {
        self.node_mut(self.function.current).works = true;
        if !self.options.fast {
            self.call(None);
        }
    }

    fn call(&mut self, callee: Option<Callee<'a>>) {
        let (from, caller) = (self.function.current, self.function.name);
        self.out.flow.calls.push(Call { from, caller, callee, follows_choice: false });
    }

    /// Notes that the calls from this one on come after the current node's choice.
    fn follow_choice(&mut self, first_call: usize) {
        self.out.flow.calls[first_call..].iter_mut().for_each(|call| call.follows_choice = true);
    }

    fn find(&mut self, node: NodeId, at: At, what: What) {
        self.out.findings.push(Finding { function: self.function.index, node, at, what, arm: self.function.arm });
    }

    fn find_part(&mut self, node: NodeId, at: At, part: Part) {
        self.find(node, at, What::Part(part, node));
    }
}
