//! The engine as its clients see it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use probity_model::gpr::RSP;
use probity_model::{
    Bound, Case, Compare, Cpu, Crash, GuestAddress, LoadedModule, Outcome, Probe, Run, Target, TextCompare,
};

use crate::cache::{COMPARE_LOG, Watch};
use crate::catch::{self, Faults};
use crate::context::Context;
use crate::dispatch::{Dispatcher, Until, Watcher};
use crate::host::{self, Area};
use crate::layout::{CODE_CACHES, ENGINE_DATA};
use crate::memory::BadAccess;
use crate::modules::Scope;
use crate::sealed::{Effect, Launch, Sealed, Snapshot};
use crate::tool::{Ending, Guest, Tool};

/// A return address that no program has. It is not canonical, so nothing can be mapped there.
const RETURN_TO_ENGINE: u64 = 0x5052_4f42_4954_5900;

/// Starting takes longer than a run, so it may use this many times a run's fuel.
const STARTUP_TIMEOUTS: u64 = 10;

/// The layout is fixed, so a process holds one machine at a time.
static ONE_MACHINE: Mutex<()> = Mutex::new(());

/// Why a program did not reach its snapshot.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The file could not be mapped, or the host refused something.
    #[error("{0}")]
    Load(String),
    /// The program ended before it looked at its input. A missing library ends it this way too.
    #[error("the program ended before it read its input")]
    EndedEarly {
        /// How it ended.
        outcome: Outcome,
        /// What it wrote to standard error.
        stderr: Vec<u8>,
        /// What the seal refused it.
        notes: Vec<String>,
    },
}

/// A program at its snapshot, ready to be run again and again.
///
/// A process holds one at a time: [`Machine::start`] waits while there is another. It stays on its thread.
pub struct Machine {
    dispatcher: Dispatcher,
    snapshot: Snapshot,
    /// Present if the snapshot is at the entry point, and each run gets its own arguments.
    launch: Option<Launch>,
    startup_probes: Vec<Probe>,
    _claim: Claim,
}

/// The engine's fixed memory and its fault handlers, which one sealed program has at a time.
pub struct Claim {
    _areas: [Area; 2],
    _faults: Faults,
    _only: MutexGuard<'static, ()>,
}

impl Claim {
    pub fn new() -> Result<Self, StartError> {
        host::require_avx().map_err(|cause| StartError::Load(cause.into()))?;
        let only = ONE_MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
        let faults = Faults::catch().map_err(no_room)?;
        let code = Area::at(CODE_CACHES, libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC).map_err(no_room)?;
        let data = Area::at(ENGINE_DATA, libc::PROT_READ | libc::PROT_WRITE).map_err(no_room)?;
        catch::watch_code(&CODE_CACHES);
        Ok(Self { _areas: [code, data], _faults: faults, _only: only })
    }
}

impl Machine {
    /// Loads the program and runs it to the snapshot: the first system call that observes the input or, if
    /// arguments are generated, the executable's entry point.
    pub fn start(target: &Target, scope: Scope) -> Result<Self, StartError> {
        Self::start_with(target, scope, None)
    }

    /// The same, with a tool that watches the way there and no further.
    pub fn start_with(target: &Target, scope: Scope, mut tool: Option<&mut dyn Tool>) -> Result<Self, StartError> {
        let claim = Claim::new()?;
        let fuel = target.limits.fuel().saturating_mul(STARTUP_TIMEOUTS);
        let (mut dispatcher, launch) = match boot(target, scope, &mut tool, true, fuel) {
            // A symbol that is never called may be missing; only lazy binding runs such a program.
            Err((_, Some(scope))) => boot(target, scope, &mut tool, false, fuel),
            booted => booted,
        }
        .map_err(|(error, _)| error)?;
        let launch = if target.generated_args > 0 {
            Some(launch)
        } else {
            dispatcher.guest.relaunch(&launch, &[]).map_err(|_| StartError::Load("the stack is unusable".into()))?;
            let (_, ended) = dispatcher.execute(startup(&mut tool), Until::InputNeeded, fuel);
            ended.map_err(|outcome| ended_early(&dispatcher.guest, outcome))?;
            None
        };
        if tool.is_some() {
            dispatcher.caches[Watch::Blocks as usize].flush();
        }
        let counters = &dispatcher.caches[Watch::Blocks as usize].counters;
        let hit = counters.probes().iter().zip(counters.counts()).filter(|(_, count)| **count > 0);
        Ok(Self {
            startup_probes: hit.map(|(probe, _)| *probe).collect(),
            snapshot: dispatcher.guest.take_snapshot(),
            dispatcher,
            launch,
            _claim: claim,
        })
    }

