//! Builds with a sanitizer. Each report is made to end the run by SIGABRT, which no test expects and no update accepts.

use probity_base::show;
use probity_binary::Sanitizer;
use probity_model::Target;

use super::put_first;
use crate::expectation::lines;
use crate::{End, NativeRun};

/// LeakSanitizer stops the program with `ptrace`, which the sandbox refuses. `malloc` is to fail as libc's does.
const OPTIONS: &str = "halt_on_error=1:abort_on_error=1:detect_leaks=0:allocator_may_return_null=1";
/// libFuzzer brings UBSan's runtime along, whose handlers would turn every crash into an abort.
const NO_HANDLERS: &str = "handle_segv=0:handle_sigbus=0:handle_sigfpe=0";

/// Shadow memory, red zones and freed blocks that are held back take this many times the memory, and this much more.
const MEMORY_FACTOR: u64 = 4;
const MORE_MEMORY: u64 = 512 << 20;
const SLOWDOWN: u32 = 3;

const MOST_LINES: usize = 60;
const LONGEST_LINE: usize = 300;

pub fn prepare(target: &mut Target, sanitizer: Sanitizer) {
    let variable = match sanitizer {
        Sanitizer::Undefined => return put_first(target, "UBSAN_OPTIONS", format!("{OPTIONS}:{NO_HANDLERS}")),
        Sanitizer::Address => "ASAN_OPTIONS",
        Sanitizer::Memory => "MSAN_OPTIONS",
        Sanitizer::Thread => "TSAN_OPTIONS",
        Sanitizer::Leak => "LSAN_OPTIONS",
    };
    // The driver of a harness is preloaded, and replaces nothing that the sanitizer does.
    put_first(target, variable, format!("{OPTIONS}:verify_asan_link_order=0"));
    put_first(target, "UBSAN_OPTIONS", OPTIONS);
    target.limits.memory = target.limits.memory.saturating_mul(MEMORY_FACTOR).saturating_add(MORE_MEMORY);
    target.limits.timeout = target.limits.timeout.saturating_mul(SLOWDOWN);
}

/// The report that ended a run, up to its summary, as lines that are safe to print.
pub fn report(run: &NativeRun) -> Option<Vec<String>> {
    if run.end != End::Signal(libc::SIGABRT) {
        return None;
    }
    let text = lines(&run.stderr).map(|line| show(line[..line.len().min(LONGEST_LINE)].trim_ascii_end()));
    let mut rest = text.skip_while(|line| !line.contains("Sanitizer: ") && !line.contains(": runtime error: "));
    let mut report = vec!["a sanitizer reports:".to_owned(), rest.next()?];
    for line in rest.take(MOST_LINES).filter(|line| !line.is_empty()) {
        let is_last = line.starts_with("SUMMARY: ");
        report.push(line);
        if is_last {
            break;
        }
    }
    Some(report)
}
