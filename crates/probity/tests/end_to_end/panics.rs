//! Panics of Rust and Go, which end in an exit status.

use crate::project::Project;

const ECHOED: &str = "\nthread 'main' (7) panicked at a.rs:1:1:\nno\n";

fn build(project: &Project, flags: &str) {
    project.write("prog.rs", include_str!("programs/panics.rs"));
    project.shell(&format!("rustc --edition 2021 {flags} prog.rs")).exits(0);
}

fn generated(flags: &str) -> Project {
    let project = Project::new("int main(void) {}", "");
    build(&project, flags);
    for seed in ["index", "divide", "thread", "vector", "caught", "x", &format!("e{ECHOED}")] {
        project.write(&format!("seeds/{}", &seed[..1]), seed);
    }
    project.probity("gen --max-runs 7 --jobs 1 --inputs seeds -- ./prog").exits(1);
    project
}

/// The input, the kind and the place of each.
fn defects(project: &Project) -> Vec<String> {
    let describe = |defect: &serde_json::Value| {
        let [kind, file] = ["kind", "file"].map(|key| defect[key].as_str().unwrap().rsplit('/').next().unwrap());
        let input = std::fs::read_to_string(project.input_of(defect)).unwrap();
        format!("{input} {kind} {file}:{}", defect["line"])
    };
    let mut all = Vec::from_iter(project.defects().iter().map(describe));
    all.sort();
    all
}

#[test]
fn each_panic_that_ends_a_rust_program_is_a_defect() {
    let project = generated("-g");
    let places = ["d division-by-zero prog.rs:10", "i abort prog.rs:8", "t abort prog.rs:11", "v abort prog.rs:13"];
    assert_eq!(defects(&project), places);
    assert!(project.defects().iter().any(|it| it["detail"] == "panicked: in a thread"));
    let firsts = Vec::from_iter(project.inputs().into_values().filter_map(|input| input.first().copied()));
    assert!(b"cxe".iter().all(|first| firsts.contains(first)), "{firsts:?}");
    project.probity("test").exits(0).says("still there: the program panicked").says("fixed: 0 of 4");
    project.shell("probity check -- ./prog <seeds/v").exits(101).says("abort in prog::pick at ").says("prog.rs:13\n");
    project.shell("probity check -- ./prog <seeds/c").exits(0).says("no defects found");
    project.probity("debug abort-prog_pick-1 -- -batch -ex backtrace").says("in prog::pick");

    project.write("one.abnf", "input = \"i\"\n");
    project.probity("grammar cover one.abnf --criterion terminal -o all -- ./prog").exits(1).says("crash: `i`");

    build(&project, "-g --cfg mended");
    project
        .probity("test --update")
        .exits(1)
        .says("expected status 101, but the program panicked")
        .says("fixed: 1 of 4");
    for command in ["test", "gen --max-runs 1 --jobs 1 -- ./prog"] {
        let ended = project.probity(command).exits(1).says("is never accepted as expected");
        assert!(!ended.text.contains("--update"), "{}", ended.text);
    }
}

#[test]
fn a_panic_that_was_caught_or_passed_on_is_not_blamed_for_the_end() {
    let project = Project::new("int main(void) {}", "");
    build(&project, "-g");
    for seed in ["a", "r"] {
        project.write(&format!("seeds/{seed}"), seed);
    }
    project.probity("gen --max-runs 2 --jobs 1 --inputs seeds -- ./prog").exits(1).says("RecvError").says("SIGABRT");
    assert_eq!(defects(&project), ["a abort prog.rs:22", "r abort prog.rs:21"]);
    project.shell("probity check -- ./prog <seeds/r").exits(101).says("prog.rs:21\n    panicked: called `Result");
    project.shell("probity check -- ./prog <seeds/a").says("prog.rs:22\n    killed by SIGABRT");
    project.write("echoed", format!("e{ECHOED}"));
    project.shell("probity check -- ./prog <echoed").exits(101).says("no defects found");

    build(&project, "--test");
    let checked = project.probity("check -- ./prog --test-threads=1 --nocapture").exits(101).says("1 passed; 1 failed");
    assert!(!checked.text.contains("panicked: "), "{}", checked.text);
}

#[test]
fn check_sees_a_panic_that_the_programs_own_hook_reports() {
    let project = Project::new("int main(void) {}", "");
    let check = |input| project.shell(&format!("printf {input} | probity check -- ./prog"));
    build(&project, "-g");
    check("hi").exits(101).says("abort in prog::pick at ").says("prog.rs:8\n    panicked: the program's own hook");
    check("hc").exits(0).says("no defects found");
    check("hcx").exits(101).says("no defects found");
    build(&project, "-C strip=symbols");
    check("hi").exits(101).says("panicked: the program's own hook");
    check("hx").exits(101).says("no defects found");
}

