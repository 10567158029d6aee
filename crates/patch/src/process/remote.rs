//! Borrows a stopped thread, to make system calls and call the runtime inside its process.
//!
//! Each errand ends in a few instructions that give the thread its signal mask and registers back and jump to where it
//! was. The tracer normally does that itself; they are there in case it is killed first.

use std::io;
use std::os::unix::ffi::OsStrExt;

use super::memory::{Mapping, Memory};
use super::restart;
use super::sys::{Event, Events, Registers, Signal, Thread};
use crate::Error;
use crate::plan::{PAGE, Prepared};
use crate::runtime::RUNTIME;

const WAY_HOME_SIZE: usize = 176;
const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// The runtime's mapping holds its code, a way home, two paths and a stack.
pub const WAY_HOME: u64 = 2 * PAGE;
const PATHS: u64 = 3 * PAGE;
pub const RUNTIME_SIZE: u64 = 6 * PAGE;

pub struct Remote<'a> {
    pub memory: &'a Memory,
    events: &'a mut Events,
    thread: Thread,
    home: Registers,
    way_home: u64,
    /// A `SIGSTOP` came, which cannot be blocked, and was put off.
    owes_stop: bool,
}

/// Room for the way home. The vDSO ends in padding or section headers; without one, other code may end in zeros.
pub fn find_room(memory: &Memory, mappings: &[Mapping]) -> io::Result<u64> {
    let code = || mappings.iter().filter(|mapping| mapping.is_private_code && !mapping.is_writable);
    let room = |mapping: &Mapping| mapping.range.end - WAY_HOME_SIZE as u64;
    let is_zeros = |&at: &u64| memory.read(at, WAY_HOME_SIZE).is_ok_and(|bytes| bytes.iter().all(|&byte| byte == 0));
    let vdso = code().find(|mapping| mapping.path.as_os_str() == "[vdso]").map(room);
    vdso.or_else(|| code().map(room).find(is_zeros)).ok_or_else(|| io::Error::other("it has no spare bytes of code"))
}

impl<'a> Remote<'a> {
    /// Runs `errands` on the thread that `memory` was opened by, and leaves it stopped as it was.
    pub fn borrow<T>(
        memory: &'a Memory,
        events: &'a mut Events,
        room: u64,
        errands: impl FnOnce(&mut Remote) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let thread = memory.thread;
        let (saved, mask) = (thread.registers()?, thread.blocked_signals()?);
        let home = Registers { orig_rax: u64::MAX, ..restart::resumed(&saved) };
        let covered = memory.read(room, WAY_HOME_SIZE)?;
        memory.write(room, &way_home(&home, mask))?;
        thread.set_registers(&Registers { rip: room + SYSCALL.len() as u64, ..home })?;
        thread.block_signals(u64::MAX)?;
        let mut remote = Remote { memory, events, thread, home, way_home: room, owes_stop: false };
        let result = errands(&mut remote);
        if remote.events.held.iter().all(|&(of, _)| of != thread) {
            thread.block_signals(mask)?;
            thread.set_registers(&saved)?;
            memory.write(room, &covered)?;
        }
        if remote.owes_stop {
            thread.kill(Signal::STOP);
        }
        result
    }

