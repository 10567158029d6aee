use std::collections::BTreeMap;

use probity_binary::Symbolizer;
use probity_coverage::{Count, Coverage};
use probity_model::Probe;

use crate::support::{Build, address_of, installed};
use crate::tracer::Tracee;

fn measure(build: &Build, program: &str, argument: &str) -> Coverage {
    let tracee = Tracee::start(&build.path(program), address_of(&build.open("p"), "main"), argument);
    Symbolizer::new().coverage(&tracee.modules(), tracee.probes()).unwrap()
}

fn lines(build: &Build, coverage: &Coverage) -> BTreeMap<u32, bool> {
    let mut files = coverage.lines();
    assert_eq!(files.len(), 1);
    files.remove(build.path("lines.c").to_str().unwrap()).unwrap()
}

#[test]
fn lines_and_branches_agree_with_gcov() {
    let plain = Build::new("gcc -O0 -g", "lines.c", "");
    let judge = Build::new("gcc -O0 --coverage", "lines.c", "");
    for argument in ["", "1 2.", "x!", "z"] {
        let report = judge.shell(&format!("rm -f *.gcda; ./p '{argument}'; gcov -b -c -t *.gcda"));
        let expected = report.lines().filter_map(|row| {
            let mut fields = row.split(':').map(str::trim);
            let (count, line) = (fields.next().filter(|&count| count != "-")?, fields.next()?.parse().ok()?);
            Some((line, count != "#####"))
        });
        let coverage = measure(&plain, "p", argument);
        assert_eq!(lines(&plain, &coverage), expected.collect(), "{argument:?}");

        let branches = report.lines().filter(|row| row.starts_with("branch"));
        let branches: Count = branches.map(|row| !row.contains("never") && !row.contains("taken 0")).collect();
        assert_eq!(coverage.totals().branches, branches, "{argument:?}");
        let functions = report.lines().filter(|row| row.starts_with("function"));
        assert_eq!(coverage.totals().functions, functions.map(|row| !row.contains("called 0")).collect());
    }
}

#[test]
fn a_line_is_not_covered_by_code_that_it_shares_with_others() {
    let source = include_str!("programs/merged.c");
    let never: Vec<u32> = (1..).zip(source.lines()).filter(|it| it.1.ends_with("never */")).map(|it| it.0).collect();
    let folding = installed(&["ld.gold"]).into_iter().map(|_| "-ffunction-sections -fuse-ld=gold -Wl,--icf=all");
    for flags in folding.chain([""]) {
        let build = Build::new("gcc -O1 -g", "merged.c", flags);
        let lines = measure(&build, "p", "").lines().into_values().next().unwrap();
        assert!(never.iter().all(|line| lines.get(line) != Some(&true)), "{flags}: {lines:?}");
        assert_eq!([17, 18, 21].map(|line| lines[&line]), [true, false, true], "{flags}");
        assert!(!flags.is_empty() || lines[&6] && !lines[&11]);
    }
}

#[test]
fn every_way_of_storing_dwarf_gives_the_same_coverage() {
    let separate = "&& objcopy --only-keep-debug --compress-debug-sections p p.debug \
                    && objcopy --strip-all --add-gnu-debuglink=p.debug p q";
    for compiler in installed(&["gcc", "clang"]) {
        let variants = [("-gdwarf-5", "p"), ("-gdwarf-4", "p"), ("-g -gz", "p"), (&format!("-g {separate}"), "q")];
        let results = variants.map(|(rest, program)| {
            let build = Build::new(compiler, "lines.c", rest);
            let coverage = measure(&build, program, "1");
            let never: Vec<_> = coverage.functions().filter(|function| !function.is_covered()).collect();
            assert_eq!((never.len(), &*never[0].name), (1, "never_called"), "{compiler} {rest}");
            assert_eq!(never[0].source.as_ref().unwrap().line, 11);
            (lines(&build, &coverage), coverage.totals())
        });
        assert_eq!((results[0].0[&7], results[0].0[&13]), (true, false));
        assert!(results.iter().all(|result| *result == results[0]), "{compiler}");
    }
}

#[test]
fn stripping_loses_only_lines_and_a_stale_debug_file_is_ignored() {
    let rest = "&& objcopy --only-keep-debug p p.debug && objcopy -S --add-gnu-debuglink=p.debug p q && echo >>p.debug";
    let build = Build::new("gcc -g -Wl,--build-id=none", "lines.c", rest);
    let (full, stripped) = (measure(&build, "p", "1"), measure(&build, "q", "1"));
    assert_eq!(stripped.totals(), probity_coverage::Totals { lines: Count::default(), ..full.totals() });
    assert_eq!(stripped.modules["q"].build, full.modules["p"].build);
}

#[test]
fn code_that_ran_outside_the_graph_is_added() {
    let build = Build::new("gcc -O2", "flow.c", "");
    let binary = build.open("p");
    let modules = Tracee::start(&build.path("p"), address_of(&binary, "main"), "").modules();
    let padding = binary.function_bounds(address_of(&binary, "tail")).unwrap().end;
    let (start, end) = (modules[0].to_guest(padding), modules[0].to_guest(padding + 2));
    let totals = |probes: &[Probe]| Symbolizer::new().coverage(&modules, probes.iter().copied()).unwrap().totals();
    let (before, after) =
        (totals(&[]), totals(&[Probe::Block { start, end }, Probe::Branch { site: start, taken: true }]));
    assert_eq!(after.blocks, Count { covered: 1, total: before.blocks.total + 1 });
    assert_eq!(after.branches, Count { covered: 1, total: before.branches.total + 2 });
}

#[test]
fn standard_templates_are_left_out() {
    let build = Build::new("g++ -g", "throw.cpp", "");
    let modules = Tracee::start(&build.path("p"), address_of(&build.open("p"), "main"), "").modules();
    let coverage = Symbolizer::new().coverage(&modules, []).unwrap();
    assert_eq!(Vec::from_iter(coverage.functions().map(|function| &function.name)), ["shop::price", "main"]);
    assert_eq!(coverage.lines().len(), 1);
}
