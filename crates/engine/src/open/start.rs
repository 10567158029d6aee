//! Turns a freshly started host into the program.
//!
//! The program takes over the process's own stack, argument strings and auxiliary vector, so the stack grows and
//! `ps` reads as they would natively. The engine moves to a stack of its own.

use std::ffi::{CStr, OsStr, OsString};
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex};

use libc::*;
use probity_model::gpr::RSP;

use super::children::HOST_STACK;
use super::exec::{FLAGS, HIDDEN, INVOKED, Job, OWN, PROGRAM, SETTINGS};
use super::halting::{Member, NOBODY};
use super::mappings::Mappings;
use super::process::{Engine, Process};
use super::signals::install;
use super::thread::Thread;
use super::{Mode, give_up};
use crate::cache::{Cache, Settings, Watch};
use crate::catch::{self, SignalStack};
use crate::host::{self, Area};
use crate::image::{self, Loaded};
use crate::layout::{ENGINE_DATA, PAGE, page_down};
use crate::signals::{Action, ThreadSignals, UNBLOCKABLE, bit};
use crate::tool::Tool;
use crate::unchecked::Unchecked;

/// The program's libraries are mapped just below it, so their RIP-relative operands reach from it.
const CODE_SIZE: u64 = 1 << 30;
/// How much of the stack counts as the program's memory when the limit on it is higher.
const LARGEST_STACK: u64 = 64 << 20;

unsafe extern "C" {
    static environ: u64;
}

/// This process, which was started to host a program.
pub struct Host {
    job: Job,
    program: PathBuf,
    invoked: PathBuf,
    flags: String,
}

/// Whether this process was started by [`super::command`], or by a program that runs under the engine.
///
/// Call it first thing in `main`, before any thread starts or the environment changes.
pub fn hosted() -> Option<Host> {
    let [program, invoked, settings, flags] = [PROGRAM, INVOKED, SETTINGS, FLAGS].map(std::env::var_os);
    let flags = flags?.into_string().ok()?;
    let mode = if flags.contains('i') { Mode::Interpret } else { Mode::Jit };
    Some(Host { job: Job { mode, settings: settings? }, program: program?.into(), invoked: invoked?.into(), flags })
}

impl Host {
    /// What [`super::command`] was given for the tool.
    pub fn settings(&self) -> &OsStr {
        &self.job.settings
    }

    /// Becomes the program.
    pub fn run(self, tool: Box<dyn Tool>) -> ! {
        extern "sysv64" fn on_own_stack(job: *mut (Host, Box<dyn Tool>), program_stack: u64) -> ! {
            // SAFETY: it was boxed just for this.
            let (host, tool) = *unsafe { Box::from_raw(job) };
            match host.become_program(tool, program_stack) {
                Ok(()) => give_up("the first thread returned"),
                Err(cause) => give_up(cause),
            }
        }
        std::panic::set_hook(Box::new(|panic| give_up(panic)));
        let stack = Area::anywhere(HOST_STACK, PROT_READ | PROT_WRITE).unwrap_or_else(|error| give_up(error)).keep();
        // SAFETY: nothing returns to the old stack, and the part of it in use lies above what the program gets.
        unsafe {
            std::arch::asm!(
                "mov rsi, rsp", "mov rsp, {top}", "call {start}",
                top = in(reg) stack.end, start = sym on_own_stack, in("rdi") Box::into_raw(Box::new((self, tool))),
                in("rsi") 0,
                options(noreturn),
            )
        }
    }

    fn become_program(self, tool: Box<dyn Tool>, stack: u64) -> Result<(), Box<dyn std::error::Error>> {
        host::require_avx()?;
        Area::at(ENGINE_DATA, PROT_READ | PROT_WRITE)?.keep();
        let code = Area::anywhere(CODE_SIZE + CODE_SIZE / 8, PROT_READ | PROT_WRITE | PROT_EXEC)?.keep();
        let area = code.start..code.start + CODE_SIZE;
        catch::watch_code(&area);
        let _signal_stack = SignalStack::install()?;
        let mut signals = ThreadSignals::default();
        signals.blocked = host::block_signals();
        let actions = self.take_over_signals();
        catch::FORWARDS_SIGNALS.store(true, Ordering::Relaxed);

        let mut mappings = Mappings::new();
        let loaded = image::load(&mut mappings, &self.program)?;
        mappings.heap = loaded.heap.start..loaded.heap.start;
        let rsp =
            self.build_stack(&mut mappings, &loaded, page_down(stack) - PAGE).map_err(|_| "the stack is unusable")?;
        self.take_name_and_descriptors();

        let cache = Cache::new(Settings { watch: Watch::Nothing, sealed: false, threaded: false, area, index: 0 });
        let threads = [(host::thread_id(), Member::this_thread())].into_iter().collect();
        let process = Box::leak(Box::new(Process {
            program: self.program.canonicalize()?,
            job: self.job,
            code_version: AtomicU64::new(0),
            engine: Mutex::new(Engine { cache, mappings, tool, threads }),
            ender: AtomicU64::new(NOBODY),
            has_halted: false.into(),
            entrants: 0.into(),
            halting: Condvar::new(),
        }));
        let mut thread = Thread::new(process, signals, Arc::new(Mutex::new(actions)));
        (thread.context.cpu.rip, thread.context.cpu.gpr[RSP]) = (loaded.start, rsp);
        thread.apply_mask();
        thread.run();
        Ok(())
    }

