//! Probe mode: runs a command, and puts probes into each module that it or its descendants load.
//!
//! A program gets its probes when it leaves `exec`. A library gets them when the loader announces it through the
//! function that debuggers watch, before its constructors run.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use iced_x86::Mnemonic;
use probity_binary::{Binary, Selection, is_padding, is_runtime_library};
use probity_coverage::Store;

use super::memory::{Mapping, Memory};
use super::modules::{Module, code_files, note_skipped, work_areas};
use super::remote::{self, Remote, WAY_HOME};
use super::restart;
use super::sys::{Event, Events, Signal, Thread, Waiting};
use crate::plan::Moment;
use crate::runtime::{HOOK_MAGIC, RUNTIME};
use crate::{Error, Unsupported};

const FOLLOW: i32 = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE;
/// The time that descendants get to end after the command, such as those that it has just killed.
const GRACE: Duration = Duration::from_millis(200);
const PAUSE: Duration = Duration::from_millis(1);

/// Runs a command with probes until it ends. `started` is told its process id.
///
/// Descendants that outlive it keep their probes, and run freely once the calling thread has ended.
pub fn run(
    command: &[OsString],
    store: &Store,
    selection: &Selection,
    started: impl FnOnce(i32),
) -> Result<ExitStatus, Error> {
    let mut child = Waiting::fork(command)?;
    let mut follower = Follower {
        store,
        selection,
        events: Events::default(),
        root: child.thread,
        refused: BTreeSet::new(),
        leaving: BTreeSet::new(),
    };
    if child.thread.seize(FOLLOW).is_err() {
        let error = super::forbidden(child.thread.0);
        child.thread.kill(Signal::KILL);
        follower.events.next_of(child.thread)?;
        return Err(error);
    }
    started(child.thread.0);
    child.release()?;
    let status = follower.follow()?;
    if follower.await_the_rest()? {
        follower.note_survivors();
    }
    match child.failure() {
        Some(cause) => Err(Error::Exec { program: command[0].clone().into(), cause }),
        None => Ok(status),
    }
}

struct Follower<'a> {
    store: &'a Store,
    selection: &'a Selection,
    events: Events,
    root: Thread,
    /// The libraries that got no probes when they were loaded, and may be running now.
    refused: BTreeSet<PathBuf>,
    /// The processes that will trace themselves, and are let go once their first libraries have probes.
    leaving: BTreeSet<Thread>,
}

/// Whether a thread is still traced after an event.
enum Next {
    Resume,
    Detach,
}