    /// Maps memory that can be written and run.
    pub fn allocate(&mut self, size: u64) -> io::Result<u64> {
        let (rights, kind) =
            (libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        self.system_call(libc::SYS_mmap, [0, size, rights as u64, kind as u64, u64::MAX])
    }

    pub fn free(&mut self, address: u64, size: u64) -> io::Result<()> {
        self.system_call(libc::SYS_munmap, [address, size, 0, 0, 0]).map(drop)
    }

    /// Gives the address of a new copy of the runtime.
    pub fn map_runtime(&mut self) -> Result<u64, Error> {
        let runtime = self.allocate(RUNTIME_SIZE).map_err(Error::Install)?;
        self.memory.write(runtime, &RUNTIME.code)?;
        Ok(runtime)
    }

    /// Has the runtime install a module's probes. It writes the module's code `shadow` bytes from where it runs.
    pub fn install(&mut self, runtime: u64, files: &Prepared, bias: u64, shadow: u64) -> Result<(), Error> {
        // A path that the store could be opened by fits in a page.
        let [plan, flags] = [runtime + PATHS, runtime + PATHS + PAGE];
        for (address, path) in [(plan, &files.plan), (flags, &files.flags)] {
            self.memory.write(address, &[path.as_os_str().as_bytes(), b"\0"].concat())?;
        }
        let (rip, rsp, r11) = (runtime + RUNTIME.call, runtime + RUNTIME_SIZE, self.way_home);
        let registers =
            self.run(Registers { rip, rsp, r11, rdi: plan, rsi: flags, rdx: bias, rcx: shadow, ..self.home })?;
        checked(registers.rdi).map(drop).map_err(Error::Install)
    }

    pub fn system_call(&mut self, number: i64, [rdi, rsi, rdx, r10, r8]: [u64; 5]) -> io::Result<u64> {
        checked(
            self.run(Registers { rip: self.way_home, rax: number as u64, rdi, rsi, rdx, r10, r8, r9: 0, ..self.home })?
                .rax,
        )
    }

    /// Runs until the system call at the start of the way home has returned.
    fn run(&mut self, registers: Registers) -> io::Result<Registers> {
        self.thread.set_registers(&registers)?;
        let mut has_entered = false;
        loop {
            self.thread.run_to_system_call()?;
            match self.events.next_of(self.thread)? {
                Event::SystemCall => {
                    let registers = self.thread.registers()?;
                    if registers.rip == self.way_home + SYSCALL.len() as u64
                        && std::mem::replace(&mut has_entered, true)
                    {
                        return Ok(registers);
                    }
                }
                Event::Signal(libc::SIGSTOP) | Event::Suspended(_) => self.owes_stop = true,
                Event::Paused => {}
                Event::Signal(signal) => {
                    return Err(io::Error::other(format!("probity's runtime got signal {signal}")));
                }
                event @ (Event::Ended(_) | Event::Exec) => {
                    self.events.held.push_back((self.thread, event));
                    return Err(io::Error::from_raw_os_error(libc::ESRCH));
                }
            }
        }
    }
}

/// Makes a thread that has just left `exec` call it again, with the same arguments, when it next runs.
pub fn repeat_exec(memory: &Memory, room: u64) -> io::Result<()> {
    let thread = memory.thread;
    let home = thread.registers()?;
    let program = std::fs::read_link(format!("/proc/{}/exe", thread.0))?;
    let path = [program.as_os_str().as_bytes(), b"\0"].concat();
    let (rdi, rsi) = (home.rsp - path.len() as u64, home.rsp + 8);
    memory.write(rdi, &path)?;
    memory.write(room, &way_home(&home, thread.blocked_signals()?))?;
    let rdx = rsi + 8 * (memory.word(home.rsp)? + 1);
    thread.set_registers(&Registers { rip: room, rax: libc::SYS_execve as u64, rdi, rsi, rdx, ..home })
}

fn checked(result: u64) -> io::Result<u64> {
    match result as i64 {
        error @ -4095..0 => Err(io::Error::from_raw_os_error(-error as i32)),
        _ => Ok(result),
    }
}

/// A system call, and then code that restores all that an errand may change. None of it touches the flags or the stack.
fn way_home(home: &Registers, mask: u64) -> Vec<u8> {
    const MOVE_TO_RAX_RDI_RDX_R10: [&[u8]; 4] = [&[0xb8], &[0xbf], &[0xba], &[0x41, 0xba]];
    const LEA_RSI: [u8; 3] = [0x48, 0x8d, 0x35];
    const JUMP_TO_NEXT_WORD: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
    let mut code = SYSCALL.to_vec();
    for (opcode, value) in
        MOVE_TO_RAX_RDI_RDX_R10.iter().zip([libc::SYS_rt_sigprocmask as i32, libc::SIG_SETMASK, 0, 8])
    {
        code.extend(opcode.iter().chain(&value.to_le_bytes()));
    }
    let mask_at = WAY_HOME_SIZE - 8;
    let distance = (mask_at - (code.len() + LEA_RSI.len() + 4)) as u32;
    code.extend(LEA_RSI.iter().chain(&distance.to_le_bytes()));
    // The stack comes back before any signal can.
    let load = |code: &mut Vec<u8>, number: u8, value: u64| {
        code.extend([0x48 + number / 8, 0xb8 + number % 8].iter().chain(&value.to_le_bytes()))
    };
    load(&mut code, 4, home.rsp);
    code.extend(SYSCALL);
    let Registers { rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11, .. } = *home;
    for (number, value) in [0, 1, 2, 6, 7, 8, 9, 10, 11].into_iter().zip([rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11]) {
        load(&mut code, number, value);
    }
    code.extend(JUMP_TO_NEXT_WORD.iter().chain(&home.rip.to_le_bytes()));
    code.resize(mask_at, 0);
    code.extend(mask.to_le_bytes());
    code
}
