//! Turns a recorded path into one that solves its decisions.

use probity_model::op::Binary;
use probity_model::{Case, Keep, Path, PathSolver, Run, Solved, Verdict};
use probity_solver::{Answer, Chain, Expr, Solver, Variable};
use rustc_hash::FxHashSet;

use crate::inputs::{Inputs, Meaning, Notation};
use crate::record::{Aim, Goal, Origin, Record};
use crate::tables::lookup_in;

/// A decision with many outcomes tries no more of them once it has cost this much fuel.
const BUDGET: u64 = 50_000_000;

/// The conditions just before a jump, its range check among them, are kept whatever was asked.
const JUMP_GUARDS: usize = 2;

/// A jump table is taken to have ended after this many entries in a row that cannot be reached.
const MOST_MISSES: usize = 6;

pub(crate) fn into_path(record: Record, run: Run, chain: Chain, cheap_chain: Chain) -> Path {
    let Record { arena, inputs, calls, conditions, origins, decisions, goals, .. } = record;
    let first_pin = origins.iter().position(|origin| origin.is_pin).unwrap_or(usize::MAX);
    let solver = Solver::new(arena, conditions, chain);
    let constraints = Constraints { solver, cheap_chain, inputs, origins, ended: calls.ended, first_pin, cost: 0 };
    Path { decisions, frames: calls.frames, run, solver: Box::new(Goals { goals, constraints }) }
}

struct Goals {
    goals: Vec<Goal>,
    constraints: Constraints,
}

struct Constraints {
    solver: Solver,
    /// For goals that are asked again without pins.
    cheap_chain: Chain,
    inputs: Inputs,
    origins: Vec<Origin>,
    ended: Vec<u32>,
    first_pin: usize,
    cost: u64,
}

/// Which conditions a solution must keep.
#[derive(Clone, Copy)]
struct Policy {
    decision: usize,
    keep: Keep,
    /// Conditions from this position on are kept in any case.
    always_from: usize,
    pins: bool,
}

impl Policy {
    fn keeps(self, position: usize, origins: &[Origin], ended: &[u32]) -> bool {
        let origin = origins[position];
        let kept = match self.keep {
            Keep::Prefix => true,
            Keep::Controlling => ended[origin.activation as usize] as usize > self.decision,
            Keep::Nothing => false,
        };
        position >= self.always_from || kept && (self.pins || !origin.is_pin)
    }
}

impl PathSolver for Goals {
    fn solve(&mut self, decision: usize, keep: Keep) -> Solved {
        // A case that is traced again may give fewer decisions, once more of the library is known.
        let Some(goal) = self.goals.get(decision) else { return Solved { verdict: Verdict::GaveUp, cost: 0 } };
        let path = &mut self.constraints;
        let policy = Policy { decision, keep, always_from: usize::MAX, pins: true };
        let found = |cases: Vec<Case>| cases.into_iter().map(Ok).collect();
        let attempts: Vec<Result<Case, Verdict>> = match goal {
            Goal::Invert(aim) => {
                let condition = path.solver.arena().not(aim.condition);
                vec![path.meet(Aim { condition, ..*aim }, policy)]
            }
            Goal::Each(aims) => aims.iter().map(|&aim| path.meet(aim, policy)).collect(),
            Goal::OtherTargets(aim) => path.other_targets(*aim, policy),
            Goal::Grow(wanted) => found(path.inputs.grown(*wanted)),
            Goal::AddArgument => {
                let Case { input, args } = &path.inputs.case;
                let add = |text: &[u8]| Case { input: input.clone(), args: [&args[..], &[text.to_vec()]].concat() };
                found(vec![add(b"1"), add(b"-a")])
            }
            Goal::Rewrite(edits) => {
                found(edits.iter().map(|edit| path.inputs.with_edits(vec![edit.clone()])).collect())
            }
        };
        let gave_up = attempts.contains(&Err(Verdict::GaveUp));
        let mut cases: Vec<Case> = attempts.into_iter().flatten().filter(|case| *case != path.inputs.case).collect();
        cases.dedup();
        let copying: usize = cases.iter().map(|case| 300 + case.size() / 4).sum();
        let cost = std::mem::take(&mut path.cost) + path.solver.take_cost() + 300 + copying as u64;
        let verdict = match (cases.is_empty(), gave_up) {
            (false, _) => Verdict::Found(cases),
            (true, true) => Verdict::GaveUp,
            (true, false) => Verdict::Infeasible,
        };
        Solved { verdict, cost }
    }

