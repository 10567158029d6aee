//! The general way to generate: one expression at a time, able to follow a plan, build a tree, aim at a size, and
//! take decisions back when a token cannot be spelled or a subtraction excludes the text.

use std::io::Write;

use fastrand::Rng;
use rustc_hash::FxHashMap;

use super::PIECE;
use super::machine::{Budget, Machine};
use super::plan::{Plan, Turn};
use super::rewind::Checkpoint;
use super::setbacks::Setbacks;
use super::speller::{Speller, Spelling};
use super::tables::{FUSED, OTHER_CASE};
use crate::fields::{self, Ledger};
use crate::language::draw::{draw_char, usual_chars};
use crate::model::{Expr, ExprId, other_case};
use crate::{Error, Language, Parser, Size, Tree};

/// The setbacks that a short sentence may have in all.
const SPARE_SETBACKS: u64 = 4000;
/// How many times the machine tries an expression whose fields do not fit.
const FIELD_TRIES: usize = 100;
/// The levels of nesting that one entry of the machine may hide.
const HIDDEN_LEVELS: u32 = 16;

/// How to make the decisions within an expression.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Aim {
    Shortest,
    /// By the odds, until so many steps have been taken in all.
    Natural(u64),
    /// As this part of the plan has it, and otherwise the shortest way.
    Planned(usize),
    /// So that the text reaches this length.
    Until(u64),
}

#[derive(Clone, Copy)]
pub(super) enum Task {
    Derive(ExprId, Aim),
    /// A repetition with so many items done, of so many wanted.
    Repeat {
        node: ExprId,
        done: u32,
        wanted: u32,
        aim: Aim,
    },
    /// Adds the left-recursive endings of a choice until the text has this length.
    Endings(ExprId, u64),
    /// Checks a subtraction whose text began at this length, and had so much room to grow.
    Exclude(ExprId, u64, u64),
    CloseStep(usize),
    CloseRecord,
    /// Ends a level of nesting.
    Leave,
}

/// The state that is not in the text, the tree or the stack.
#[derive(Clone, Copy)]
pub(super) struct Registers {
    spelling: Spelling,
    pub depth: u32,
    pub subtractions: u32,
}

/// What to generate.
#[derive(Clone, Copy)]
pub(crate) struct Job<'p> {
    pub root: ExprId,
    pub aim: Aim,
    pub plan: Option<&'p Plan>,
    pub builds_tree: bool,
    /// Whether the text is to go elsewhere, so that tokens and fields need not suit their surroundings.
    pub loose: bool,
    pub size: Option<Size>,
}

impl Job<'_> {
    pub fn new(root: ExprId, aim: Aim) -> Self {
        Self { root, aim, plan: None, builds_tree: true, loose: false, size: None }
    }
}

pub(crate) struct Walker<'a> {
    pub language: &'a Language,
    pub rng: Rng,
    /// The text that is not yet written out.
    pub text: Vec<u8>,
    pub tree: Tree,
    pub speller: Option<Speller<'a>>,
    pub(super) machine: Machine<'a>,
    pub(super) ledger: Ledger<'a>,
    pub(super) stack: Vec<Task>,
    pub(super) registers: Registers,
    pub(super) steps: u64,
    /// The text's length when it last grew, and the step.
    pub(super) last_growth: (u64, u64),
    pub(super) written: u64,
    /// For checking subtractions.
    parser: Option<Parser<'a>>,
    /// Each task popped since the first checkpoint, with its place on the stack.
    pub(super) popped: Vec<(usize, Task)>,
    pub(super) checkpoints: Vec<Checkpoint>,
    /// Whether the next decision has failed before, and so must be made at random.
    pub(super) rattled: bool,
    /// The most room for each subtraction that has excluded a longer text.
    pub(super) rooms: FxHashMap<ExprId, u64>,
}

impl<'a> Walker<'a> {
    const START: Registers = Registers { spelling: Spelling::INITIAL, depth: 0, subtractions: 0 };

    pub fn new(language: &'a Language, seed: u64) -> Self {
        Self {
            language,
            rng: Rng::with_seed(seed),
            text: Vec::new(),
            tree: Tree::default(),
            speller: Speller::new(language),
            machine: Machine::new(language),
            ledger: Ledger::new(language),
            stack: Vec::new(),
            registers: Self::START,
            steps: 0,
            last_growth: (0, 0),
            written: 0,
            parser: None,
            popped: Vec::new(),
            checkpoints: Vec::new(),
            rattled: false,
            rooms: FxHashMap::default(),
        }
    }

