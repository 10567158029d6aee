//! Which functions have summaries, and where they are in the running program.

use probity_binary::{Binary, SymbolKind, is_runtime_library};
use probity_engine::Machine;
use probity_model::{Case, GuestAddress, LoadedModule, gpr};
use rustc_hash::FxHashMap;

use super::Summary::{self, *};
use super::compare::Compare as Comparison;
use super::numbers::Reader;
use super::scanf::From;
use super::search::Search as Seek;

const fn compare(text: bool, bounded: bool, any_case: bool) -> Summary {
    Compare(Comparison { text, bounded, any_case })
}

/// The names of each kind of function, as glibc has them.
static FUNCTIONS: &[(Summary, &str)] = &[
    (
        Opaque,
        "printf fprintf dprintf vprintf vfprintf vdprintf __printf_chk __fprintf_chk __vprintf_chk __vfprintf_chk \
         puts putchar putc fputc fputs fwrite putchar_unlocked putc_unlocked fputc_unlocked fputs_unlocked \
         fwrite_unlocked __overflow fflush fflush_unlocked fclose perror error error_at_line warn warnx \
         asprintf vasprintf __asprintf_chk __vasprintf_chk strerror free setlocale bindtextdomain textdomain gettext \
         dgettext dcgettext getenv tzset strtold __strtold_internal exit abort __assert_fail",
    ),
    (Format, "sprintf snprintf vsprintf vsnprintf __sprintf_chk __snprintf_chk __vsprintf_chk __vsnprintf_chk"),
    (Allocate(1), "malloc"),
    (Allocate(2), "calloc"),
    (Reallocate, "realloc"),
    (Move, "memcpy memmove mempcpy __memcpy_chk __memmove_chk __mempcpy_chk"),
    (Fill, "memset __memset_chk"),
    (CopyText { bounded: false, append: false }, "strcpy stpcpy"),
    (CopyText { bounded: true, append: false }, "strncpy stpncpy"),
    (CopyText { bounded: false, append: true }, "strcat"),
    (CopyText { bounded: true, append: true }, "strncat"),
    (Search(Seek::Length { bounded: false }), "strlen"),
    (Search(Seek::Length { bounded: true }), "strnlen"),
    (Search(Seek::Byte { bounded: true }), "memchr"),
    (Search(Seek::Byte { bounded: false }), "rawmemchr"),
    (Search(Seek::LastByte), "memrchr"),
    (Search(Seek::Character), "strchr strchrnul"),
    (Search(Seek::LastCharacter), "strrchr"),
    (Search(Seek::Set { member: true }), "strcspn strpbrk"),
    (Search(Seek::Set { member: false }), "strspn"),
    (Search(Seek::Text), "strstr"),
    (compare(false, true, false), "memcmp __memcmpeq"),
    (compare(true, false, false), "strcmp"),
    (compare(true, true, false), "strncmp"),
    (compare(true, false, true), "strcasecmp strcasecmp_l"),
    (compare(true, true, true), "strncasecmp strncasecmp_l"),
    (
        Number(Reader::Integer { signed: true }),
        "strtol strtoll strtoimax strtol_l strtoll_l __strtol_internal __strtoll_internal __isoc23_strtol \
         __isoc23_strtoll __isoc23_strtoimax",
    ),
    (
        Number(Reader::Integer { signed: false }),
        "strtoul strtoull strtoumax strtoul_l strtoull_l __strtoul_internal __strtoull_internal __isoc23_strtoul \
         __isoc23_strtoull __isoc23_strtoumax",
    ),
    (Number(Reader::Float { width: 64 }), "strtod strtod_l __strtod_internal"),
    (Number(Reader::Float { width: 32 }), "strtof strtof_l __strtof_internal"),
    (Scan(From::Text), "sscanf __isoc99_sscanf __isoc23_sscanf"),
    (Scan(From::Stream), "fscanf __isoc99_fscanf __isoc23_fscanf"),
    (Scan(From::StandardInput), "scanf __isoc99_scanf __isoc23_scanf"),
];

/// Every block is tested against a filter of this size before the map is asked.
const FILTER: usize = 1 << 14;

const RESOLVER_FUEL: u64 = 100_000;

/// The summarised functions of the modules seen so far.
pub(crate) struct Library {
    summaries: FxHashMap<GuestAddress, Summary>,
    filter: Box<[bool; FILTER]>,
    stdin: Option<u64>,
    modules_seen: usize,
}

impl Library {
    pub fn new() -> Self {
        Self { summaries: FxHashMap::default(), filter: Box::new([false; FILTER]), stdin: None, modules_seen: 0 }
    }

    #[inline]
    pub fn summary_at(&self, address: GuestAddress) -> Option<Summary> {
        if self.filter[address.0 as usize % FILTER] { self.summaries.get(&address).copied() } else { None }
    }

    /// The address of the `FILE` of standard input.
    pub fn stdin(&self) -> Option<u64> {
        self.stdin
    }

    pub fn add(&mut self, address: GuestAddress, summary: Summary) {
        self.filter[address.0 as usize % FILTER] = true;
        self.summaries.entry(address).or_insert(summary);
    }

    /// Reads the symbols of new modules. This may run code in the machine, so call it before a case begins.
    pub fn learn_modules(&mut self, machine: &mut Machine, case: &Case) {
        while let Some(module) = machine.modules().get(self.modules_seen).cloned() {
            // A static executable has the library inside it. A file that cannot be read has no summaries.
            if (self.modules_seen == 0 || is_runtime_library(&module.path))
                && let Ok(binary) = Binary::shared(&module.path)
            {
                self.learn(machine, case, &module, &binary);
            }
            self.modules_seen += 1;
        }
    }

    fn learn(&mut self, machine: &mut Machine, case: &Case, module: &LoadedModule, binary: &Binary) {
        let stdin = binary.symbols_named("_IO_2_1_stdin_").next();
        self.stdin = self.stdin.or(stdin.map(|symbol| module.to_guest(symbol.address).0));
        for (summary, names) in FUNCTIONS {
            for symbol in names.split_whitespace().flat_map(|name| binary.symbols_named(name)) {
                let address = module.to_guest(symbol.address);
                match symbol.kind {
                    _ if module.is_under_test(address) => {}
                    SymbolKind::Function => self.add(address, *summary),
                    SymbolKind::Ifunc => {
                        // A static program at its entry point has yet to look at the CPU, and will resolve anew.
                        self.add(address, Resolver(summary));
                        if let Some(resolved) = resolve(machine, case, address) {
                            self.add(resolved, *summary);
                        }
                    }
                    SymbolKind::Data => {}
                }
            }
        }
    }
}

/// Calls an IFUNC's resolver at the snapshot.
fn resolve(machine: &mut Machine, case: &Case, resolver: GuestAddress) -> Option<GuestAddress> {
    const RED_ZONE: u64 = 128;
    machine.begin(case);
    let cpu = machine.cpu_mut();
    let (return_to, slot) = (cpu.rip, (cpu.gpr[gpr::RSP].checked_sub(RED_ZONE)? & !15).checked_sub(8)?);
    (cpu.rip, cpu.gpr[gpr::RSP]) = (resolver.0, slot);
    machine.write(GuestAddress(slot), &return_to.to_le_bytes()).ok()?;
    let finished = machine.finish_call(RESOLVER_FUEL);
    machine.take_effects();
    finished.ok().map(|_| GuestAddress(machine.cpu().gpr[gpr::RAX]))
}
