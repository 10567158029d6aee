//! `profile`, `cache` and `trace`, judged by counts worked out by hand, and by Valgrind where it is installed.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::project::{Ended, Project};

const BUSY: &str = include_str!("programs/busy.c");
/// One instruction, three calls with their loop, and nine more.
const WALK_INSTRUCTIONS: u64 = 1 + 3 * (4099 + 3) + 9;
const SHAPES: &str = "--I1=4096,2,64 --D1=16384,4,64 --LL=262144,8,64";

fn walk() -> Project {
    let project = Project::new("int main() {}", "");
    project.write("walk.S", include_str!("programs/walk.S"));
    Ended::from(other(&project, "gcc -g -nostdlib -static walk.S -o prog").unwrap()).exits(0);
    project
}

/// `None` if the program is not installed.
fn other(project: &Project, words: &str) -> Option<std::process::Output> {
    let mut words = words.split_whitespace();
    Command::new(words.next()?).args(words).current_dir(project.path("")).output().ok()
}

fn text(project: &Project, name: &str) -> String {
    fs::read_to_string(project.path(name)).unwrap()
}

fn json(project: &Project, words: &str) -> Value {
    let (command, rest) = words.split_once(' ').unwrap();
    project.probity(&format!("{command} --json out.json {rest}"));
    serde_json::from_str(&text(project, "out.json")).unwrap()
}

fn row<'a>(rows: &'a Value, key: &str, value: impl Into<Value>) -> &'a Value {
    let value = value.into();
    rows.as_array().unwrap().iter().find(|row| row[key] == value).unwrap()
}

#[test]
fn a_profile_is_exact() {
    let project = walk();
    let profile = json(&project, "profile -- ./prog");
    assert_eq!(profile["instructions"], WALK_INSTRUCTIONS);
    assert_eq!(row(&profile["functions"], "function", "walk")["instructions"], 3 * 4099);
    assert_eq!(row(&profile["lines"], "line", 30)["instructions"], 3 * 1024);
    assert_eq!((&profile["blocks"][0]["runs"], &profile["blocks"][0]["instructions"]), (&3072.into(), &12288.into()));
    assert_eq!(profile["mix"]["dec"], 3 * 1025);
    assert_eq!(json(&project, "profile -- ./prog crash")["instructions"], WALK_INSTRUCTIONS - 2);
}

#[test]
fn a_profile_follows_threads_children_and_longjmp() {
    let project = Project::new(BUSY, "-pthread");
    project.probity("profile --callgrind out.cg --folded stacks -- ./prog").exits(5).says("done\n");
    let stacks = text(&project, "stacks");
    let within = |end: &str| -> u64 {
        let lines = stacks.lines().map(|line| line.rsplit_once(' ').unwrap());
        lines.filter(|(stack, _)| stack.ends_with(end)).map(|(_, count)| count.parse::<u64>().unwrap()).sum()
    };
    let once = within(";main;escape;escape;escape;work;step");
    assert!(once >= 1000 && once % 1000 == 0, "{stacks}");
    assert_eq!((within(";main;work;step"), within(";step")), (4 * once, 7 * once));
    let graph = text(&project, "out.cg");
    assert!(graph.contains("\ncalls=7000 ") && graph.ends_with(&format!("totals: {}\n", within(""))));
    if let Some(output) = other(&project, "callgrind_annotate --inclusive=yes --threshold=100 out.cg") {
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        let listing = Ended::from(output).exits(0).text.replace(',', "");
        let step = listing.lines().find(|line| line.contains("prog.c:step [")).unwrap();
        assert!(step.trim().starts_with(&format!("{} ", 7 * once)), "{step}");
    }
}

#[test]
fn a_profile_keeps_the_stacks_of_coroutines_apart() {
    let project = Project::new(include_str!("programs/coroutines.c"), "");
    project.probity("profile --folded stacks -- ./prog").exits(0);
    let stacks = text(&project, "stacks");
    let callers = stacks.lines().filter_map(|line| line.split_once(";work "));
    let found = callers.map(|(stack, count)| (stack.rsplit(";main").next().unwrap(), count.parse::<u64>().unwrap()));
    let found = Vec::from_iter(found);
    let once = found[0].1 / 16;
    assert_eq!(found, [(";resume", 16 * once), ("low;yield", 6 * once), ("high;yield", 6 * once)]);
}