    /// The aim of a whole sentence by the odds.
    pub fn natural(&self, id: ExprId) -> Aim {
        Aim::Natural(Budget::usual(self.language, id).fuel as u64)
    }

    /// The length of the text, with what has been written out.
    pub fn length(&self) -> u64 {
        self.written + self.text.len() as u64
    }

    /// Whether any of the latest sentence has been written out.
    pub fn has_written(&self) -> bool {
        self.written > 0
    }

    /// Attempts a job until it is done, and fails as the last attempt did.
    pub fn insist(&mut self, job: Job) -> Result<(), Error> {
        (1..super::ATTEMPTS).fold(self.run(job, None), |outcome, _| outcome.or_else(|_| self.run(job, None)))
    }

    /// A tree for a job, in a few attempts.
    pub fn tree(&mut self, job: Job, attempts: usize) -> Option<Tree> {
        (0..attempts).any(|_| self.run(job, None).is_ok()).then(|| self.tree.clone())
    }

    /// A plan's tree, with its text left in `text`.
    pub fn follow(&mut self, plan: &Plan, attempts: usize) -> Option<Tree> {
        self.tree(Job { plan: Some(plan), ..Job::new(plan.parts[0].node, Aim::Planned(0)) }, attempts)
    }

    /// Makes one attempt at a job. With `out`, all but the end of a long text goes there.
    pub fn run(&mut self, job: Job, mut out: Option<&mut (dyn Write + '_)>) -> Result<(), Error> {
        if !self.language.shortest.has(job.root) {
            return Err(Error::Stuck(format!(
                "every sentence of `{}` needs a token that no text yields",
                self.language.describe(job.root)
            )));
        }
        self.reset(job);
        let fallible = !self.language.plain[job.root.index()];
        let mut setbacks = Setbacks::default();
        let (mut culprit, mut spare) = (job.root, SPARE_SETBACKS + 16 * self.language.shortest.length(job.root));
        loop {
            let done = match self.stack.pop() {
                Some(task) => {
                    if fallible {
                        self.remember(task);
                    }
                    self.steps += 1;
                    self.perform(task, &job).map_err(|failed| culprit = failed).is_ok()
                }
                None if self.can_end(&job) => return Ok(()),
                None => false,
            };
            if let Some(field) = self.ledger.fault.filter(|_| !job.loose) {
                return Err(self.stuck(field));
            }
            if !done {
                // Each way out of a dead end may add parts with dead ends of their own, for ever.
                spare -= u64::from(!job.size.is_some_and(|size| self.has_room(size.bytes)));
                let back = setbacks.add(self.popped.len()).filter(|_| spare > 0);
                if !back.is_some_and(|back| self.go_back(back)) {
                    return Err(self.stuck(culprit));
                }
            } else if self.text.len() >= PIECE
                && let Some(out) = out.as_mut()
                && self.write_out(*out)?
            {
                setbacks = Setbacks::default();
            }
        }
    }

    pub(super) fn stuck(&self, id: ExprId) -> Error {
        let (what, rule) = (self.language.describe(id), self.language.describe_owner(id));
        Error::Stuck(match self.language.expr(id) {
            Expr::Field(_) => format!("the value of {what} in `{rule}` never fits, or depends on itself"),
            Expr::Except { .. } => format!("{what} in `{rule}` excludes all that was tried"),
            _ => format!("the lexer never reads {what} where `{rule}` needs it"),
        })
    }

    fn reset(&mut self, job: Job) {
        self.text.clear();
        self.tree.steps.clear();
        self.ledger.clear();
        self.popped.clear();
        self.checkpoints.clear();
        self.rooms.clear();
        self.stack.clear();
        self.stack.push(Task::Derive(job.root, job.aim));
        (self.registers, self.steps, self.written, self.last_growth, self.rattled) = (Self::START, 0, 0, (0, 0), false);
    }

    fn can_end(&mut self, job: &Job) -> bool {
        job.loose || self.speller.as_mut().is_none_or(|speller| speller.can_end(&self.registers.spelling))
    }

    /// Does one task, or fails with the expression at fault.
    fn perform(&mut self, task: Task, job: &Job) -> Result<(), ExprId> {
        match task {
            Task::Derive(id, aim) => return self.derive(id, aim, job),
            Task::Repeat { node, done, wanted, aim } => self.repeat(node, done, wanted, aim, job),
            Task::Endings(choice, end) => self.add_ending(choice, end),
            Task::CloseStep(at) => self.tree.close(at),
            Task::Leave => self.registers.depth -= 1,
            Task::CloseRecord => {
                // Settling moves text that earlier checkpoints point into.
                self.ledger.close(&mut self.text);
                self.checkpoints.clear();
            }
            Task::Exclude(id, start, room) => {
                self.registers.subtractions -= 1;
                let parser = self.parser.get_or_insert_with(|| Parser::new(self.language));
                let text = &self.text[(start - self.written) as usize..];
                if matches!(*self.language.expr(id), Expr::Except { excluded, .. } if parser.derives(excluded, text) != Some(false))
                {
                    return self.halve(id, start, room).ok_or(id);
                }
            }
        }
        Ok(())
    }

    fn derive(&mut self, id: ExprId, aim: Aim, job: &Job) -> Result<(), ExprId> {
        let (language, rattled) = (self.language, std::mem::take(&mut self.rattled));
        let mut aim = self.revise(id, aim, job);
        if !job.builds_tree && language.plain[id.index()] && self.delegate(id, aim, rattled, job) {
            return Ok(());
        }
        let part = job.plan.and_then(|plan| if let Aim::Planned(part) = aim { Some((plan, part)) } else { None });
        let aim_of =
            |child, aim| part.map_or(aim, |(plan, part)| plan.child(part, child).map_or(Aim::Shortest, Aim::Planned));
        let by_odds = rattled || matches!(aim, Aim::Natural(_));
        if matches!(
            language.expr(id),
            Expr::Text { .. } | Expr::Class(_) | Expr::Tokens(_) | Expr::Field(_) | Expr::End
        ) {
            return self.terminal(id, by_odds, job);
        }
        if job.builds_tree {
            self.stack.push(Task::CloseStep(self.tree.open(id, 0)));
        }
        match *language.expr(id) {
            Expr::Rule(rule) => {
                if language.scopes.is_recorded(rule) {
                    self.ledger.open(rule, self.text.len());
                    self.stack.push(Task::CloseRecord);
                }
                if let Some(size) = job.size.filter(|_| language.pivots[rule.index()]) {
                    aim = self.nest(aim, size);
                }
                let body = language.grammar.rule(rule).body;
                self.stack.push(Task::Derive(body, aim_of(body, aim)));
            }
            Expr::Sequence(ref items) => match aim {
                Aim::Until(end) => self.grow_sequence(id, items, end),
                _ => self.stack.extend(items.iter().rev().map(|&item| Task::Derive(item, aim_of(item, aim)))),
            },
            Expr::Choice(_) => {
                let planned = part
                    .and_then(|(plan, part)| plan.parts[part].children.first().map(|&child| plan.parts[child].node));
                let (way, aim) = match (planned, aim) {
                    (Some(way), _) => (way, aim),
                    _ if rattled => (self.rng.choice(Vec::from_iter(language.ways_on(id))).ok_or(id)?, aim),
                    (_, Aim::Until(end)) => self.grow_choice(id, end),
                    _ if by_odds => (language.draw_way(id, &mut self.rng), aim),
                    _ => (language.shortest.ways[id.index()], aim),
                };
                self.stack.push(Task::Derive(way, aim_of(way, aim)));
            }
            Expr::Repeat { item, min, max, .. } => {
                let drawn = if by_odds { language.draw_count(id, &mut self.rng) } else { min };
                let wanted = match part.map(|(plan, part)| &plan.parts[part]) {
                    _ if !language.shortest.has(item) => 0,
                    Some(part) if part.count == Some(Turn::Fewest) => min,
                    Some(part) => drawn.max(part.children.len() as u32).max(min + u32::from(part.count.is_some())),
                    None if matches!(aim, Aim::Until(_)) => max.unwrap_or(u32::MAX),
                    None => drawn,
                };
                self.repeat(id, 0, wanted, aim, job);
            }
            Expr::Except { base, .. } => {
                self.registers.subtractions += 1;
                let (start, mut room) = (self.length(), 0);
                if let Aim::Until(end) = &mut aim {
                    room = end.saturating_sub(start).min(self.rooms.get(&id).copied().unwrap_or(u64::MAX));
                    *end = start + room;
                }
                self.stack.extend([Task::Exclude(id, start, room), Task::Derive(base, aim_of(base, aim))]);
            }
            _ => {}
        }
        Ok(())
    }

    fn repeat(&mut self, node: ExprId, done: u32, wanted: u32, aim: Aim, job: &Job) {
        let Expr::Repeat { item, min, max, .. } = *self.language.expr(node) else { return };
        let own = match (aim, job.plan) {
            _ if done == wanted => return,
            (Aim::Until(end), _) if done >= min && !self.has_room(end) => return,
            (Aim::Until(end), _) if done + 1 < wanted => self.share(item, end),
            (Aim::Planned(part), Some(plan)) => {
                plan.parts[part].children.get(done as usize).map_or(Aim::Shortest, |&child| Aim::Planned(child))
            }
            _ => aim,
        };
        if done + 1 < wanted {
            let done = if max.is_none() && wanted == u32::MAX { min.min(done + 1) } else { done + 1 };
            self.stack.push(Task::Repeat { node, done, wanted, aim });
        }
        self.stack.push(Task::Derive(item, own));
    }

    /// Has the machine generate an expression, if that can keep to the aim and the depth.
    fn delegate(&mut self, id: ExprId, aim: Aim, rattled: bool, job: &Job) -> bool {
        let mut budget = match aim {
            Aim::Shortest if !rattled => Budget::SHORTEST,
            Aim::Shortest | Aim::Natural(_) => Budget::usual(self.language, id),
            Aim::Planned(_) | Aim::Until(_) => return false,
        };
        if let Some(size) = job.size.filter(|_| budget.fuel > 0) {
            let levels = size.depth.saturating_sub(self.registers.depth + HIDDEN_LEVELS) as usize;
            if levels < HIDDEN_LEVELS as usize && self.language.growth.rank(id) > 0 {
                return false;
            }
            budget = Budget {
                fuel: budget.fuel.min((size.bytes.saturating_sub(self.length()) / 4 + 1) as i64),
                height: levels / FUSED,
            };
        }
        let mut text = std::mem::take(&mut self.text);
        self.run_machine(id, budget, &mut text);
        self.text = text;
        true
    }

    /// Appends a sentence from the machine. If its fields never fit, the ledger is left with the fault.
    #[inline]
    pub(super) fn run_machine(&mut self, id: ExprId, budget: Budget, text: &mut Vec<u8>) {
        if !self.language.scopes.involves(id) {
            return self.machine.run(id, budget, text, &mut self.ledger, &mut self.rng);
        }
        let (length, mark) = (text.len(), self.ledger.mark());
        for _ in 0..FIELD_TRIES {
            text.truncate(length);
            self.ledger.go_back(mark);
            self.machine.run(id, budget, text, &mut self.ledger, &mut self.rng);
            if self.ledger.fault.is_none() {
                return;
            }
        }
    }

    fn terminal(&mut self, id: ExprId, by_odds: bool, job: &Job) -> Result<(), ExprId> {
        let (language, rng, mut start, mut value) = (self.language, &mut self.rng, self.text.len(), 0);
        match language.expr(id) {
            Expr::Text { chars, any_case } => {
                let varies = *any_case && by_odds && rng.f32() < OTHER_CASE;
                chars.iter().for_each(|&c| language.encode(other_case(c, varies && rng.bool()), &mut self.text));
            }
            Expr::Class(set) => {
                let (usual, chance) = usual_chars(set);
                language
                    .encode(draw_char(if by_odds && rng.f32() > chance { set } else { &usual }, rng), &mut self.text);
            }
            Expr::Field(field) => {
                value = fields::draw(field, rng);
                self.ledger.put(id, value, None, &mut self.text);
            }
            Expr::Tokens(types) => {
                let (speller, first) = (self.speller.as_mut().ok_or(id)?, rng.usize(..types.len()));
                let mut kinds = types.iter().cycle().skip(first).take(types.len());
                let kind = *kinds.find(|&&kind| language.lexicon.can_spell(kind)).ok_or(id)?;
                if job.loose && speller.spell_alone(kind, !by_odds, rng) {
                    self.text.extend(&speller.word);
                } else if !speller.add(&mut self.registers.spelling, kind, !by_odds, &mut self.text, rng) {
                    return Err(id);
                }
                (start, value) = (self.text.len() - speller.word.len(), kind.0.into());
            }
            _ => self.registers.spelling.ended = true,
        }
        if job.builds_tree {
            self.tree.push_terminal(id, value, &self.text[start..]);
        }
        Ok(())
    }

    /// Appends the text of any tree, with its fields right and its tokens apart. The tree need not fit the grammar.
    pub fn render(&mut self, tree: &Tree, out: &mut Vec<u8>) {
        super::render::render(self.language, tree, self.speller.as_mut(), &mut self.ledger, out);
    }
}
