//! A worker: the process in which the program runs. It has one thread and one machine, and holds nothing that the
//! supervisor cannot give to its successor.

mod code;
mod comparing;
mod error_paths;
mod fallible;
mod faults;
mod footprints;
mod frontier;
mod heap;
mod origins;
mod runner;
mod selection;
mod sighting;
mod source_probes;
mod verdicts;

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use probity_engine::{Machine, StartError, Watch};
use probity_model::{Crash, DefectKind, GuestAddress, Outcome};
use probity_search::{Allowance, Finding, Progress, Search};
use rustc_hash::FxHashSet;
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::board::{Board, Counts};
use crate::protocol::{self, EarlyEnd, Order, Reply, Setup, Started};
pub use heap::sightings;
use runner::Runner;

/// Placing suspected hangs may take one part in this many of the search's work, beyond the first few.
const HANG_SHARE: u64 = 32;
const FREE_HANGS: u64 = 8;

/// Serves a supervisor, which passes its socket as standard input and the shared memory as standard output.
pub fn serve() -> io::Result<()> {
    // If the supervisor is gone already, the socket says so.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    leave_interrupts_to_supervisor();
    let board = Board::open(&File::from(io::stdout().as_fd().try_clone_to_owned()?))?;
    let mut socket = BufReader::new(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?));

    let Setup { target, modules, poison, words, checks_start } = protocol::receive(&mut socket)?;
    let target = match probity_suite::launch(&target) {
        Ok(target) => target,
        Err(error) => return send(&mut socket, &Reply::CannotLoad(error.to_string())),
    };
    probity_suite::forbid_changes()?;
    if checks_start {
        let mut check = match probity_tools::Startup::own_check() {
            Ok(check) => check,
            Err(error) => return send(&mut socket, &Reply::CannotLoad(error.to_string())),
        };
        // What was found holds however the start ends.
        drop(Machine::start_with(&target, probity_binary::scope(modules), Some(&mut check)));
        return send(&mut socket, &Reply::CheckedStart(check.finish_run()));
    }
    let mut startup = probity_tools::Startup::default();
    let machine = match Machine::start_with(&target, probity_binary::scope(modules), Some(&mut startup)) {
        Ok(machine) => machine,
        Err(StartError::Load(cause)) => return send(&mut socket, &Reply::CannotLoad(cause)),
        Err(StartError::EndedEarly { outcome, stderr, notes }) => {
            return send(&mut socket, &Reply::EndedEarly(EarlyEnd { outcome, stderr, notes }));
        }
    };
    let started = Started { modules: machine.modules().to_vec(), may_have_erred: startup.may_have_erred() };
    send(&mut socket, &Reply::Ready(started))?;
    let mut runner = Runner::new(machine, startup, &board, &target, poison);
    runner.code.words = words;
    Worker { socket, board: &board, runner, task: None, comparer: Default::default(), orders: 0 }.work()
}

/// Ctrl-C and `timeout` signal the whole process group.
#[allow(unsafe_code)]
fn leave_interrupts_to_supervisor() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: no handler is installed.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

fn send(socket: &mut BufReader<UnixStream>, reply: &Reply) -> io::Result<()> {
    socket.get_mut().write_all(&protocol::encode(reply)?)
}

struct Worker<'a> {
    socket: BufReader<UnixStream>,
    board: &'a Board,
    runner: Runner<'a>,
    task: Option<Task>,
    comparer: comparing::Comparer,
    /// How many have been read.
    orders: u64,
}

/// A search and its budget.
struct Task {
    search: Search,
    budget: Allowance,
    state: State,
    /// The fuel that went into placing suspected hangs.
    spent_on_hangs: u64,
    /// The callers of each panic that has outlasted the search's patience.
    slow_panics: FxHashSet<Vec<GuestAddress>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Working,
    /// Until the next order.
    Idle,
    Ended,
}