#[test]
fn a_process_that_is_killed_or_lives_on_keeps_its_counts_and_is_called_missing() {
    // The child runs `step` 300 times and waits, and the parent 1000 times in all.
    let source = "#include <signal.h>\n#include <unistd.h>\n__attribute__((aligned(256))) void step(void) {}\n\
        __attribute__((aligned(256))) void steps(int count) { while (count--) step(); }\n\
        int main(int count, char **words) { int up[2]; char byte; pipe(up); steps(600); int child = fork();\n\
        if (!child) { steps(300); close(1); close(2); write(up[1], &byte, 1); sleep(count > 2 ? 0 : 3); _exit(0); }\n\
        read(up[0], &byte, 1); steps(400); if (count > 2) wait(0); if (count == 2) kill(child, SIGKILL), raise(SIGKILL); }\n";
    let project = Project::new(source, "");
    for (argument, missing) in [("", 1), ("kill", 2)] {
        let profile = json(&project, &format!("profile --callgrind out.cg -- ./prog {argument}"));
        assert_eq!(row(&profile["blocks"], "function", "step")["runs"], 1300);
        assert_eq!(profile["missing"], missing);
        assert!(text(&project, "out.cg").contains("\ndesc: Incomplete"));
    }
    for (arguments, missing) in [("both end", 0), ("", 1), ("kill", 2)] {
        let misses = json(&project, &format!("cache {SHAPES} -- ./prog {arguments}"));
        let step = row(&misses["functions"], "function", "step");
        // It pushes one word, and its line of code comes from memory once.
        assert_eq!([&misses["missing"], &step["writes"], &step["ll_misses"]], [missing, 1300, 1], "{arguments}");
    }
    assert_eq!(json(&project, "profile -- true")["missing"], 0);
}

#[test]
fn cache_says_how_many_gathers_it_left_out() {
    let source = "int cells[8];\nint main(void) { if (!__builtin_cpu_supports(\"avx2\")) return 0;\n\
        for (int i = 0; i < 7; i++) __asm__ volatile(\"vpxor %%xmm0, %%xmm0, %%xmm0; vpcmpeqd %%xmm1, %%xmm1, %%xmm1;\"\n\
        \"vpgatherdd %%xmm1, (%0, %%xmm0, 4), %%xmm2\" : : \"r\"(cells) : \"xmm0\", \"xmm1\", \"xmm2\");\nreturn 7; }";
    let project = Project::new(source, "");
    assert_eq!(json(&project, "cache -- ./prog")["gathers"], project.shell("./prog").status.unwrap());
}

#[test]
fn misses_are_those_of_cachegrind() {
    let project = walk();
    let misses = json(&project, &format!("cache {SHAPES} --cachegrind ours -- ./prog"));
    assert_eq!(misses["instructions"], WALK_INSTRUCTIONS + 640);
    let line = row(&misses["lines"], "line", 30);
    assert_eq!([&line["reads"], &line["d1_misses"], &line["ll_misses"]], [3072, 3072, 1024]);
    let line = row(&misses["lines"], "line", 12);
    assert_eq!([&line["writes"], &line["d1_misses"], &line["ll_misses"]], [640, 10, 0]);

    let judge = format!("valgrind --tool=cachegrind --cache-sim=yes {SHAPES} --cachegrind-out-file=theirs ./prog");
    if other(&project, &judge).is_some() {
        let summary = |name| -> Vec<u64> {
            text(&project, name).rsplit_once("summary:").unwrap().1.split_whitespace().flat_map(str::parse).collect()
        };
        let (ours, theirs) = (summary("ours"), summary("theirs"));
        // The stack's words may lie in one line or in two.
        assert!(ours.len() == 9 && ours.iter().zip(&theirs).all(|(a, b)| a.abs_diff(*b) <= 1), "{ours:?} {theirs:?}");
        Ended::from(other(&project, "cg_annotate ours").unwrap()).exits(0).says("walk");
    }
    project.probity("cache --D1 1000,4,64 -- ./prog").exits(2).says("multiple of ways times line size");
    project.probity("cache --json no/such -- ./prog").exits(125).says("cannot write \"no/such\"");
}

#[test]
fn repeats_displace_lines_that_the_filter_remembers() {
    // Each pass reads one line, and then clears 16 others, twice what the cache holds.
    let source = "static char near[64] __attribute__((aligned(64))), far[1024] __attribute__((aligned(64)));\n\
        int main(void) { for (int i = 0; i < 100; i++) { char *to = far; long count = sizeof far;\n\
        __asm__ volatile(\"movb %0, %%al; jmp 1f; 1:\" : : \"m\"(near[0]) : \"rax\");\n\
        __asm__ volatile(\"rep stosb\" : \"+D\"(to), \"+c\"(count) : \"a\"(0) : \"memory\"); } }\n";
    let misses = json(&Project::new(source, "-O1"), "cache --D1 512,2,64 -- ./prog");
    assert_eq!([3, 4].map(|line| row(&misses["lines"], "line", line)["d1_misses"].as_u64().unwrap() / 100), [1, 16]);
}

fn instructions(shown: &str) -> Vec<&str> {
    shown.lines().filter(|line| line.trim_start().starts_with("0x")).collect()
}