#[test]
fn gen_sees_a_panic_that_the_programs_own_hook_reports() {
    let project = Project::new("int main(void) {}", "");
    build(&project, "-g");
    // The last four are no defects, though `hs` panics inside the seal.
    let seeds = ["hi and more", "pi and yet more", "hd", "hw", "pv", "hc", "hcx", "hx", "hs"];
    seeds.iter().enumerate().for_each(|(index, seed)| project.write(&format!("seeds/{index}"), seed));
    project.probity("gen --max-runs 9 --jobs 1 --inputs seeds -- ./prog").exits(1).says("the program's own hook");
    let places = ["hd abort prog.rs:10", "hi abort prog.rs:8", "hw abort prog.rs:34", "pv abort prog.rs:13"];
    assert_eq!(defects(&project), places);
    let tests = Vec::from_iter(project.inputs().into_values());
    let has = |bytes: &[u8]| tests.iter().any(|input| input.iter().any(|byte| bytes.contains(byte)));
    assert!(has(b"c") && has(b"x") && has(b"s") && !has(b"idwv"), "{tests:?}");
    project.probity("test").exits(0).says("still there: the program panicked").says("fixed: 0 of 4\n");

    // `hd` now exits with 0, and `hw` with 101.
    build(&project, "-g --cfg mended");
    project.probity("test").says("prog.rs:10): fixed").says("prog.rs:34): fixed").says("fixed: 2 of 4\n");
    project.probity("gen --max-runs 1 --jobs 1 -- ./prog").exits(1);
    let left = defects(&project);
    assert_eq!(
        Vec::from_iter(places.into_iter().filter(|it| left.iter().any(|own| own == it))),
        [places[1], places[3]]
    );
}

#[test]
fn a_slow_hook_is_not_taken_for_a_slow_run() {
    let project = Project::new("int main(void) {}", "");
    let source = "fn main() {
        std::panic::set_hook(Box::new(|_| (0..2_000_000).for_each(|turn| _ = std::hint::black_box(turn))));
        let byte = std::io::Read::bytes(std::io::stdin()).next();
        if let Some(Ok(b'!')) = byte { panic!() }
        if let Some(Ok(b'?')) = byte { panic!() }
    }";
    project.write("prog.rs", source);
    project.shell("rustc --edition 2021 -g prog.rs").exits(0);
    project.probity("gen --max-runs 3000 --jobs 1 -- ./prog").exits(1);
    assert_eq!(defects(&project), ["! abort prog.rs:4", "? abort prog.rs:5"]);
}

#[test]
fn a_stripped_build_that_aborts_has_the_same_places() {
    let found = defects(&generated("-O -C panic=abort -C strip=symbols"));
    let places = ["c abort prog.rs:14", "d division-by-zero prog.rs:10", "i abort prog.rs:8", "t abort prog.rs:11"];
    assert_eq!(found[..4], places);
}

#[test]
fn a_report_that_is_only_passed_on_is_no_defect() {
    let source =
        "#include <stdio.h>\nint main(void) { for (int c; (c = getchar()) >= 0;) fputc(c, stderr); return 101; }";
    let project = Project::new(source, "");
    project.write("seeds/a", ECHOED);
    project.probity("gen --max-runs 1 --jobs 1 --inputs seeds -- ./prog").exits(0);
    project.shell("probity check -- ./prog <seeds/a").exits(101).says("no defects found");
}

#[test]
fn a_guard_that_aborts_while_unwinding_does_not_hide_the_panics() {
    let project = Project::new("int main(void) {}", "");
    let source = "struct Guard;
        impl Drop for Guard { fn drop(&mut self) { if std::thread::panicking() { std::process::abort() } } }
        fn main() {
            let (byte, _guard) = (std::io::Read::bytes(std::io::stdin()).next(), Guard);
            if let Some(Ok(b'a')) = byte { panic!() }
            if let Some(Ok(b'b')) = byte { panic!() }
        }";
    project.write("prog.rs", source);
    project.shell("rustc --edition 2021 -g prog.rs && mkdir seeds && printf a >seeds/a && printf b >seeds/b").exits(0);
    project.probity("gen --max-runs 3 --jobs 1 --inputs seeds -- ./prog").exits(1);
    assert_eq!(defects(&project), ["a abort prog.rs:5", "b abort prog.rs:6"]);
}
