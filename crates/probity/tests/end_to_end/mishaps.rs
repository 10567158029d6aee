//! Full disks, leftovers of killed commands, other people's folders and newer formats. Nothing may be lost to them.

use std::fs;
use std::os::unix::fs::symlink;

use crate::project::{COMMANDS, Project};

fn with_suite() -> Project {
    let project = Project::new(COMMANDS, "-O0");
    project.probity("gen --max-runs 200 --jobs 1 -- ./prog").exits(0);
    project
}

#[test]
fn a_full_disk_spoils_nothing_and_each_command_says_so() {
    let project = with_suite();
    if project.shell("mkdir disk && unshare -Urm mount -t tmpfs none disk").status != Some(0) {
        return eprintln!("not tested here: no small disk can be mounted");
    }
    project.build(&COMMANDS.replace("unknown", "changed"), "-o changed");
    let script = r#"
        mount -t tmpfs -o size=1m none disk && cp -r probity-suite disk/suite && cp prog disk && echo x >input || exit
        probity export disk/suite -o disk/export && probity cov --mode jit -o disk/store -- ./prog input
        echo earlier >disk/report && cp -r disk before && cat /dev/zero >disk/filler
        fails() { probity "$@" 2>&1 | grep -q 'No space left' || { echo "no complaint: $*"; exit 1; }; }
        fails gen --max-runs 9 -o disk/suite -- ./prog
        fails test disk/suite --update --program changed
        fails merge probity-suite -o disk/suite
        fails export disk/suite -o disk/export
        fails report disk/suite -o disk/report
        fails test disk/suite --junit disk/report
        fails cov --counts -o disk/store -- ./prog input
        probity cov --counts -o disk/store -- ./prog input
        [ $? = 2 ] && diff -r -x filler -x corpus -x counts before disk && rm disk/filler &&
            probity gen --max-runs 9 -o disk/suite -- ./prog && probity report disk/store"#;
    project.write("script", script);
    project.shell("unshare -Urm sh script").exits(0);
}

#[test]
fn an_export_that_was_killed_is_done_again() {
    let project = with_suite();
    project.write("export/.probity-draft/data/list", "half");
    project.probity("export -o export").exits(0);
    assert!(!project.path("export/.probity-draft").exists());
    project.shell("export/run.sh").exits(0);
}

#[test]
fn what_is_not_ours_is_not_overwritten() {
    let project = with_suite();
    project.write("site/index.html", "mine");
    let before = project.files("");
    project.probity("cov -o site -- ./prog").exits(125).says("left alone");
    project.probity("cov -o probity-suite -- ./prog").exits(125).says("left alone");
    project.probity("report --format html -o site").exits(2).says("left alone");
    project.probity("trace -o prog -- ./prog").exits(125).says("the program itself");
    assert!(project.files("") == before);
    for _ in 0..2 {
        project.probity("report --format html -o page/").exits(0);
    }
}

#[test]
fn a_result_goes_through_a_link_or_to_a_descriptor() {
    let project = with_suite();
    project.write("real", "");
    symlink("real", project.path("link")).unwrap();
    project.shell("chmod 600 real && probity report -o link && test -L link && stat -c %a real").exits(0).says("600");
    project.shell("probity report -o /dev/stdout | cmp - real").exits(0);
    project.probity("profile --json missing/file -- ./prog").exits(125).says("cannot write");
}

#[test]
fn a_newer_file_is_refused_and_kept() {
    let project = with_suite();
    project.probity("export -o export").exits(0);
    let writers = ["gen --max-runs 1 -- ./prog", "merge probity-suite -o probity-suite"];
    for (file, format, commands) in [
        ("probity-suite/coverage.txt", "probity-coverage", &writers[..]),
        ("probity-suite/reach.txt", "probity-reach", &writers),
        ("probity-suite/timeline.txt", "probity-timeline", &writers),
        ("probity-suite/.probity-work/corpus", "probity-corpus", &writers[..1]),
        ("export/data/format", "probity-export", &["export -o export"]),
    ] {
        let (ours, newer) = (fs::read(project.path(file)).unwrap(), format!("{format} 12\nunheard of\n"));
        project.write(file, &newer);
        for command in commands {
            project.probity(command).exits(2).says(&format!("{file}: is {format} version 12"));
        }
        assert_eq!(fs::read_to_string(project.path(file)).unwrap(), newer);
        project.write(file, ours);
    }
}

#[test]
fn a_link_in_place_of_the_coverage_is_not_followed() {
    let project = with_suite();
    project.shell("ln -sf /dev/null probity-suite/coverage.txt").exits(0);
    project.probity("merge probity-suite -o merged").exits(2).says("not a regular file");
}
