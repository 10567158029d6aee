//! Gathers the rules of one or more files into a grammar.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::alphabet::Evidence;
use super::fault::{Result, fault};
use super::token::{Definition, Token};
use super::{MAX_FILE_BYTES, decode};
use crate::diagnostic::{Diagnostic, Severity};
use crate::model::{Alphabet, Alternative, Expr, ExprId, Grammar, Node, Origin, Role, Rule, RuleId, Source, Span};

/// The most in all the files of a grammar.
const MOST_BYTES: usize = 4 * MAX_FILE_BYTES;

pub(super) struct Builder {
    pub grammar: Grammar,
    pub notes: Vec<Diagnostic>,
    /// Whether names match in either case, as they do once ABNF is involved.
    pub fold_names: bool,
    /// Whether a note has said that a minus sign was read as a range.
    pub noted_range: bool,
    /// What each source shows of its alphabet.
    pub evidence: Vec<Evidence>,
    /// The rules of the grammar's own file, in the order of their definitions.
    pub written: Vec<RuleId>,
    ids: FxHashMap<String, RuleId>,
    /// Each rule's alternatives so far, since a later definition may add to them.
    alternatives: Vec<Vec<Alternative>>,
    /// Whether a rule has had a definition other than `=/`.
    based: Vec<bool>,
    files: Vec<PathBuf>,
}

impl Builder {
    pub fn new() -> Self {
        let (rules, nodes, lexer, fixities, sources) = Default::default();
        Builder {
            grammar: Grammar { alphabet: Alphabet::Unicode, rules, nodes, start: RuleId(0), lexer, fixities, sources },
            notes: Vec::new(),
            fold_names: false,
            noted_range: false,
            evidence: Vec::new(),
            written: Vec::new(),
            ids: FxHashMap::default(),
            alternatives: Vec::new(),
            based: Vec::new(),
            files: Vec::new(),
        }
    }

    pub fn add_source(&mut self, name: &Path, text: &str) -> u32 {
        self.grammar.sources.push(Source::new(name.display().to_string(), text.to_owned()));
        self.evidence.push(Evidence::default());
        self.files.push(name.canonicalize().unwrap_or_default());
        self.files.len() as u32 - 1
    }

    /// The path of a file that is named in the source of `span`.
    pub fn beside(&self, span: Span, name: &str) -> PathBuf {
        Path::new(&self.grammar.sources[span.source as usize].name).with_file_name("").join(name)
    }

    /// Adds the file named at `span` as a source, unless it is one already.
    pub fn open(&mut self, path: &Path, span: Span) -> Result<Option<(u32, String)>> {
        if path.canonicalize().is_ok_and(|path| self.files.contains(&path)) {
            return Ok(None);
        }
        let text = decode(path).or_else(|problem| fault(span, problem))?;
        if text.len() + self.grammar.sources.iter().map(|source| source.text.len()).sum::<usize>() > MOST_BYTES {
            return fault(span, format!("the grammar's files together are over the limit of {} MiB", MOST_BYTES >> 20));
        }
        Ok(Some((self.add_source(path, &text), text)))
    }

    pub fn note(&mut self, note: Diagnostic, span: Span) {
        self.notes.push(note.at(&self.grammar.sources, span));
    }

    pub fn push(&mut self, expr: Expr, span: Span) -> ExprId {
        self.grammar.nodes.push(Node { expr, span });
        ExprId(self.grammar.nodes.len() as u32 - 1)
    }

    pub fn span(&self, id: ExprId) -> Span {
        self.grammar.nodes[id.index()].span
    }

    fn key(&self, name: &str) -> String {
        if self.fold_names { name.to_ascii_lowercase() } else { name.to_owned() }
    }

    pub fn find(&self, name: &str) -> Option<RuleId> {
        self.ids.get(&self.key(name)).copied()
    }

    /// The rule with this name, which stays undefined until a definition comes.
    pub fn mention(&mut self, name: &str, span: Span) -> RuleId {
        self.find(name).unwrap_or_else(|| {
            let id = self.add_rule(name.to_owned(), span);
            self.ids.insert(self.key(name), id);
            id
        })
    }

    fn add_rule(&mut self, name: String, span: Span) -> RuleId {
        self.grammar.rules.push(Rule { name, body: ExprId(0), span, role: Role::Syntax, origin: Origin::Undefined });
        self.alternatives.push(Vec::new());
        self.based.push(false);
        RuleId(self.grammar.rules.len() as u32 - 1)
    }

    /// A rule that nothing can name.
    pub fn imply(&mut self, name: String, body: ExprId, role: Role) -> RuleId {
        let id = self.add_rule(name, self.span(body));
        let rule = &mut self.grammar.rules[id.index()];
        (rule.body, rule.role, rule.origin) = (body, role, Origin::Implied);
        id
    }

    /// Adds a definition, unless an earlier file overrides it. Files come in order of precedence, but any
    /// definition replaces an imported one that is only prose.
    pub fn define(&mut self, definition: Definition, role: Role, origin: Origin) -> Result<Option<RuleId>> {
        let Definition { name, span, body, extends } = definition;
        let id = self.mention(&name, span);
        let earlier = self.grammar.rule(id);
        let is_prose =
            matches!(&self.alternatives[id.index()][..], [only] if *self.grammar.expr(only.expr) == Expr::Prose);
        let same_file = earlier.span.source == span.source;
        let replaces = is_prose && !same_file && !matches!(body[..], [(Token::Leaf(Expr::Prose), _)]);
        if earlier.origin == Origin::Undefined || replaces {
            self.grammar.rules[id.index()] = Rule { name, body: ExprId(0), span, role, origin };
            self.alternatives[id.index()].clear();
            self.based[id.index()] = false;
            self.written.extend((origin == Origin::Written).then_some(id));
        } else if !same_file && self.based[id.index()] {
            return Ok(None);
        } else if !extends && self.based[id.index()] {
            let line = self.grammar.place(earlier.span).line;
            let note = Diagnostic::new(Severity::Error, format!("duplicate rule `{name}`: line {line} defines it too"));
            self.note(note.help("both count as alternatives; join them into one rule, or rename one"), span);
        }
        self.based[id.index()] |= !extends;
        let alternatives = self.assemble(body, span)?;
        self.alternatives[id.index()].extend(alternatives);
        Ok(Some(id))
    }

    /// Gives every rule its body, once all definitions are in.
    pub fn close_rules(&mut self) {
        for (index, alternatives) in std::mem::take(&mut self.alternatives).into_iter().enumerate() {
            let Rule { origin, span, .. } = self.grammar.rules[index];
            if origin == Origin::Undefined {
                self.grammar.rules[index].body = self.push(Expr::Nothing, span);
            } else if !alternatives.is_empty() {
                self.grammar.rules[index].body = self.choice(alternatives);
            }
        }
    }
}