#[test]
fn a_trace_holds_each_instruction_and_access() {
    let project = walk();
    project.probity("trace -o t -- ./prog").exits(0).says("12,316 instructions and 3,080 memory accesses");
    let shown = project.probity("trace --show t").exits(0).says("walk.S:30  1:  mov al, [rsi]").says("up to 640 times");
    let shown = shown.says("system call exit(0x0, ").text;
    assert_eq!(instructions(&shown).len() as u64, WALK_INSTRUCTIONS);
    let address = |line: &str| u64::from_str_radix(line.split_once("reads 1 at 0x")?.1, 16).ok();
    let read: Vec<_> = shown.lines().filter_map(address).collect();
    assert_eq!(read, Vec::from_iter((0..3072).map(|index| read[0] + index % 1024 * 64)));
    let calls = project.probity("trace --show t --detail calls").text;
    assert_eq!(calls.matches("  call walk (prog)\n  return to _start (prog)\n").count(), 3);

    let outer = project.probity("trace --show t --function _start").text;
    project.probity("trace -o outer --module prog --function _start -- ./prog").says(" 19 instructions");
    assert_eq!(instructions(&outer).len(), instructions(&project.probity("trace --show outer").text).len());
}

#[test]
fn a_trace_ends_at_the_fault() {
    let project = walk();
    for (options, count) in [("", WALK_INSTRUCTIONS as usize - 1), ("--last 50", 50), ("--last 1", 1)] {
        assert_eq!(project.probity(&format!("trace -o t {options} -- ./prog crash")).status, None);
        let shown = project.probity("trace --show t").exits(0).text;
        assert!(shown.ends_with("reads 4 at 0x8\n  killed by SIGSEGV\n"), "{shown}");
        assert_eq!(instructions(&shown).len(), count);
    }
}

#[test]
fn a_trace_follows_threads_and_children_and_survives_damage() {
    let project = Project::new(BUSY, "-pthread");
    project.probity("trace -o t --module prog -- ./prog").exits(5);
    let shown = project.probity("trace --show t --detail calls").exits(0).text;
    assert_eq!(shown.matches("call step (prog)").count(), 7000);
    let actors: std::collections::BTreeSet<_> = shown.lines().filter(|line| line.starts_with("process")).collect();
    assert_eq!(actors.len(), 4);

    let whole = fs::read(project.path("t")).unwrap();
    project.write("t", &whole[..whole.len() - 3]);
    project.probity("trace --show t --detail calls").exits(0).says("call step").says("the trace is incomplete");
    for place in (16..whole.len()).step_by(whole.len() / 30) {
        let mut damaged = whole.clone();
        damaged[place] ^= 0xa5;
        project.write("t", damaged);
        assert!(matches!(project.probity("trace --show t --detail calls").status, Some(0 | 2)));
    }
    project.write("t", "probity trace 2\n");
    project.probity("trace --show t").exits(2).says("version 2");
    project.probity("trace --show prog").exits(2).says("not a trace");
}

#[test]
fn caches_are_simulated_at_fixed_addresses() {
    let project = Project::new("int main(void) { return personality(-1) == 0x40000; }", "");
    let is_allowed = project.shell("setarch -R ./prog").text.is_empty();
    project.probity("cache -- ./prog").exits(is_allowed.into());
}

#[test]
fn a_thread_that_still_runs_at_the_end_loses_no_record() {
    let project = Project::new(include_str!("programs/unjoined.c"), "-O1 -fno-inline -pthread");
    for ending in ["exit", "abort", "replace"] {
        project.probity(&format!("trace -o t --function step -- ./prog {ending}"));
        let shown = project.probity("trace --show t").exits(0).text;
        assert_eq!(shown.matches("writes 1 at").count(), 100, "{ending}");
        let misses = json(&project, &format!("cache {SHAPES} -- ./prog {ending}"));
        assert_eq!(row(&misses["lines"], "line", 10)["d1_misses"], 100, "{ending}");
        project.probity(&format!("profile --callgrind out.cg -- ./prog {ending}"));
        assert!(text(&project, "out.cg").contains("\ncalls=100 "), "{ending}");
    }
    for ending in ["exit", "abort"] {
        project.probity(&format!("trace -o t --last 5 -- ./prog {ending}"));
        let shown = project.probity("trace --show t").exits(0).text;
        assert!(instructions(&shown).len() == 5 && !shown.contains("cpuid"), "{shown}");
    }
}

#[test]
fn a_vfork_child_that_outlives_its_parent_leaves_the_trace_whole() {
    let source = "#include <pthread.h>\n#include <unistd.h>\n\
        static int ends[2]; static volatile int has_started;\n\
        static void *lend(void *it) {\n\
        if (!vfork()) close(ends[1]), has_started = 1, alarm(20),\n\
        read(ends[0], &it, 1), write(1, \"alive\", 5), _exit(0); }\n\
        int main(void) { pthread_t other; pipe(ends); pthread_create(&other, 0, lend, 0);\n\
        while (!has_started) usleep(1000); }\n";
    let project = Project::new(source, "-pthread");
    project.shell("probity trace -o t -- ./prog | cat").says("alive");
    project.probity("trace --show t --detail syscalls").exits(0).says("exit with status 0");
}