impl Follower<'_> {
    fn follow(&mut self) -> io::Result<ExitStatus> {
        loop {
            match self.events.next()? {
                (thread, Event::Ended(status)) if thread == self.root => return Ok(status),
                // A request fails only if the thread was killed meanwhile, which is the next event.
                (thread, event) => drop(self.handle(thread, event)),
            }
        }
    }

    /// Follows the descendants a little longer. True if some outlive that.
    fn await_the_rest(&mut self) -> io::Result<bool> {
        let deadline = Instant::now() + GRACE;
        while let Some(is_ready) = self.events.is_ready() {
            if self.events.held.is_empty() && Instant::now() > deadline {
                return Ok(true);
            } else if is_ready {
                let (thread, event) = self.events.next()?;
                drop(self.handle(thread, event));
            } else {
                std::thread::sleep(PAUSE);
            }
        }
        Ok(false)
    }

    fn handle(&mut self, thread: Thread, event: Event) -> io::Result<()> {
        let next = match event {
            Event::Ended(_) => {
                self.leaving.remove(&thread);
                return Ok(());
            }
            Event::Suspended(signal) => {
                thread.listen()?;
                // The shell waits for probity, and has to see the job stop.
                if thread == self.root && signal != libc::SIGSTOP {
                    Thread(std::process::id() as i32).kill(Signal::STOP);
                }
                return Ok(());
            }
            Event::Signal(signal) => {
                let registers = thread.registers()?;
                if (signal, registers.orig_rax as i64, registers.r10) != (libc::SIGURG, libc::SYS_tgkill, HOOK_MAGIC) {
                    restart::hide_interruption(thread, &registers)?;
                    return thread.resume(signal);
                }
                self.attempt(thread, |follower, program| follower.on_libraries(thread, program, registers.r8))
            }
            Event::Exec => self.attempt(thread, |follower, program| follower.on_exec(thread, program)),
            Event::Paused | Event::SystemCall => Next::Resume,
        };
        match next {
            _ if self.events.held.iter().any(|&(of, _)| of == thread) => Ok(()),
            Next::Resume => thread.resume(0),
            Next::Detach => thread.detach(),
        }
    }

    /// Names the selected programs that are about to run on with nobody to follow them.
    fn note_survivors(&self) {
        let Ok(processes) = std::fs::read_dir("/proc") else { return };
        let tracer = super::memory::status("thread-self", "Pid");
        for process in processes.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<i32>().ok()) {
            if super::memory::status(process, "TracerPid") == tracer
                && let Ok(program) = std::fs::read_link(format!("/proc/{process}/exe"))
                && self.selection.includes(&program)
            {
                note_skipped(self.store, &program, &Unsupported::Outlived.at(&program));
            }
        }
    }

    /// Whatever goes wrong, the program goes on.
    fn attempt(&mut self, thread: Thread, work: impl FnOnce(&mut Self, &Path) -> Result<Next, Error>) -> Next {
        let link = PathBuf::from(format!("/proc/{}/exe", thread.0));
        let name = || super::memory::status(thread.0, "Name").unwrap_or_default().into();
        let program = link.read_link().unwrap_or_else(|_| name());
        work(self, &program).unwrap_or_else(|error| {
            if thread.registers().is_ok() {
                note_skipped(self.store, &program, &error);
            }
            Next::Resume
        })
    }

    fn on_exec(&mut self, thread: Thread, program: &Path) -> Result<Next, Error> {
        let unsupported = Unsupported::of(program);
        if let Some(reason @ Unsupported::Unwatchable(probity_binary::Unwatchable::Foreign)) = unsupported {
            return Err(reason.at(program));
        }
        // The registers can be changed only once the call has returned.
        thread.run_to_system_call()?;
        match self.events.next_of(thread)? {
            Event::SystemCall => {}
            other => {
                self.events.held.push_back((thread, other));
                return Ok(Next::Resume);
            }
        }
        let memory = Memory::open(thread)?;
        let mappings = memory.mappings()?;
        let room = remote::find_room(&memory, &mappings)?;
        if let Some(reason) = unsupported {
            note_skipped(self.store, program, &reason.at(program));
            // The kernel withheld its rights because it was traced, unless the tracer has them all.
            if !rustix::process::geteuid().is_root() {
                remote::repeat_exec(&memory, room)?;
            }
            return Ok(Next::Detach);
        }
        let is_loader = |mapping: &&Mapping| mapping.path != program || is_runtime_library(program);
        let loader = code_files(&mappings).filter(is_loader).find_map(|mapping| Module::at(&memory, mapping).ok()?);
        self.refused.remove(program);
        if Binary::open(program).is_ok_and(|binary| binary.checks_leaks()) {
            self.leaving.insert(thread);
        }
        let (store, new) = (self.store, self.new_modules(&memory, code_files(&mappings).filter(|it| !is_loader(it))));
        self.refused.extend(loader.as_ref().map(|loader| loader.path.clone()));
        let refused = &mut self.refused;
        Remote::borrow(&memory, &mut self.events, room, |remote| {
            let runtime = remote.map_runtime()?;
            install(remote, runtime, new, store, refused);
            let Some(loader) = loader else { return Ok(Next::Resume) };
            let (at, jump) = hook(&loader, runtime).ok_or_else(|| Unsupported::SilentLoader.at(program))?;
            memory.write(at, &jump)?;
            Ok(Next::Resume)
        })
    }

    fn on_libraries(&mut self, thread: Thread, program: &Path, runtime: u64) -> Result<Next, Error> {
        let memory = Memory::open(thread)?;
        let mappings = memory.mappings()?;
        let (used, unused): (Vec<_>, Vec<_>) = work_areas(&memory, &mappings)?
            .into_iter()
            .partition(|area| code_files(&mappings).any(|it| area.serves(it)));
        let new =
            self.new_modules(&memory, code_files(&mappings).filter(|it| !used.iter().any(|area| area.serves(it))));
        // The loader first calls before it has mapped any library.
        let has_libraries = code_files(&mappings).count() > 2;
        let next = if has_libraries && self.leaving.remove(&thread) {
            note_skipped(self.store, program, &Unsupported::LeakChecker.at(program));
            Next::Detach
        } else {
            Next::Resume
        };
        if new.is_empty() && unused.is_empty() {
            return Ok(next);
        }
        let (store, refused) = (self.store, &mut self.refused);
        Remote::borrow(&memory, &mut self.events, runtime + WAY_HOME, |remote| {
            for area in unused {
                remote.free(area.range.start, area.range.end - area.range.start)?;
            }
            install(remote, runtime, new, store, refused);
            Ok(next)
        })
    }

    fn new_modules<'m>(&mut self, memory: &Memory, mappings: impl Iterator<Item = &'m Mapping>) -> Vec<Module> {
        let mut modules = Vec::new();
        for mapping in mappings {
            if self.refused.contains(&mapping.path) || !self.selection.includes(&mapping.path) {
                continue;
            }
            match Module::at(memory, mapping) {
                Ok(module) => modules.extend(module),
                Err(_) if memory.thread.registers().is_err() => {}
                Err(error) => {
                    note_skipped(self.store, &mapping.path, &error);
                    self.refused.insert(mapping.path.clone());
                }
            }
        }
        modules
    }
}

fn install(remote: &mut Remote, runtime: u64, modules: Vec<Module>, store: &Store, refused: &mut BTreeSet<PathBuf>) {
    for module in modules {
        match module.prepare(store, Moment::AtLoad).and_then(|files| remote.install(runtime, &files, module.bias, 0)) {
            Ok(()) => {}
            Err(_) if remote.memory.thread.registers().is_err() => return,
            Err(error) => {
                note_skipped(store, &module.path, &error);
                refused.insert(module.path);
            }
        }
    }
}

/// A jump to the runtime, in place of the loader's empty `_dl_debug_state` and the padding after it.
fn hook(loader: &Module, runtime: u64) -> Option<(u64, [u8; 5])> {
    let start = loader.binary.dynamic_symbol("_dl_debug_state")?;
    let mut code = loader.binary.decoder(&(start..start + 32)).into_iter().take_while(|it| it.ip() < start.0 + 5);
    if !code.all(|it| is_padding(&it) || matches!(it.mnemonic(), Mnemonic::Ret | Mnemonic::Endbr64)) {
        return None;
    }
    let at = loader.bias.wrapping_add(start.0);
    let [a, b, c, d] = i32::try_from((runtime + RUNTIME.hook).wrapping_sub(at + 5) as i64).ok()?.to_le_bytes();
    Some((at, [0xe9, a, b, c, d]))
}