impl Worker<'_> {
    fn work(&mut self) -> io::Result<()> {
        loop {
            let has_mail = self.board.header().orders.get() > self.orders;
            match &mut self.task {
                Some(task) if task.state == State::Working && !has_mail => {
                    for reply in task.step(&mut self.runner, self.board, self.orders) {
                        send(&mut self.socket, &reply)?;
                    }
                }
                _ => {
                    let order = protocol::receive(&mut self.socket)?;
                    self.orders += 1;
                    if let Some(reply) = self.obey(order) {
                        send(&mut self.socket, &reply)?;
                    }
                }
            }
            self.board.header().beats.add(1);
        }
    }

    fn obey(&mut self, order: Order) -> Option<Reply> {
        if let Some(task) = self.task.as_mut().filter(|task| task.state == State::Idle) {
            task.state = State::Working;
        }
        match order {
            Order::Search { settings, grammars, runs, paths, cases } => {
                // The supervisor has loaded these files, and has said what is wrong with them.
                let mut search = Search::new(settings, grammars.load(&mut Vec::new()).unwrap_or_default());
                cases.into_iter().for_each(|case| search.import(case));
                let budget = Allowance { runs, paths };
                let (spent_on_hangs, slow_panics) = Default::default();
                self.task = Some(Task { search, budget, state: State::Working, spent_on_hangs, slow_panics });
                None
            }
            Order::Import(case) => {
                self.task.as_mut().filter(|task| task.state == State::Working)?.search.import(case);
                None
            }
            Order::Pause => {
                // The search is not dropped: freeing it would only delay the finish.
                if let Some(task) = &mut self.task {
                    task.state = State::Ended;
                }
                Some(Reply::Paused { notes: self.runner.notes() })
            }
            Order::Examine { case, fuel, effort } => {
                let sighting = sighting::examine(&mut self.runner, &case, fuel);
                Some(Reply::Examined(sighting.map(|sighting| sighting::shrink(&mut self.runner, sighting, effort))))
            }
            Order::Check(case) => {
                let fuel = self.runner.fuel;
                Some(Reply::Checked(heap::examine_within(&mut self.runner, &case, fuel)))
            }
            Order::CheckUnder(runs) => Some(Reply::CheckedUnder(error_paths::examine_all(&mut self.runner, &runs))),
            Order::ShrinkChecked { case, failure, effort } => {
                Some(Reply::Examined(heap::shrink(&mut self.runner, case, failure, effort)))
            }
            Order::Select { kept, candidates, effort } => {
                let start = Instant::now();
                let cases = selection::select(&mut self.runner, &kept, candidates, effort);
                Some(Reply::Selected { cases, took: start.elapsed() })
            }
            Order::Explain { tests, reached, effort } => {
                Some(Reply::Explained(frontier::explain(&mut self.runner, &tests, &reached, effort)))
            }
            Order::Footprints(cases) => {
                let is_late = || self.board.header().hurry.get() != 0;
                Some(Reply::Footprints(footprints::take(&mut self.runner, &cases, is_late)))
            }
            Order::Compare(round) => Some(Reply::Compared(self.comparer.play(&mut self.runner, round))),
            Order::Measure { case, fuel, in_order, leeway } => {
                let measured = comparing::measure(&mut self.runner, &case, fuel, in_order, &leeway);
                Some(Reply::Measured(measured, self.runner.machine.modules().to_vec()))
            }
            Order::Locate(runs) => Some(Reply::Located(origins::locate_all(&mut self.runner, &runs))),
            Order::Fault(plan) => Some(Reply::Faulted(faults::explore(&mut self.runner, plan))),
            Order::Give(cases) => {
                Some(Reply::Gave(cases.iter().map(|case| selection::as_native(&mut self.runner, case)).collect()))
            }
            Order::Review(entrants) => Some(Reply::Reviewed(selection::review(&mut self.runner, &entrants))),
        }
    }
}

impl Task {
    /// Searches for a moment, and gives what the supervisor should hear of it.
    fn step(&mut self, runner: &mut Runner, board: &Board, orders: u64) -> Vec<Reply> {
        let before = self.search.stats();
        let runs = self.budget.runs.saturating_sub(before.runs);
        let paths = self.budget.paths.saturating_sub(before.paths);
        if runs == 0 || paths == 0 {
            self.state = State::Ended;
            return vec![Reply::Spent];
        }
        let progress = self.search.step(runner, Allowance { runs, paths });
        let stats = self.search.stats();
        let counts = Counts { runs: stats.runs, paths: stats.paths, cost: stats.cost, covered: stats.covered as u64 };
        board.set_counts(counts);

        let findings = self.search.take_findings().into_iter();
        let mut replies: Vec<_> = findings.map(|finding| self.describe(finding, runner, counts)).collect();
        let mut flawed = heap::check_waiting(runner, counts.patience(runner.fuel));
        for reply in &replies {
            if let Reply::Kept(case) = reply {
                runner.heap.want(case);
            }
        }
        flawed.extend(heap::check_waiting(runner, runner.fuel));
        replies.extend(flawed.into_iter().map(Reply::Flawed));
        replies.extend(
            (stats.covered > before.covered).then_some(Reply::Grew { runs: counts.runs, edges: counts.covered }),
        );
        if progress == Progress::Exhausted {
            self.state = State::Idle;
            replies.push(Reply::Idle { orders });
        }
        replies
    }

    fn describe(&mut self, finding: Finding, runner: &mut Runner, counts: Counts) -> Reply {
        let (case, sighting) = match finding {
            Finding::Kept(case) => return Reply::Kept(case),
            Finding::Failed(case, Outcome::Hang | Outcome::Crash(Crash { kind: DefectKind::Hang, .. })) => {
                let (fuel, before) = (counts.patience(runner.fuel), runner.spent.get());
                if self.spent_on_hangs > counts.cost / HANG_SHARE + FREE_HANGS * fuel {
                    return Reply::Unfit(case);
                }
                let outcome = runner.run_watching(&case, Watch::Edges, fuel).outcome;
                // A hook that names the frames of a backtrace takes long, so each place gets the whole timeout once.
                if let Some(callers) = (outcome == Outcome::Hang).then(|| runner.callers_of_panic()).flatten() {
                    let sighting =
                        self.slow_panics.insert(callers).then(|| sighting::examine(runner, &case, runner.fuel));
                    return sighting.flatten().map_or(Reply::Unfit(case), Reply::Failed);
                }
                let sighting = (outcome == Outcome::Hang).then(|| sighting::examine(runner, &case, fuel)).flatten();
                self.spent_on_hangs += runner.spent.get() - before;
                if let Outcome::Exit(_) = outcome {
                    // It was only slower than the search cared to wait for.
                    self.search.import(case.clone());
                    return Reply::Kept(case);
                }
                (case, sighting)
            }
            Finding::Failed(case, _) => {
                let sighting = sighting::examine(runner, &case, runner.fuel);
                (case, sighting)
            }
        };
        sighting.map_or(Reply::Unfit(case), Reply::Failed)
    }
}
