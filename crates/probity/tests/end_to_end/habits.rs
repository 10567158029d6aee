//! What makes probity fit a shell and a project: `probity.toml`, masks, accepted defects, gdb, completions and pipes.

use std::fs;
use std::process::Stdio;

use crate::project::{COMMANDS, Ended, Project};

const FRAGILE: &str = r#"
    #include <stdio.h>
    #include <stdlib.h>
    #include <time.h>
    int main(int argc, char **argv) {
        int c = getchar();
        if (c == '!') {
            printf("%s %s %d %d\n", argv[0], getenv("WORD"), !!fopen("fixture", "r"), !!fopen(argv[1], "w"));
            fflush(stdout);
            abort();
        }
        printf("%s at %ld\n", c == 'a' ? ANSWER : "other", (long)time(0));
    }"#;

fn fragile() -> Project {
    Project::new(FRAGILE, "-DANSWER=\"old\"")
}

#[test]
fn a_project_needs_no_options() {
    let project = Project::new(COMMANDS, "");
    let config = "\u{feff}suite = 'tests/s'\r\n[gen]\r\ncommand = ['./prog', '@@']\r\nmax-runs = 2_000\r\njobs = 1\r\n\
                  env = ['A=1', 'B=2']\r\nfaults = false\r\n[test]\r\njunit = 'r.xml'\r\n[report]\r\nformat = 'lcov'\r\n\
                  [cov]\r\npid = 2147483647\r\n[grammar.gen]\r\ncount = 3\r\n";
    project.write("probity.toml", config);
    project.probity("gen").exits(0).says("to tests/s");
    project.shell("grep -c -e A=1 -e B=2 -e @@ tests/s/suite.json").says("3");
    project.probity("test").exits(0);
    assert!(project.path("r.xml").exists());
    project.probity("report").exits(0).says("end_of_record");
    project.write("g.bnf", "<a> ::= \"x\"\n");
    assert_eq!(project.probity("grammar gen g.bnf").exits(0).text, "x\nx\nx\n");

    // The command line replaces a value, a list, and what it conflicts with.
    project.probity("report --format json").exits(0).says("\"totals\"");
    project.probity("gen -o other --env C=3 -- ./prog").exits(0);
    project.shell("grep -c -e A=1 -e C=3 -e @@ other/suite.json").says("1");
    project.probity("cov -- true").exits(0);
    project.probity("test --no-config").exits(2).says("probity-suite");
}

#[test]
fn a_mistake_in_the_file_is_named_by_line() {
    let project = fragile();
    for (config, message) in [
        (&b"[gen]\n\ntime = 'soon'"[..], "probity.toml:3: `time` cannot be \"soon\": expected a time"),
        (b"[gen]\nmax_runs = 1", "probity.toml:2: `probity gen` has no `max_runs`, only: command, "),
        (b"[tests]", "probity.toml:1: `probity` has no `tests`"),
        (b"[gen]\ncommand = './prog -x'", "probity.toml:2: `command` takes a list"),
        (b"[gen]\nfaults = 1", "probity.toml:2: `faults` takes true or false"),
        (b"[gen]\nmask = [\n'a',\n'\\d']", "probity.toml:4: `mask` cannot be"),
        (b"[report]\nformat = 'pdf'", "expected one of text, html, json"),
        ("\nsuite = \u{201c}s\u{201d}".as_bytes(), "straight quotes"),
        ("suite\u{a0}= 's'".as_bytes(), "no-break space"),
        (b"\xff\xfe[\0", "UTF-8"),
        (b"[gen]\nstart = 'a'", "note: probity.toml:2 adds --start=a"),
    ] {
        project.write("probity.toml", config);
        project.probity("gen -- ./prog").exits(2).says(message);
        project.probity("gen --help").exits(0);
    }
}

#[test]
fn a_mask_gives_up_only_what_it_matches() {
    let project = fragile();
    project.build(FRAGILE, "-DANSWER=\"new\" -o changed");
    let steps = ["gen --max-runs 2000 --jobs 1 --mask [0-9]+ -- ./prog", "test --mask [0-9]+ --update"];
    for (is_new, masking) in [(true, steps[0]), (false, steps[0]), (false, steps[1])] {
        let _ = fs::remove_dir_all(project.path("probity-suite"));
        if !is_new {
            project.probity("gen --max-runs 2000 --jobs 1 -- ./prog").says("unchecked");
            project.probity("test --program changed").exits(0);
        }
        project.probity(masking);
        assert!(!project.probity("test").exits(0).text.contains("partly"), "{masking}");
        project.probity("test --program changed").exits(1).says("+ new at <masked>");
    }
}

