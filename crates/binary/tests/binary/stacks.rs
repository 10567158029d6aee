use probity_binary::Symbolizer;
use probity_coverage::{Defect, Frame};
use probity_model::{DefectKind, GuestAddress, LoadedModule, Probe};

use crate::support::{Build, address_of, installed};
use crate::tracer::Tracee;

fn crash(build: &Build, program: &str, argument: &str) -> Vec<Frame> {
    let tracee = Tracee::start(&build.path(program), address_of(&build.open("p"), "main"), argument);
    tracee.run_to_fault();
    let (mut symbolizer, modules) = (Symbolizer::new(), tracee.modules());
    let backtrace = symbolizer.unwind(&tracee.cpu(), &modules, |address, into| tracee.read(address, into));
    symbolizer.frames(&backtrace, &modules)
}

/// Checks the functions under test on the stack, and that the line with the comment `mark` is blamed.
fn check(build: &Build, source: &str, argument: &str, mark: &str, functions: &[&str]) {
    let stack = crash(build, "p", argument);
    let own = stack.iter().filter(|frame| frame.under_test).map(|frame| frame.place.function.as_deref().unwrap());
    assert_eq!(Vec::from_iter(own), functions, "{mark}: {stack:#?}");
    let text = std::fs::read_to_string(build.path(source)).unwrap();
    let line = text.lines().position(|line| line.contains(&format!("/* {mark} */"))).unwrap() as u32 + 1;
    let place = Defect::new(DefectKind::Abort, stack, "").place;
    assert_eq!((place.file.as_deref(), place.line), (build.path(source).to_str(), Some(line)), "{mark}");
}

#[test]
fn faults_are_blamed_on_the_innermost_line_under_test() {
    let compilers = [
        "gcc -O0",
        "gcc -O2 -gdwarf-4",
        "gcc -O2 -static",
        "gcc -O0 -fno-asynchronous-unwind-tables",
        "clang -O2",
        "musl-gcc -O2 -static",
    ];
    for compiler in installed(&compilers) {
        println!("{compiler}");
        let build = Build::new(compiler, "crash.c", "-g -w");
        check(&build, "crash.c", "d", "divide", &["divide", "fail", "main"]);
        for (argument, mark) in [("a", "assert"), ("j", "jump"), ("l", "library")] {
            check(&build, "crash.c", argument, mark, &["fail", "main"]);
        }
    }
}

#[test]
fn fortify_wrappers_signal_frames_and_a_full_stack_are_seen_through() {
    let build = Build::new("gcc -O2 -g -w -D_FORTIFY_SOURCE=2", "crash.c", "");
    check(&build, "crash.c", "far too long", "fortify", &["fail", "main"]);
    check(&build, "crash.c", "s", "handler", &["handler", "fail", "main"]);
    let stack = crash(&build, "p", "r");
    assert_eq!(stack.len(), 64);
    assert!(stack.iter().all(|frame| frame.place.function.as_deref() == Some("recurse")));
}

#[test]
fn a_stripped_program_is_blamed_by_address() {
    for compiler in ["gcc -O2 -w", "gcc -O2 -w -static"] {
        let build = Build::new(compiler, "crash.c", "&& strip p -o q");
        let place = Defect::new(DefectKind::Abort, crash(&build, "q", "a"), "").place;
        assert_eq!(build.open("p").function_name(place.offset), "fail", "{compiler}");
        assert_eq!((place.file, place.module.as_deref()), (None, Some("q")));
    }
}

#[test]
fn standard_libraries_are_not_blamed() {
    for compiler in ["g++ -g -O0", "g++ -g -O2", "g++ -g -O2 -static"] {
        check(&Build::new(compiler, "throw.cpp", ""), "throw.cpp", "x", "at", &["shop::price", "main"]);
    }
    for compiler in ["rustc -g -Cpanic=abort", "rustc -O -Cpanic=abort"] {
        let stack = crash(&Build::new(compiler, "panic.rs", ""), "p", "x");
        let place = Defect::new(DefectKind::Abort, stack.clone(), "").place;
        assert_eq!(place.function.as_deref(), Some("panic::pick"), "{stack:#?}");
        assert_eq!(place.line, compiler.contains("-g").then_some(3));
    }
}

#[test]
fn an_address_belongs_to_the_library_that_was_loaded_there_last() {
    let build = Build::new("gcc -shared -fPIC", "lines.c", "&& gcc -shared -fPIC -Dmain=later lines.c -o q");
    let range = GuestAddress(0)..GuestAddress(1 << 20);
    let modules = ["p", "q"].map(|name| LoadedModule {
        path: build.path(name),
        bias: 0,
        range: range.clone(),
        under_test: vec![range.clone()],
    });
    let start = GuestAddress(address_of(&build.open("q"), "later").0);
    let mut symbolizer = Symbolizer::new();
    assert_eq!(symbolizer.function_name(start, &modules).as_deref(), Some("later"));
    let coverage = symbolizer.coverage(&modules, [Probe::Block { start, end: GuestAddress(start.0 + 1) }]).unwrap();
    let ran =
        |name: &str| coverage.modules[name].functions.values().any(|function| function.blocks.values().any(|&ran| ran));
    assert_eq!(["p", "q"].map(ran), [false, true]);
}