    /// Runs a case from the snapshot.
    ///
    /// Registers and memory stay as the run left them. After a crash or a hang, [`Self::cpu`] is the state at the
    /// faulting or current instruction.
    pub fn run(&mut self, case: &Case, watch: Watch, fuel: u64) -> Run {
        self.reset(case, false);
        self.dispatcher.caches[watch as usize].counters.clear();
        if watch == Watch::Compares {
            self.dispatcher.guest.context.log_cursor = COMPARE_LOG.start.into();
            self.dispatcher.text_compares.clear();
        }
        self.dispatcher.caches[watch as usize].labels.clear();
        let run = self.run_to_end(Watcher::Probes(watch), fuel);
        let cache = &mut self.dispatcher.caches[watch as usize];
        cache.labels.count(&mut cache.counters);
        run
    }

    /// Makes later runs like those in the other kind of sandbox, and the next like one on a far slower machine; or
    /// ends either.
    pub fn be_elsewhere(&mut self, other_sandbox: bool, slower: bool) {
        self.dispatcher.guest.surroundings.be_elsewhere(other_sandbox, slower);
    }

    /// Makes later runs pass [`Bound::Output`] in the call that would write this byte of standard error.
    pub fn stop_at_stderr(&mut self, offset: Option<usize>) {
        self.dispatcher.guest.stderr_stop = offset;
    }

    /// False if no run with this watch has entered the function since its cache was last emptied.
    pub fn may_have_entered(&self, watch: Watch, function: GuestAddress) -> bool {
        self.dispatcher.caches[watch as usize].has_entry(function.0)
    }

    /// Whether the last run's case led it to a file of the machine.
    pub fn has_strayed(&self) -> bool {
        self.dispatcher.guest.has_strayed()
    }

    /// Runs a case from the snapshot under a tool. It must be the same tool each time, until [`Self::forget_tool`].
    pub fn run_with(&mut self, case: &Case, tool: &mut dyn Tool, fuel: u64) -> Run {
        self.reset(case, false);
        let run = self.run_to_end(Watcher::Tool(tool), fuel);
        match run.outcome {
            Outcome::Exit(status) => tool.end(Ending::Exit(status), &mut self.dispatcher.guest),
            Outcome::Crash(Crash { signal, .. }) | Outcome::Signalled(signal) => {
                tool.end(Ending::Signal(signal), &mut self.dispatcher.guest);
            }
            _ => tool.end(Ending::Signal(libc::SIGKILL), &mut self.dispatcher.guest),
        }
        run
    }

    /// Forgets what the tool asked for.
    pub fn forget_tool(&mut self) {
        self.dispatcher.forget_tool();
    }

    /// Goes on with a run that used up its fuel. The counters then show only what follows.
    pub fn run_on(&mut self, watch: Watch, fuel: u64) -> Run {
        self.dispatcher.caches[watch as usize].counters.clear();
        self.run_to_end(Watcher::Probes(watch), fuel)
    }

    fn run_to_end(&mut self, watcher: Watcher, fuel: u64) -> Run {
        let (cost, ended) = self.dispatcher.execute(watcher, Until::InputNeeded, fuel);
        match ended.err().unwrap_or(Outcome::Hang) {
            // A crash or a hang is a defect whatever led to it.
            Outcome::Exit(_) if self.dispatcher.guest.has_strayed() => {
                Run { outcome: Outcome::Passed(Bound::Fence), cost }
            }
            outcome => Run { outcome, cost },
        }
    }

