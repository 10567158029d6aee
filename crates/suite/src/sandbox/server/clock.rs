//! Shows one run another date and time of day, so that output which depends on them is seen to vary.
//!
//! No namespace covers the real-time clock. Programs read it through the vDSO, so the new process is stopped before
//! its first instruction, and the vDSO's symbols are pointed at functions that subtract from the true time.

use object::elf::Sym64;
use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};

use super::sys;

/// Seconds that change the year, month, day, weekday, hour, minute and second alike.
const SHIFT: u32 = ((530 * 24 + 12) * 60 + 31) * 60 + 29;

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

    /// Changes a child that asked to be traced and has called `execve`, and lets it go. If it `runs_probity`, that
    /// calls `execve` once more to become the program, and gets a new vDSO.
    pub fn apply(&self, pid: i32, runs_probity: bool) {
        sys::await_stop(pid);
        let trace = |request: u32, address, word| {
            // SAFETY: none of the requests touches this process's memory.
            unsafe { sys::keyed(libc::SYS_ptrace, [request.into(), pid as u64, address, word]) }
        };
        if runs_probity && trace(libc::PTRACE_CONT, 0, 0).is_ok() {
            sys::await_stop(pid);
        }
        let vector = std::fs::read(format!("/proc/{pid}/auxv")).unwrap_or_default();
        let base = vector.chunks_exact(16).find(|pair| pair[..8] == libc::AT_SYSINFO_EHDR.to_ne_bytes());
        if let Some(Ok(base)) = base.map(|pair| pair[8..].try_into().map(u64::from_ne_bytes)) {
            // A kernel that refuses the first word refuses all, and the run keeps the true clock.
            let _ = self
                .0
                .iter()
                .try_for_each(|&(offset, word)| trace(libc::PTRACE_POKETEXT, base + offset, word).map(drop));
        }
        let _ = trace(libc::PTRACE_DETACH, 0, 0);
    }
}
