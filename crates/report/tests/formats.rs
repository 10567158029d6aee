//! Each format, on one small program's coverage.

use std::collections::BTreeMap;
use std::process::Command;

use probity_coverage::{Coverage, Defect, Frame, Place};
use probity_model::{DefectKind, ModuleAddress};
use probity_report::{Error, Format, Places, Reach, Report, Sample, Threshold, Timeline, describe_defect};

fn render(coverage: &Coverage, format: Format) -> Result<String, Error> {
    let report = Report { coverage: coverage.clone(), ..Report::default() };
    report.render(format).map(|bytes| String::from_utf8(bytes).unwrap())
}

fn sample(folder: &str, unused: &str) -> Coverage {
    let text = format!(
        r#"probity-coverage 1
module "p"
build "01"
file "{folder}/a.c"
lines +1 +2 -3 -5 -6
function 0:1 1000 "main"
blocks +0 -10 +20
branches +-e@0:2
function 0:5 1040 "{unused}"
blocks -0 -8
branches --6@0:6
end"#
    );
    text.parse().unwrap()
}

#[test]
fn text_has_tables_and_keeps_names_harmless() {
    let expected = r"     lines    functions       blocks     branches   module
2/5  40.0%   1/2  50.0%   2/5  40.0%   1/4  25.0%   p

     lines    functions       blocks     branches   file in /src/
2/5  40.0%   1/2  50.0%   2/5  40.0%   1/4  25.0%   a.c

blocks   function that never ran
     2   \u{1b}[2J\n at a.c:5

Total: lines 2/5 (40.0%), functions 1/2 (50.0%), blocks 2/5 (40.0%), branches 1/4 (25.0%)
";
    assert_eq!(render(&sample("/src", r"\u001b[2J\n"), Format::Text).unwrap(), expected);
}

#[test]
fn json_has_totals_and_details() {
    let json: serde_json::Value = render(&sample("/src", "unused"), Format::Json).unwrap().parse().unwrap();
    for (measure, covered, total) in [("lines", 2, 5), ("functions", 1, 2), ("blocks", 2, 5), ("branches", 1, 4)] {
        assert_eq!(json["totals"][measure], serde_json::json!({"covered": covered, "total": total}));
    }
    assert_eq!(json["files"][0]["uncovered_lines"], serde_json::json!([3, 5, 6]));
    assert_eq!(json["modules"][0]["functions"][1]["covered"], false);
}

#[test]
fn genhtml_reads_the_same_totals_from_lcov() {
    let folder = tempfile::tempdir().unwrap();
    let lcov = render(&sample(folder.path().to_str().unwrap(), "pair<int, int>"), Format::Lcov).unwrap();
    assert!(lcov.contains("BRDA:2,0,0,1\nBRDA:2,0,1,0\nBRDA:6,0,0,-\nBRDA:6,0,1,-\nBRF:4\nBRH:1\nDA:1,1\n"), "{lcov}");
    std::fs::write(folder.path().join("a.c"), "\n".repeat(6)).unwrap();
    std::fs::write(folder.path().join("a.info"), lcov).unwrap();
    let Ok(output) = Command::new("genhtml").args(["--branch-coverage", "a.info"]).current_dir(&folder).output() else {
        return;
    };
    assert!(output.status.success(), "{output:?}");
    let summary = String::from_utf8(output.stdout).unwrap();
    for part in ["2 of 5 lines", "1 of 2 functions", "1 of 4 branches"] {
        assert!(summary.contains(part), "{summary}");
    }
}

#[test]
fn without_dwarf_text_says_so_and_lcov_is_refused() {
    let coverage = "probity-coverage 1\nmodule \"p\"\nfunction ? 10 \"sub_10\"\nblocks -0\nend".parse().unwrap();
    let text = render(&coverage, Format::Text).unwrap();
    assert!(text.contains("sub_10 at p+0x10") && text.contains("p has no DWARF"), "{text}");
    assert!(matches!(render(&coverage, Format::Lcov), Err(Error::NoLines("lcov"))));
    assert!(matches!(render(&coverage, Format::Cobertura), Err(Error::NoLines("Cobertura"))));
    assert!(matches!(render(&coverage, Format::Drcov), Err(Error::NoBinary(name)) if name == "p"));
}

#[test]
fn a_defect_shows_its_stack_with_recursion_folded() {
    let frame = |function: &str, line: Option<u32>| {
        let (file, function, module) = (line.map(|_| "a.c".into()), Some(function.into()), Some("libc.so.6".into()));
        Frame { under_test: line.is_some(), place: Place { file, line, function, module, offset: ModuleAddress(16) } }
    };
    let mut stack = vec![frame("malloc", None)];
    stack.extend([frame("list", Some(3)), frame("value", Some(8))].iter().cycle().take(20).cloned());
    stack.extend([frame("main", Some(12)), frame("_start", None)]);
    let defect = Defect::new(DefectKind::StackExhaustion, stack, "Killed by\tSIGSEGV.");
    let expected = r"stack-exhaustion in list at a.c:3
    Killed by\tSIGSEGV.
    input: defects/1
    #0  malloc at libc.so.6+0x10
    #1  list at a.c:3
    #2  value at a.c:8
    ... the same for 18 more frames
    #21 main at a.c:12
";
    assert_eq!(describe_defect(&Defect { input: Some("defects/1".into()), ..defect }), expected);
}

#[test]
fn a_threshold_is_exact_and_never_passes_for_want_of_a_measure() {
    let totals = sample("/src", "unused").totals();
    let shortfall = |text: &str| text.parse::<Threshold>().unwrap().shortfall(&totals, &totals);
    assert_eq!(shortfall("40").unwrap(), None);
    assert_eq!(shortfall("40.01%").unwrap().unwrap(), "lines 2/5 (40.0%) is under 40.01%");
    assert_eq!(shortfall("branches=26").unwrap().unwrap(), "branches 1/4 (25.0%) is under 26%");
    assert!(matches!(shortfall("mcdc=1"), Err(Error::NotMeasured("mcdc"))));
    assert!(["101", "-1", "nan", "", "line=3"].iter().all(|text| text.parse::<Threshold>().is_err()));
}

#[test]
fn the_reach_of_tests_is_read_back_but_only_for_its_own_coverage() {
    let lines = Vec::from_iter((1..=3000).map(|line| format!("+{line}"))).join(" ");
    let coverage: Coverage =
        format!("probity-coverage 1\nmodule \"p\"\nfile \"a.c\"\nlines {lines}\nend").parse().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut places = |count| Vec::from_iter((0..count).map(|_| random.u32(..3000)).chain([0, 7]));
    let tests = BTreeMap::from([0, 1, 3, 50, 9000].map(|count| (format!("test {count}"), places(count))));
    let reach = Reach::new(Places::of(&coverage), vec!["/bin/p".into()], tests, BTreeMap::new());
    let text = reach.to_string();
    assert!(text.contains("\nall abgb\ntest \"test 0\" -\n"), "{text}");
    let suite = tempfile::tempdir().unwrap();
    let load = |text: &str, coverage: &Coverage| {
        std::fs::write(suite.path().join(Reach::FILE_NAME), text).unwrap();
        Reach::load(suite.path(), coverage)
    };
    assert_eq!(load(&text, &coverage).unwrap(), reach);

    assert!(!load(&text, &sample("/src", "unused")).unwrap().to_string().contains("test"));
    let error = |text: String| load(&text, &coverage).unwrap_err().to_string();
    assert!(error(text.replace("all abgb", "all abg")).ends_with("reach.txt\": line 4 is damaged"));
    assert!(error(text.replace("reach 1", "reach 2")).contains("probity-reach 2"));
}

#[test]
fn a_timeline_stays_short_and_keeps_the_end_of_each_search() {
    let mut timeline = Timeline::default();
    timeline.add(&Vec::from_iter((1..=100_000).map(|runs| Sample { runs, edges: runs.isqrt(), seconds: None })));
    timeline.add(&[Sample { runs: 5, edges: 316, seconds: Some(1.5) }]);
    let text = timeline.to_string();
    assert!(text.len() < 1000 && text.ends_with(" 100000:316\nsearch 5:316:1.50\n"), "{text}");
    let suite = tempfile::tempdir().unwrap();
    std::fs::write(suite.path().join(Timeline::FILE_NAME), text).unwrap();
    assert_eq!(Timeline::load(suite.path()).unwrap(), timeline);
}