    fn memory(&self) -> usize {
        let path = &self.constraints;
        let own = self.goals.len() * (size_of::<Goal>() + 48) + path.origins.len() * 2 * size_of::<Origin>();
        own + path.solver.memory() + path.inputs.memory()
    }
}

impl Constraints {
    fn ask(&mut self, aim: Aim, policy: Policy) -> Answer {
        let keeps = |position| policy.keeps(position, &self.origins, &self.ended);
        let answer = match policy.pins {
            true => self.solver.solve(aim.condition, aim.before as usize, &keeps),
            false => self.solver.solve_with(&self.cheap_chain, aim.condition, aim.before as usize, &keeps),
        };
        self.cost += self.solver.take_cost();
        answer
    }

    fn meet(&mut self, aim: Aim, mut policy: Policy) -> Result<Case, Verdict> {
        if self.cost > BUDGET {
            return Err(Verdict::GaveUp);
        }
        let mut answer = self.ask(aim, policy);
        // Pins are the tracer's own doing, so a goal that they forbid is tried without them. The expressions may
        // then no longer describe the program, which makes the result a guess and not worth the SAT solver's time.
        if answer == Answer::Infeasible && policy.keep != Keep::Nothing && self.first_pin < aim.before as usize {
            policy.pins = false;
            if let found @ Answer::Found(_) = self.ask(aim, policy) {
                answer = found;
            }
        }
        match answer {
            Answer::Found(changes) => {
                let changes = self.with_small_numbers(aim, policy, &changes).unwrap_or(changes);
                Ok(self.inputs.with_values(&changes))
            }
            Answer::Infeasible => Err(Verdict::Infeasible),
            Answer::GaveUp => Err(Verdict::GaveUp),
        }
    }

    /// A solution whose numbers fit an `int`, if these do not: `-1` rather than `4294967295`.
    fn with_small_numbers(
        &mut self,
        aim: Aim,
        policy: Policy,
        changes: &[(Variable, u64)],
    ) -> Option<Vec<(Variable, u64)>> {
        let mut condition = aim.condition;
        for &(variable, value) in changes {
            if matches!(self.inputs.meaning(variable), Meaning::Number(_, Notation::Integer { signed: true, .. }))
                && i32::try_from(value as i64).is_err()
            {
                let arena = self.solver.arena();
                let same = arena.with_constant(Binary::Equal, arena.variable_expr(variable), value as i32 as u64);
                condition = arena.binary(Binary::And, condition, same);
            }
        }
        match (condition != aim.condition).then(|| self.ask(Aim { condition, ..aim }, policy))? {
            Answer::Found(changes) => Some(changes),
            _ => None,
        }
    }

    fn other_targets(&mut self, aim: Aim, policy: Policy) -> Vec<Result<Case, Verdict>> {
        let (target, before) = (aim.condition, aim.before as usize);
        let policy = Policy { always_from: before.saturating_sub(JUMP_GUARDS), ..policy };
        let meet_value = |path: &mut Self, expr: Expr, value: u64| {
            let condition = path.solver.arena().with_constant(Binary::Equal, expr, value);
            path.meet(Aim { condition, ..aim }, policy)
        };
        let now = self.solver.arena().value(target);

        let keeps = |position| Policy { pins: false, ..policy }.keeps(position, &self.origins, &self.ended);
        if let Some(choices) = self.solver.values_by_byte(target, before, &keeps) {
            let others = choices.into_iter().filter(|&(value, ..)| value != now);
            let meet = |(value, variable, byte): (u64, Variable, u8)| {
                let variable = self.solver.arena().variable_expr(variable);
                meet_value(self, variable, byte.into()).or_else(|_| meet_value(self, target, value))
            };
            return others.map(meet).collect();
        }

        let arena = self.solver.arena();
        let Some((lookup, table, index)) = lookup_in(arena, target) else {
            let same = arena.with_constant(Binary::Equal, target, now);
            let condition = arena.not(same);
            return vec![self.meet(Aim { condition, ..aim }, policy)];
        };
        let (entries, entry_now) = (arena.entries(table).to_vec(), arena.value(lookup));
        let (mut attempts, mut reached, mut misses) = (Vec::new(), FxHashSet::from_iter([entry_now]), 0);
        for (at, entry) in entries.into_iter().enumerate() {
            if misses < MOST_MISSES && !reached.contains(&entry) {
                let attempt = meet_value(self, index, at as u64);
                misses = if attempt.is_ok() { 0 } else { misses + 1 };
                reached.extend(attempt.is_ok().then_some(entry));
                attempts.push(attempt);
            }
        }
        attempts
    }
}
