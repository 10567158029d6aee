//! Shows one run another date and time of day, so that output which depends on them is seen to vary.
//!
//! No namespace covers the real-time clock. Programs read it through the vDSO, so each program of the run is
//! stopped before its first instruction, and the vDSO's symbols are pointed at functions that subtract from the true
//! time. Otherwise a run stops only for a new thread or process, or a signal.

use std::io;

use object::elf::Sym64;
use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};

use super::tracing::{Tracer, ask, trace};

/// Seconds that change the year, month, day, weekday, hour, minute and second alike.
const SHIFT: u32 = ((530 * 24 + 12) * 60 + 31) * 60 + 29;

/// The kernel's own error for a call that is made again, unless a handler runs: then it becomes `EINTR`.
const ERESTARTNOHAND: i64 = 514;

/// The words to write, each with its offset in the vDSO.
pub struct ShiftedClock(Vec<(u64, u64)>);

#[rustfmt::skip]
fn functions() -> [(&'static str, Vec<u8>); 3] {
    let [a, b, c, d] = SHIFT.to_le_bytes();
    [
        ("clock_gettime", vec![
            0xb8, 228, 0, 0, 0, 0x0f, 0x05, // mov eax, SYS_clock_gettime; syscall
            0x85, 0xc0, 0x75, 16,           // test eax, eax; jnz done
            0x83, 0xff, 5, 0x74, 4,         // cmp edi, CLOCK_REALTIME_COARSE; je shift
            0x85, 0xff, 0x75, 7,            // test edi, edi; jnz done
            0x48, 0x81, 0x2e, a, b, c, d,   // shift: sub qword [rsi], SHIFT
            0xc3,                           // done: ret
        ]),
        ("gettimeofday", vec![
            0xb8, 96, 0, 0, 0, 0x0f, 0x05,  // mov eax, SYS_gettimeofday; syscall
            0x48, 0x85, 0xff, 0x74, 7,      // test rdi, rdi; jz done
            0x48, 0x81, 0x2f, a, b, c, d,   // sub qword [rdi], SHIFT
            0xc3,                           // done: ret
        ]),
        ("time", vec![
            0xb8, 201, 0, 0, 0, 0x0f, 0x05, // mov eax, SYS_time; syscall
            0x48, 0x2d, a, b, c, d,         // sub rax, SHIFT
            0x48, 0x85, 0xff, 0x74, 3,      // test rdi, rdi; jz done
            0x48, 0x89, 0x07,               // mov [rdi], rax
            0xc3,                           // done: ret
        ]),
    ]
}

impl ShiftedClock {
    /// Works out the changes from our own vDSO, which is the same as the program's.
    pub fn prepare() -> Option<Self> {
        // SAFETY: the call takes no pointers.
        let start = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as *const object::elf::FileHeader64<LittleEndian>;
        // SAFETY: if there is a vDSO, it is an ELF file that stays mapped.
        let header = unsafe { start.as_ref() }?;
        let table = header.e_shoff(LittleEndian);
        let size = table as usize + usize::from(header.e_shnum(LittleEndian) * header.e_shentsize(LittleEndian));
        // SAFETY: the whole file is mapped, and its section table comes last.
        let image = unsafe { std::slice::from_raw_parts(start.cast::<u8>(), size) };
        let file = ElfFile64::<LittleEndian>::parse(image).ok()?;
        let (symbols, _) = file.section_by_name(".dynsym")?.file_range()?;

        // Loaders do not read the section table, so the new code goes there.
        let mut words = Vec::new();
        let mut free = table;
        for (name, code) in functions() {
            let is_wanted = |found: &str| found.trim_start_matches("__vdso_") == name;
            for symbol in file.dynamic_symbols().filter(|symbol| symbol.name().is_ok_and(is_wanted)) {
                let entry = symbol.index().0 * size_of::<Sym64<LittleEndian>>();
                words.push((symbols + (entry + std::mem::offset_of!(Sym64<LittleEndian>, st_value)) as u64, free));
            }
            for bytes in code.chunks(8) {
                words.push((free, bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))));
                free += 8;
            }
        }
        (free <= size as u64).then_some(Self(words))
    }

    /// Changes the vDSO of a process that has just called `execve`.
    fn apply(&self, pid: i32) {
        let vector = std::fs::read(format!("/proc/{pid}/auxv")).unwrap_or_default();
        let base = vector.chunks_exact(16).find(|pair| pair[..8] == libc::AT_SYSINFO_EHDR.to_ne_bytes());
        if let Some(Ok(base)) = base.map(|pair| pair[8..].try_into().map(u64::from_ne_bytes)) {
            // A kernel that refuses the first word refuses all, and the program keeps the true clock.
            let _ =
                self.0.iter().try_for_each(|&(offset, word)| trace(libc::PTRACE_POKETEXT, pid, base + offset, word));
        }
    }
}

impl Tracer for ShiftedClock {
    fn begin(&self, pid: i32) -> io::Result<()> {
        self.apply(pid);
        trace(libc::PTRACE_CONT, pid, 0, 0)
    }

    fn resume(&self, pid: i32, status: i32) -> Option<String> {
        let event = status >> 16;
        if event == libc::PTRACE_EVENT_EXEC {
            self.apply(pid);
        }
        let (request, signal) = match libc::WSTOPSIG(status) {
            _ if event != 0 => (libc::PTRACE_CONT, 0),
            libc::SIGSTOP if is_first_stop(pid) => (libc::PTRACE_CONT, 0),
            // Job control has stopped it, and `SIGCONT` would not wake a thread that is traced.
            _ if signal_of(pid).is_err() => (libc::PTRACE_DETACH, 0),
            signal @ (libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU) => (libc::PTRACE_CONT, signal),
            signal => {
                restart_unless_handled(pid);
                (libc::PTRACE_CONT, signal)
            }
        };
        // It fails only if the thread has been killed.
        let _ = trace(request, pid, 0, signal as u64);
        None
    }
}

/// Shifts the first program's clock, and lets it go.
pub struct AtStart<'a>(pub &'a ShiftedClock);

impl Tracer for AtStart<'_> {
    fn begin(&self, pid: i32) -> io::Result<()> {
        self.0.apply(pid);
        trace(libc::PTRACE_DETACH, pid, 0, 0)
    }

    fn resume(&self, _: i32, _: i32) -> Option<String> {
        None
    }
}

/// A traced thread is woken even by a signal that it ignores, and calls such as `epoll_wait` then fail with `EINTR`.
fn restart_unless_handled(pid: i32) {
    // SAFETY: the request answers with this structure, which is all integers.
    let registers = unsafe { ask::<libc::user_regs_struct>(libc::PTRACE_GETREGS, pid) };
    if registers.is_ok_and(|it| it.orig_rax as i64 >= 0 && it.rax as i64 == -i64::from(libc::EINTR)) {
        let rax = std::mem::offset_of!(libc::user_regs_struct, rax) as u64;
        // It fails only if the thread has been killed.
        let _ = trace(libc::PTRACE_POKEUSER, pid, rax, -ERESTARTNOHAND as u64);
    }
}

/// The signal for which a thread has stopped. There is none if job control has stopped its process.
fn signal_of(pid: i32) -> io::Result<libc::siginfo_t> {
    // SAFETY: the request answers with this structure, which is all integers.
    unsafe { ask(libc::PTRACE_GETSIGINFO, pid) }
}

/// The `SIGSTOP` with which a new thread starts has no sender.
fn is_first_stop(pid: i32) -> bool {
    // SAFETY: the field is an integer, whatever the signal.
    signal_of(pid).is_ok_and(|info| unsafe { info.si_pid() } == 0)
}
