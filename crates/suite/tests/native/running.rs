//! What a program is given, and what is gathered from it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use probity_model::{Case, Fixture, Target};
use probity_suite::{Backend, End, Entry, Error, Files, Sandbox, find_program};

use crate::{build, gcc, sandboxes, stdout, words};

pub fn shell() -> Target {
    let env = vec!["PATH=/usr/bin:/bin".into()];
    Target {
        program: find_program("sh".as_ref(), "/".as_ref()),
        argv0: "sh".into(),
        args: vec!["-c".into()],
        env,
        ..Target::default()
    }
}

pub fn script(text: &str) -> Case {
    Case { args: vec![text.into()], ..Case::default() }
}

#[test]
fn a_program_gets_exactly_what_the_target_says() {
    let mut built = build(
        r#"#include <fcntl.h>
        #include <signal.h>
        #include <stdio.h>
        #include <sys/stat.h>
        #include <unistd.h>
        int main(int argc, char **argv, char **env) {
            while (*argv) printf("%s|", *argv++);
            while (*env) printf("%s|", *env++);
            struct stat input;
            fstat(0, &input);
            int open_files = 0;
            for (int fd = 0; fd < 1024; fd++) open_files += fcntl(fd, F_GETFD) >= 0;
            printf("%s|%d|%d|%d|", getcwd(0, 0), S_ISREG(input.st_mode), open_files, signal(SIGPIPE, SIG_DFL) == SIG_DFL);
            FILE *file = fopen("input", "r") ?: stdin;
            for (int c; (c = getc(file)) != EOF;) putc(c, stderr);
            return 7;
        }"#,
    );
    built.target.argv0 = OsString::from_vec(b"odd\xff".to_vec());
    built.target.env = vec!["B=1".into(), "A=".into()];
    let case = Case { input: b"in\0put".to_vec(), args: vec![b"".to_vec(), b"a b".to_vec()] };
    for (fixed, seen) in
        [("-x", "-x||a b|B=1|A=|/tmp/probity|1|3|1|"), ("-f@@", "-finput||a b|B=1|A=|/tmp/probity|0|3|1|")]
    {
        built.target.args = vec![fixed.into()];
        for mut sandbox in sandboxes(&built.target) {
            let run = sandbox.run(&case).unwrap();
            assert_eq!(run.stdout.escape_ascii().to_string(), format!(r"odd\xff|{seen}"));
            assert_eq!((run.end, &run.stderr, run.files.len()), (End::Exit(7), &case.input, 0));
        }
    }
}

#[test]
fn changes_are_gathered_and_then_undone() {
    let fixture = |name: &str| Fixture { name: name.into(), contents: b"old\n".to_vec() };
    let target = Target { fixtures: ["d/same", "d/changed", "gone"].map(fixture).to_vec(), ..shell() };
    let changes = "echo new >>d/changed; rm gone; mkdir e; echo x >e/f; ln -s / l; mkfifo p; >a.gcda; chmod 0 e/f e .";
    let expected = [
        ("d/changed", Entry::File(b"old\nnew\n".to_vec())),
        ("e", Entry::Folder),
        ("e/f", Entry::File(b"x\n".to_vec())),
        ("gone", Entry::Removed),
        ("l", Entry::Link(b"/".to_vec())),
        ("p", Entry::Special),
    ];
    for mut sandbox in sandboxes(&target) {
        let run = sandbox.run(&script(changes)).unwrap();
        assert_eq!(run.files, Files::from(expected.clone().map(|(name, entry)| (name.into(), entry))));
        assert_eq!(stdout(&sandbox.run(&script("ls -A; cat d/changed")).unwrap()), "d\ngone\nold\n");
    }
}

#[test]
fn pipelines_devices_and_signals_among_its_own_processes_work() {
    let text = "echo b a | tr ' ' '\n' | sort >/dev/stdout; head -c 1 /dev/urandom >/dev/null; cat /dev/stdin; \
                sleep 60 & kill $!; wait $!; echo $?";
    for mut sandbox in sandboxes(&shell()) {
        let run = sandbox.run(&Case { input: b"c\n".to_vec(), ..script(text) }).unwrap();
        assert_eq!(stdout(&run), "a\nb\nc\n143\n", "{:?}", sandbox.backend());
    }
}

#[test]
fn temporary_files_are_private_to_a_run() {
    let name = tempfile::tempdir_in("/tmp").unwrap().path().display().to_string();
    let case = script(&format!("mkdir {name} && echo x >{name}/f && cat {name}/f"));
    for mut sandbox in sandboxes(&shell()).into_iter().filter(|sandbox| sandbox.backend() == Backend::Namespaces) {
        for _ in 0..2 {
            assert_eq!(stdout(&sandbox.run(&case).unwrap()), "x\n");
            assert!(!std::path::Path::new(&name).exists());
        }
    }
}

#[test]
fn tmpfile_works_in_both_kinds() {
    let built = build("#include <stdio.h>\nint main() { FILE *f = tmpfile(); putc(9, f); rewind(f); return getc(f); }");
    for mut sandbox in sandboxes(&built.target) {
        let run = sandbox.run(&Case::default()).unwrap();
        assert_eq!((run.end, run.files.len()), (End::Exit(9), 0), "{:?}", sandbox.backend());
    }
}

#[test]
fn libraries_and_named_files_under_tmp_are_not_hidden() {
    let [libraries, programs] = [(); 2].map(|()| tempfile::tempdir_in("/tmp").unwrap());
    let data = tempfile::NamedTempFile::new_in("/tmp").unwrap();
    let (library, program) = (libraries.path().join("libanswer.so"), programs.path().join("program"));
    gcc("int answer(void) { return 42; }", &library, &["-shared", "-fPIC"]);
    let source =
        "#include <unistd.h>\nint answer(void); int main(int n, char **v) { return answer() + access(v[1], R_OK); }";
    gcc(source, &program, &[library.to_str().unwrap()]);
    for mut sandbox in sandboxes(&Target { program, args: vec![data.path().into()], ..Target::default() }) {
        assert_eq!(sandbox.run(&Case::default()).unwrap().end, End::Exit(42));
    }
}

#[test]
fn what_cannot_be_run_is_an_error_and_not_a_result() {
    let file = tempfile::Builder::new().tempfile().unwrap();
    let target = Target { program: file.path().into(), ..Target::default() };
    for mut sandbox in sandboxes(&target) {
        assert!(sandbox.run(&words("x")).unwrap_err().to_string().contains("Permission denied"));
    }
    drop(file);
    assert!(matches!(Sandbox::new(&target), Err(Error::CannotRun { .. })));
    let escaping = vec![Fixture { name: "../outside".into(), contents: Vec::new() }];
    assert!(matches!(Sandbox::new(&Target { fixtures: escaping, ..shell() }), Err(Error::Invalid { .. })));
}
