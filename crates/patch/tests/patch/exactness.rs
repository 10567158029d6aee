//! What probes record is what the processor executed, even in a run that crashes.

use iced_x86::FlowControl;
use probity_binary::Binary;
use probity_coverage::{Coverage, ModuleCoverage};
use probity_model::ModuleAddress;

use crate::random;
use crate::workshop::{Outcome, Workshop, is_installed, names};

/// Single-steps `./p ARGUMENT`, and adds what it did to the store `judge`.
fn step(shop: &Workshop, argument: u64) -> Outcome {
    let outcome = shop.native(&format!("LD_BIND_NOW=1 LD_PRELOAD=./stepper.so exec ./p {argument}"));
    let log = std::fs::read(shop.path("steps")).unwrap();
    let words: Vec<_> = log.as_chunks().0.iter().map(|&word| ModuleAddress(u64::from_le_bytes(word))).collect();
    let steps = &words[1..=words[0].0 as usize];
    let binary = Binary::open(&shop.path("p")).unwrap();
    let recorder = shop.store("judge").recorder(&binary.module_file(), false).unwrap();
    for (index, &address) in steps.iter().enumerate() {
        let instruction = binary.decoder(&(address..address + 15)).decode();
        let end = ModuleAddress(instruction.next_ip());
        recorder.mark_block(address..end);
        if instruction.flow_control() == FlowControl::ConditionalBranch {
            recorder.mark_branch(address, steps[index + 1] != end);
        }
    }
    outcome
}

/// Asserts that all that was measured is right, and gives the share of blocks and branches that was.
#[track_caller]
fn compare(found: &Coverage, truth: &Coverage, case: &str) -> f64 {
    let [found, truth]: [&ModuleCoverage; 2] = [found, truth].map(|coverage| &coverage.modules["p"]);
    for (entry, function) in &found.functions {
        let expected = &truth.functions[entry];
        for (start, ran) in &function.blocks {
            assert_eq!(*ran, expected.blocks[start], "{case}: the block at {start:?}");
        }
        for (site, branch) in &function.branches {
            assert_eq!(*branch, expected.branches[site], "{case}: the jump at {site:?}");
        }
    }
    for (file, lines) in &found.lines {
        assert!(lines.iter().all(|(line, ran)| truth.lines[file][line] == *ran), "{case}");
    }
    let size = |module: &ModuleCoverage| (module.totals().blocks.total + module.totals().branches.total) as f64;
    size(found) / size(truth)
}

#[test]
fn random_programs_are_measured_exactly() {
    let compilers =
        ["gcc -O0", "gcc -O2", "gcc -Os -no-pie -fno-pie", "clang -O0", "clang -O2", "gcc -O1 -fcf-protection"];
    let shop = Workshop::new("gcc -shared -fPIC stepper.c -o stepper.so");
    let rounds = std::env::var("PROBITY_SEEDS").map_or(1, |rounds| rounds.parse().unwrap());
    for (compiler, seed) in compilers.into_iter().filter(|it| is_installed(it)).cycle().zip(0..rounds * 6) {
        std::fs::write(shop.path("p.c"), random::program(seed)).unwrap();
        shop.must(&format!("rm -rf judge probed rewritten; {compiler} -g -w p.c -o p"));
        shop.rewrite("p", "q");
        // Later runs start from a store in which some probes have fired.
        for argument in [seed, 5, 6, 1234 + seed] {
            let case = format!("{compiler}, seed {seed}, argument {argument}");
            let expected = step(&shop, argument);
            assert_eq!(shop.probed("probed", &["p"], &format!("exec ./p {argument}")), expected, "{case}");
            assert_eq!(shop.native(&format!("PROBITY_COV=rewritten exec ./q {argument}")), expected, "{case}");
            let (found, truth) = (shop.coverage("probed"), shop.coverage("judge"));
            assert_eq!(shop.coverage("rewritten"), found, "{case}");
            let share = compare(&found, &truth, &case);
            assert!(share > 0.97, "{case}: only {share} is measured");
            let missing = &found.modules["p"].unmeasured.lines;
            assert!(compiler != "gcc -O0" || missing.len() <= 1, "{case}: {missing:?}");
        }
    }
}

#[test]
fn data_in_the_text_is_left_alone_and_is_not_measured() {
    for flags in ["", "-O2 -no-pie", "-s"] {
        let shop = Workshop::new(&format!("gcc {flags} data_in_text.c -o p"));
        shop.rewrite("p", "q");
        let expected = shop.must("./p");
        assert_eq!(shop.probed("store", &["p"], "./p").text, expected, "{flags}");
        assert_eq!(shop.must("./q"), expected, "{flags}");
        let coverage = shop.coverage("store");
        assert!(coverage.functions().all(|function| function.is_covered()), "{flags}");
        assert!(coverage.modules["p"].unmeasured.functions.len() >= 2, "{flags}");
    }
}

#[test]
fn exceptions_and_long_jumps_pass_through_probes() {
    for flags in ["-O0", "-O2 -s"] {
        let shop = Workshop::new(&format!("g++ {flags} unwinding.cpp -o p"));
        shop.rewrite("p", "q");
        let expected = shop.native("./p");
        assert_eq!(shop.probed("store", &["p"], "./p"), expected);
        assert_eq!(shop.native("./q"), expected);
        assert_eq!(shop.coverage("probity-cov"), shop.coverage("store"));
        assert!(flags != "-O0" || shop.ran("store") == names("Noisy::~Noisy jumper main thrower"));
    }
}

#[test]
fn a_crash_in_moved_code_is_placed_in_its_block() {
    let shop = Workshop::new("gcc -g moved_fault.c -o p");
    assert_eq!(shop.probed("store", &["p"], "exec ./p").status.code(), None);
    assert_eq!(shop.lines("store"), [3, 5, 7]);
}

#[test]
fn a_last_line_with_no_room_for_a_probe_is_measured() {
    let shop = Workshop::new("gcc -g cramped.c -o p");
    shop.probed("store", &["p"], "./p");
    assert_eq!(shop.lines("store"), [3, 5, 6, 7, 9]);
}

#[test]
fn lines_after_a_crash_are_not_measured_if_the_debug_file_came_too_late() {
    let split = "objcopy --only-keep-debug p debug && objcopy -S --add-gnu-debuglink=debug p && mv debug later";
    let shop = Workshop::new(&format!("gcc -g server.c -o p -pthread && {split}"));
    let crash = || shop.probed("store", &["p"], "printf x | ./p");
    crash();
    shop.must("mv later debug");
    probity_binary::keep_debug_files(&shop.store("store")).unwrap();
    assert_eq!(shop.lines_of_on_x("store"), [32]);
    assert!(shop.coverage("store").modules["p"].unmeasured.lines.iter().any(|it| it.line == 36));
    crash();
    assert_eq!(shop.lines_of_on_x("store"), [32, 34, 35]);
}
