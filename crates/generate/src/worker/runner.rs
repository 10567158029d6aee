//! Joins the search to the engine. Every run goes through here, so each is posted on the board first.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::rc::Rc;

use probity_binary::Backtrace;
use probity_concolic::Tracer;
use probity_coverage::Panic;
use probity_engine::{Machine, Watch};
use probity_model::{
    Bound, Case, Compare, Crash, DefectKind, GuestAddress, Keep, Outcome, Path, PathSolver, Probe, Run,
};
use probity_model::{Solved, Target, TextCompare, Verdict};
use probity_search::{Block, Dictionary, Executor, RUN_OVERHEAD};
use probity_suite::End;
use probity_tools::{Finding, Startup};

use super::code::Code;
use super::heap::HeapRuns;
use super::source_probes::SourceProbes;
use super::verdicts::Verdicts;
use crate::board::Board;
use crate::protocol::Activity;

/// Stands for a run that is not made. It is neither a test nor a defect.
const SKIPPED: Run = Run { outcome: Outcome::Passed(Bound::Memory), cost: 0 };
/// The run that shows which files the program asks for by itself may take one part in this many of the timeout.
const UNPROMPTED_SHARE: u64 = 4;
/// So many frames reach from a panic in the standard library to the program's code, as a rule.
const CALLERS_OF_PANIC: usize = 6;
/// The search gives a run that it cuts off with less fuel than this another try by itself.
const SLOW_PANIC: u64 = 6_000_000;

pub struct Runner<'a> {
    pub machine: Machine,
    pub code: Code,
    pub heap: HeapRuns,
    pub symbolizer: probity_binary::Symbolizer,
    /// The fuel that stands for the timeout.
    pub fuel: u64,
    /// The fuel of all plain runs so far.
    pub spent: Rc<Cell<u64>>,
    /// Counters that [`Executor::counters`] shows as zero.
    pub hidden: Vec<u32>,
    pub source_probes: SourceProbes,
    pub tracer: Tracer,
    pub verdicts: Verdicts,
    pub masks: probity_suite::Masks,
    /// The panic that ended the last run, and how that ends natively.
    pub panic: Option<(Panic, End)>,
    target: &'a Target,
    knows_own_paths: bool,
    visible: Vec<u16>,
    board: &'a Board,
    poison: Vec<(Activity, Case)>,
}

impl<'a> Runner<'a> {
    pub fn new(
        machine: Machine,
        startup: Startup,
        board: &'a Board,
        target: &'a Target,
        poison: Vec<(Activity, Case)>,
    ) -> Self {
        Self {
            machine,
            code: Code::default(),
            symbolizer: Default::default(),
            fuel: target.limits.fuel(),
            tracer: Tracer::new(target).with_startup_blocks(startup.blocks()),
            heap: HeapRuns::new(startup),
            spent: Rc::default(),
            hidden: Vec::new(),
            source_probes: SourceProbes::default(),
            verdicts: Verdicts::default(),
            // The supervisor has said what is wrong with them.
            masks: probity_suite::Masks::new(&target.masks).unwrap_or_default(),
            panic: None,
            target,
            knows_own_paths: false,
            visible: Vec::new(),
            board,
            poison,
        }
    }

    pub fn run_watching(&mut self, case: &Case, watch: Watch, fuel: u64) -> Run {
        if self.is_poison(Activity::Run, case) {
            return SKIPPED;
        }
        self.board.post(Activity::Run, case);
        let run = self.machine.run(case, watch, fuel);
        if run.outcome == Outcome::Passed(Bound::Fence) && self.learn_own_paths() {
            return self.run_watching(case, watch, fuel);
        }
        let run = self.notice_panic(case, run);
        let run =
            if watch == Watch::Edges && self.may_hide_panic(run) { self.uncover_panic(case, run, fuel) } else { run };
        self.spent.set(self.spent.get() + run.cost + RUN_OVERHEAD);
        if watch == Watch::Edges && matches!(run.outcome, Outcome::Exit(_)) {
            self.source_probes.count(&mut self.machine);
        }
        run
    }

    /// Runs a case under the heap check. If that ends the worker, the case may still be run plainly, as after a trace.
    pub fn run_checked(&mut self, case: &Case, fuel: u64) -> Option<(Outcome, Vec<Finding>)> {
        if self.is_poison(Activity::Trace, case) {
            return None;
        }
        let check = self.heap.check.as_mut().ok()?;
        self.board.post(Activity::Trace, case);
        let run = self.machine.run_with(case, check, fuel);
        // What the seal refuses a hook, as when that starts a process, cannot have caused the panic.
        let is_own_doing = self.machine.was_faithful() || check.was_first_refused_in_hook();
        let mut findings = check.finish_run();
        let unwound = findings.extract_if(.., |finding| finding.panic.is_some()).last().filter(|_| is_own_doing);
        let mut run = self.notice_panic(case, run);
        if let (Outcome::Exit(status), Some(Finding { panic: Some(panic), stack, .. })) = (run.outcome, unwound) {
            let frames = self.symbolizer.frames(&Backtrace { addresses: stack }, self.machine.modules());
            run = self.crash_of(panic.placed_by(frames), End::Exit(status), run);
        }
        self.spent.set(self.spent.get() + self.heap.cost(run.cost));
        Some((run.outcome, findings))
    }