    /// A new program keeps only which signals are ignored.
    fn take_over_signals(&self) -> [Action; 64] {
        std::array::from_fn(|index| {
            let signal = index as i32 + 1;
            let ignored = match signal {
                SIGPIPE => self.flags.contains('p'),
                _ => host::swap_action(signal, None).handler as usize == SIG_IGN,
            };
            let action = Action { handler: ignored.into(), ..Action::default() };
            if UNBLOCKABLE & bit(signal) == 0 {
                install(signal, action);
            }
            action
        })
    }

    fn take_name_and_descriptors(&self) {
        let mut name = OsString::from(self.invoked.file_name().unwrap_or_default());
        name.push("\0");
        // SAFETY: the name ends with a NUL, and nothing of the host owns a standard descriptor.
        unsafe {
            prctl(PR_SET_NAME, name.as_bytes().as_ptr());
            for number in self.flags.chars().filter_map(|flag| flag.to_digit(10)) {
                close(number as i32);
            }
        }
    }

    /// Writes the program's vectors below `top`, from the host's own, and gives the stack pointer.
    fn build_stack(&self, mappings: &mut Mappings, loaded: &Loaded, top: u64) -> Result<u64, crate::BadAccess> {
        let word = |address| Unchecked.load(address, 8);
        // SAFETY: no other thread exists. The variable still points into the first stack, after the arguments.
        let mut next = unsafe { environ };
        let count = std::env::args_os().len() as u64;
        let mut words =
            (0..count + 2).map(|index| word(next - 8 * (count + 2 - index))).collect::<Result<Vec<_>, _>>()?;
        let mut invoked = 0;
        while let variable @ 1.. = word(next)? {
            // SAFETY: the kernel put a C string there.
            let text = unsafe { CStr::from_ptr(variable as *const c_char) }.to_bytes();
            if text.starts_with(HIDDEN.as_bytes()) {
                words.push(variable + HIDDEN.len() as u64);
            } else if text.starts_with(INVOKED.as_bytes()) {
                invoked = variable + INVOKED.len() as u64 + 1;
            } else if !text.starts_with(OWN.as_bytes()) {
                words.push(variable);
            }
            next += 8;
        }
        words.push(0);
        for address in (next + 8..).step_by(16) {
            let [key, value] = Unchecked.words(address)?;
            let own = loaded.auxiliary.iter().find(|pair| pair[0] == key).map(|pair| pair[1]);
            words.extend([key, if key == AT_EXECFN { invoked } else { own.unwrap_or(value) }]);
            match key {
                AT_SYSINFO_EHDR => mappings.add(&(value..value + vdso_size(value)?), PROT_READ | PROT_EXEC, true),
                AT_NULL => break,
                _ => {}
            }
        }
        mappings.add(&(top - LARGEST_STACK.min(host::stack_limit())..top), PROT_READ | PROT_WRITE, false);
        mappings.stack_top = top;
        let rsp = (top - size_of_val(&words[..]) as u64) & !15;
        Unchecked.put_words(rsp, &words)?;
        Ok(rsp)
    }
}

/// The vDSO is a whole ELF file, whose section headers come last.
fn vdso_size(start: u64) -> Result<u64, crate::BadAccess> {
    let field = |offset: usize, bytes| Unchecked.load(start + offset as u64, bytes);
    let (table, count) = (field(offset_of!(Elf64_Ehdr, e_shoff), 8)?, field(offset_of!(Elf64_Ehdr, e_shnum), 2)?);
    Ok(crate::layout::page_up(table + count * size_of::<Elf64_Shdr>() as u64))
}