    fn reset(&mut self, case: &Case, record_effects: bool) {
        let guest = &mut self.dispatcher.guest;
        guest.restore(&self.snapshot, case, record_effects);
        if let Some(launch) = &self.launch {
            guest.memory.exhausted |= guest.relaunch(launch, &case.args).is_err();
        }
    }

    /// Hit counts of the last run with this watch, one for each of [`Self::probes`].
    pub fn counters(&self, watch: Watch) -> &[u16] {
        self.dispatcher.caches[watch as usize].counters.counts()
    }

    /// Adds a hit of the caller's own to the last [`Watch::Edges`] run.
    pub fn raise(&mut self, probe: Probe) {
        self.dispatcher.caches[Watch::Edges as usize].counters.raise(probe);
    }

    /// What each counter counts. The list only grows.
    pub fn probes(&self, watch: Watch) -> &[Probe] {
        self.dispatcher.caches[watch as usize].counters.probes()
    }

    /// The blocks and branches that were hit before the snapshot. Every run covers them.
    pub fn startup_probes(&self) -> &[Probe] {
        &self.startup_probes
    }

    /// The comparisons of the last [`Watch::Compares`] run, in order: the first 128 at each site.
    pub fn compares(&self) -> &[Compare] {
        let end = self.dispatcher.guest.context.log_cursor.clamp(COMPARE_LOG.start.into(), COMPARE_LOG.end.into());
        let count = (end - u64::from(COMPARE_LOG.start)) as usize / size_of::<Compare>();
        // SAFETY: translated code wrote whole records up to the cursor, and cannot run while `self` is borrowed.
        unsafe { std::slice::from_raw_parts(COMPARE_LOG.start as *const Compare, count) }
    }

    /// The calls with two pointers of the last [`Watch::Compares`] run, in order: the first 128 at each site.
    pub fn text_compares(&self) -> &[TextCompare] {
        &self.dispatcher.text_compares
    }

    /// Every ELF file mapped so far in any run, the executable first. The list only grows.
    pub fn modules(&self) -> &[LoadedModule] {
        self.dispatcher.guest.modules.loaded()
    }

    /// All that the last run wrote to standard output, from the program's start.
    pub fn stdout(&self) -> &[u8] {
        &self.dispatcher.guest.streams[0]
    }

    /// The same for standard error.
    pub fn stderr(&self) -> &[u8] {
        &self.dispatcher.guest.streams[1]
    }

    /// The files that the last run left in memory, by path.
    pub fn files(&self) -> impl Iterator<Item = (&std::path::Path, &[u8])> {
        self.dispatcher.guest.files()
    }

    /// Whether the last run wrote, made or removed any file or folder.
    pub fn changed_files(&self) -> bool {
        self.dispatcher.guest.has_changed_files()
    }

    /// What the seal refused or did not model in any run so far, one sentence each.
    pub fn notes(&self) -> Vec<String> {
        self.dispatcher.guest.notes()
    }

    /// Whether the last run met nothing, such as `fork`, that works natively and not inside the seal.
    pub fn was_faithful(&self) -> bool {
        self.dispatcher.guest.is_faithful()
    }

    /// Restores the snapshot and installs the case, for an interpreter to run.
    pub fn begin(&mut self, case: &Case) {
        self.reset(case, true);
    }

    /// The current thread's registers.
    pub fn cpu(&self) -> &Cpu {
        &self.dispatcher.guest.context.cpu
    }

    /// The same, to be changed.
    pub fn cpu_mut(&mut self) -> &mut Cpu {
        &mut self.dispatcher.guest.context.cpu
    }

    /// Reads as the program would.
    #[inline]
    pub fn read(&self, address: GuestAddress, into: &mut [u8]) -> Result<(), BadAccess> {
        self.dispatcher.guest.read(address, into)
    }