    /// Runs a case under a tool other than the heap check.
    pub fn run_with(&mut self, case: &Case, tool: &mut dyn probity_engine::tool::Tool, fuel: u64) -> Run {
        if self.is_poison(Activity::Trace, case) {
            return SKIPPED;
        }
        self.board.post(Activity::Trace, case);
        let run = self.machine.run_with(case, tool, fuel);
        self.spent.update(|spent| spent + run.cost + RUN_OVERHEAD);
        self.notice_panic(case, run)
    }

    /// Shows the seal which files the program asks for with an empty case. False if that has been done before.
    pub fn learn_own_paths(&mut self) -> bool {
        let is_new = !std::mem::replace(&mut self.knows_own_paths, true);
        if is_new {
            self.run_watching(&Case::default(), Watch::Blocks, self.fuel / UNPROMPTED_SHARE);
        }
        is_new
    }

    /// Makes a crash of a run that reported a panic.
    fn notice_panic(&mut self, case: &Case, run: Run) -> Run {
        self.panic = None;
        let (status, end) = match run.outcome {
            // A program often panics at what the seal refuses it. Then only a native run can tell.
            Outcome::Exit(status @ 1..) if self.machine.was_faithful() => (Some(status), End::Panic(status)),
            // The message may quote a file that the case has led to.
            Outcome::Crash(Crash { kind: DefectKind::Abort, signal, .. }) if !self.machine.has_strayed() => {
                (None, End::Signal(signal))
            }
            _ => return run,
        };
        let Some(panic) = Panic::of_case(status, self.machine.stderr(), self.target, case) else { return run };
        if status.is_none() && Panic::is_ruled_out_by(&self.function_names()) {
            return run;
        }
        self.crash_of(panic, end, run)
    }

    /// Whether a plain run has the status of a panic, in a program that has ever begun to unwind.
    fn may_hide_panic(&mut self, run: Run) -> bool {
        let (Outcome::Exit(status), Ok(check)) = (run.outcome, &mut self.heap.check) else { return false };
        let has_run = |unwinder| self.machine.may_have_entered(Watch::Edges, unwinder);
        Panic::unreported(status).is_some() && check.unwinders(self.machine.modules()).any(has_run)
    }

    /// Repeats such a run under the heap check, which sees a panic that wrote no report.
    #[cold]
    fn uncover_panic(&mut self, case: &Case, run: Run, fuel: u64) -> Run {
        match self.run_checked(case, self.fuel) {
            Some((outcome, findings)) if self.panic.is_some() => {
                if findings.iter().any(|finding| finding.kind != DefectKind::Leak) {
                    self.heap.want(case);
                }
                Run { outcome, ..run }
            }
            // The caller reads what the plain run leaves behind.
            _ => {
                self.board.post(Activity::Run, case);
                self.spent.update(|spent| spent + run.cost + RUN_OVERHEAD);
                self.machine.run(case, Watch::Edges, fuel)
            }
        }
    }

    /// The search tells crashes apart by address, so the site stands for one.
    fn crash_of(&mut self, panic: Panic, end: End, run: Run) -> Run {
        let crash = Crash { kind: panic.kind(), signal: libc::SIGABRT, at: GuestAddress(panic.site()) };
        self.panic = Some((panic, end));
        Run { outcome: Outcome::Crash(crash), ..run }
    }

    /// The stack at which the last run ended.
    pub fn unwind(&mut self) -> Vec<GuestAddress> {
        let machine = &self.machine;
        self.symbolizer.unwind(machine.cpu(), machine.modules(), |at, into| machine.read(at, into).is_ok()).addresses
    }

    /// If the last run ended in the midst of a panic of Rust, the innermost callers of that. It takes symbols.
    pub fn callers_of_panic(&mut self) -> Option<Vec<GuestAddress>> {
        let stack = self.unwind();
        let mut name = |at| self.symbolizer.function_name(at, self.machine.modules());
        let raise = stack.iter().rposition(|&at| name(at).is_some_and(|name| Panic::is_raised_by(&name)))?;
        Some(stack[raise + 1..].iter().copied().take(CALLERS_OF_PANIC).collect())
    }