#[test]
fn an_accepted_defect_stays_so_when_its_line_moves() {
    let project = fragile();
    let generate = || project.probity("gen --max-runs 2000 --jobs 1 --mask [0-9]+ -- ./prog");
    generate().exits(1);
    project.probity("accept nothing").exits(2).says("no defect named nothing");
    project.probity("accept probity-suite/defects/abort-main-1 --reason meant").exits(0);
    project.build(&format!("\n\n{FRAGILE}"), "-DANSWER=\"old\"");
    generate().exits(0).says("accepted: meant");
    assert_eq!(project.defects()[0]["accepted"], "meant");
    project.probity("test").exits(0).says("accepted): still there");
    project.probity("accept abort-main-1 --undo").exits(0);
    generate().exits(1);
}

#[test]
fn gdb_reruns_a_case_in_its_surroundings_and_confined() {
    let project = fragile();
    project.write("fixture", "");
    project.write("keep/precious", "kept");
    let options = "--max-runs 2000 --jobs 1 --mask [0-9]+ --env WORD=hello --file fixture";
    project.probity(&format!("gen {options} -- ./prog {}", project.path("keep/precious").display())).exits(1);
    let ended = project.probity("debug abort-main-1 -- -batch -ex run -ex backtrace").exits(0);
    assert_eq!(ended.says("SIGABRT").says("prog.c:10").text.matches("prog hello 1 0").count(), 2);
    assert_eq!(fs::read(project.path("keep/precious")).unwrap(), b"kept");
    project.probity("debug main-1 -- -batch").exits(0).says("Breakpoint 1, main");
}

#[test]
fn a_heap_defect_is_replayed_with_the_suites_modules() {
    let project = Project::new("int work(int c) { return c ? 0 : 1; }", "-shared -fPIC -o libwork.so");
    let library = "#include <stdlib.h>\nint work(int c) { char *p = malloc(4); free(p); return c == 'x' ? *p : 0; }";
    project.build(library, "-shared -fPIC -o libwork.so");
    project.build("int main(void) { work(getchar()); }", "-include stdio.h -L. -lwork -Wl,-rpath,$ORIGIN");
    project.write("seeds/x", "x");
    project.generate("--module prog --inputs seeds").exits(1).says("use-after-free in main");
    project.shell("cp prog renamed").exits(0);
    project.probity("test").exits(0).says("still there");
    project.probity("test --program renamed").exits(0).says("still there");
}

#[test]
fn shells_and_man_read_what_is_printed_for_them() {
    let project = fragile();
    let complete = "source <(probity completions bash); COMP_WORDS=(probity gen --max-r); COMP_CWORD=2; \
                    _probity probity --max-r gen; echo ${COMPREPLY[@]}";
    project.write("complete", complete);
    assert_eq!(project.shell("bash complete").exits(0).text, "--max-runs\n");
    assert!(!project.probity("completions zsh").exits(0).text.contains("gen-worker"));
    let page = project.shell("probity man | groff -man -Tascii -P-cbou -ww -rLL=200n").exits(0);
    assert!(!page.says("probity grammar cover").says("--max-runs N").text.contains("warning:"));
}

#[test]
fn no_color_switches_colour_off() {
    let project = fragile();
    let has_colour = |variables| project.shell(&format!("{variables} probity gen --help")).text.contains('\x1b');
    assert!(has_colour("NO_COLOR= CLICOLOR_FORCE=1") && !has_colour("NO_COLOR=1 CLICOLOR_FORCE=1"));
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let project = fragile();
    project.write("g.bnf", "<a> ::= \"x\" | \"y\" <a>\n");
    project.write("bad", "z");
    project.probity("trace -o t --last 9 -- true").exits(0);
    let commands = "gen --max-runs 2000 --jobs 1 --mask [0-9]+ -- ./prog;report;export -o out;accept abort-main-1;doctor;\
                    man;completions bash;--help;trace --show t;shake -- true;cc --emit gcc -DANSWER=0 prog.c;\
                    grammar lint g.bnf;grammar count g.bnf;grammar gen g.bnf;grammar parse g.bnf bad;\
                    grammar cover g.bnf --criterion terminal -o c;grammar mutate g.bnf -o m;test";
    for words in commands.split(';') {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ended = Ended::from(project.command(words).stdin(Stdio::null()).stdout(writer).output().unwrap());
        assert!(matches!(ended.status, Some(0 | 141)), "{words}: {:?} {}", ended.status, ended.text);
        assert!(!ended.text.contains("pipe") && !ended.text.contains("panic"), "{words}: {}", ended.text);
    }
}