    /// Writes as the program would.
    #[inline]
    pub fn write(&mut self, address: GuestAddress, bytes: &[u8]) -> Result<(), BadAccess> {
        self.dispatcher.guest.write(address, bytes)
    }

    /// Up to `most` bytes of executable memory.
    pub fn code(&self, address: GuestAddress, most: usize) -> &[u8] {
        self.dispatcher.guest.memory.regions().code(address.0, most)
    }

    /// Whether the code at the address is a file's, and so the same in every run.
    pub fn is_fixed_code(&self, address: GuestAddress) -> bool {
        self.dispatcher.guest.memory.regions().is_fixed_code(address.0)
    }

    /// Runs the one instruction at `rip` on the real CPU, whatever it is. An error is the end of the run.
    ///
    /// An interpreter that meets a fault calls this too, for the right outcome or the start of the handler.
    pub fn step(&mut self) -> Result<(), Outcome> {
        self.dispatcher.execute(Watcher::Probes(Watch::Nothing), Until::Stepped, u32::MAX.into()).1
    }

    /// With `rip` at a function's first instruction: runs it at full speed until it returns, and gives the fuel
    /// that it used. An error is the end of the run.
    pub fn finish_call(&mut self, fuel: u64) -> Result<u64, Outcome> {
        let slot = GuestAddress(self.cpu().gpr[RSP]);
        let mut caller = [0; 8];
        if self.read(slot, &mut caller).and_then(|()| self.write(slot, &RETURN_TO_ENGINE.to_le_bytes())).is_err() {
            return self.step().map(|()| 0);
        }
        let (used, ended) =
            self.dispatcher.execute(Watcher::Probes(Watch::Nothing), Until::Arrival(RETURN_TO_ENGINE), fuel);
        // A crash inside the call is unwound through this slot.
        self.write(slot, &caller).ok();
        ended?;
        self.cpu_mut().rip = u64::from_le_bytes(caller);
        Ok(used)
    }

    /// Runs from the current state to the program's end at full speed.
    pub fn finish(&mut self, fuel: u64) -> Run {
        self.run_to_end(Watcher::Probes(Watch::Nothing), fuel)
    }

    /// Takes what the kernel layer did to the program since [`Self::begin`], or since the last call of this.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        self.dispatcher.guest.take_effects()
    }
}

/// Runs the dynamic linker up to the program's entry point. If that fails, the scope is given back.
fn boot(
    target: &Target,
    scope: Scope,
    tool: &mut Option<&mut dyn Tool>,
    bind_now: bool,
    fuel: u64,
) -> Result<(Dispatcher, Launch), (StartError, Option<Scope>)> {
    let mut guest = Sealed::new(Context::new(), target, scope);
    let launch = guest.load(target, bind_now).map_err(|cause| (StartError::Load(cause), None))?;
    let mut dispatcher = Dispatcher::new(guest);
    if dispatcher.guest.context.cpu.rip != launch.entry {
        // A library's constructor that looks at the input finds it empty: the snapshot comes later.
        dispatcher.guest.has_input = true;
        if let (_, Err(outcome)) = dispatcher.execute(startup(tool), Until::Arrival(launch.entry), fuel) {
            return Err((ended_early(&dispatcher.guest, outcome), Some(dispatcher.guest.modules.into_scope())));
        }
        dispatcher.guest.has_input = false;
    }
    Ok((dispatcher, launch))
}

fn startup<'a>(tool: &'a mut Option<&mut dyn Tool>) -> Watcher<'a> {
    Watcher::Startup(tool.as_mut().map(|tool| &mut **tool as _))
}

fn no_room(error: std::io::Error) -> StartError {
    StartError::Load(format!("cannot map the engine's memory: {error}"))
}

fn ended_early(guest: &Sealed, outcome: Outcome) -> StartError {
    StartError::EndedEarly { outcome, stderr: guest.streams[1].clone(), notes: guest.notes() }
}