    fn function_names(&mut self) -> Vec<String> {
        self.unwind().into_iter().filter_map(|at| self.symbolizer.function_name(at, self.machine.modules())).collect()
    }

    /// Goes on with a run that used up its fuel. The counters then show only what follows.
    pub fn run_on(&mut self, watch: Watch, fuel: u64) -> Run {
        let run = self.machine.run_on(watch, fuel);
        self.spent.set(self.spent.get() + run.cost);
        run
    }

    /// The indices of the counters that the last run with this watch raised.
    pub fn hits(&self, watch: Watch) -> impl Iterator<Item = u32> {
        (0..).zip(self.machine.counters(watch)).filter(|&(_, &count)| count != 0).map(|(index, _)| index)
    }

    /// Says when `effort` more fuel has been used, or the supervisor is in a hurry.
    pub fn stop_after(&self, effort: u64) -> impl FnMut() -> bool + use<'a> {
        let (spent, board) = (self.spent.clone(), self.board);
        // Counted from the first question, so that the runs that must be made do not use up the effort.
        let mut limit = None;
        move || spent.get() >= *limit.get_or_insert(spent.get() + effort) || board.header().hurry.get() != 0
    }

    pub fn notes(&self) -> Vec<String> {
        let names: Vec<_> = self.tracer.unmodelled().into_iter().map(|(mnemonic, _)| mnemonic).collect();
        let unmodelled = format!("the solver cannot see through these instructions: {}", names.join(", "));
        self.machine
            .notes()
            .into_iter()
            .chain(self.heap.check.as_ref().err().cloned())
            .chain((!names.is_empty()).then_some(unmodelled))
            .collect()
    }

    /// A case that cannot be run cannot be traced either.
    fn is_poison(&self, activity: Activity, case: &Case) -> bool {
        self.poison.iter().any(|(deadly, poison)| (*deadly == activity || *deadly == Activity::Run) && poison == case)
    }
}

impl Executor for Runner<'_> {
    fn run(&mut self, case: &Case, fuel: u64) -> Run {
        let mut run = self.run_watching(case, Watch::Edges, fuel);
        if let Outcome::Exit(_) = run.outcome {
            self.heap.sample(case, run.cost, self.spent.get());
        } else if run.outcome == Outcome::Hang
            && run.cost >= SLOW_PANIC
            && let Some(callers) = self.callers_of_panic()
        {
            // The search knows a hang by its loop, and all panics share the loops of their hook.
            let at = GuestAddress(rustc_hash::FxBuildHasher.hash_one(callers));
            run.outcome = Outcome::Crash(Crash { kind: DefectKind::Hang, signal: libc::SIGABRT, at });
        }
        if !self.hidden.is_empty() {
            self.machine.counters(Watch::Edges).clone_into(&mut self.visible);
            self.hidden.iter().for_each(|&index| self.visible[index as usize] = 0);
        }
        run
    }

    fn counters(&self) -> &[u16] {
        if self.hidden.is_empty() { self.machine.counters(Watch::Edges) } else { &self.visible }
    }

    fn probes(&self) -> &[Probe] {
        self.machine.probes(Watch::Edges)
    }

    fn log_compares(&mut self, case: &Case, fuel: u64) -> Run {
        self.run_watching(case, Watch::Compares, fuel)
    }

    fn compares(&self) -> &[Compare] {
        self.machine.compares()
    }

    fn text_compares(&self) -> &[TextCompare] {
        self.machine.text_compares()
    }

    fn trace(&mut self, case: &Case, fuel: u64) -> Path {
        if self.is_poison(Activity::Trace, case) {
            let run = self.run_watching(case, Watch::Edges, fuel);
            return Path { decisions: Vec::new(), frames: Vec::new(), run, solver: Box::new(NoDecisions) };
        }
        self.board.post(Activity::Trace, case);
        let path = self.tracer.trace(&mut self.machine, case, fuel);
        self.verdicts.listen(path, self.heap.waiting.clone())
    }

    fn block(&mut self, at: GuestAddress) -> Option<Block> {
        self.code.block(self.machine.modules(), at)
    }

    fn dictionary(&mut self) -> Dictionary {
        if !self.knows_code() {
            return Dictionary { words: self.code.words.clone(), ..Dictionary::default() };
        }
        self.code.dictionary(self.machine.modules())
    }

    fn knows_code(&self) -> bool {
        crate::estimate::can_afford_graph(self.machine.modules(), self.spent.get())
    }
}

/// The solver of a path that was not traced.
struct NoDecisions;

impl PathSolver for NoDecisions {
    fn solve(&mut self, _: usize, _: Keep) -> Solved {
        Solved { verdict: Verdict::GaveUp, cost: 0 }
    }

    fn memory(&self) -> usize {
        0
    }
}
