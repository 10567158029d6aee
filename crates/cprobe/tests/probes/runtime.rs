//! The runtime loses nothing, however a program is linked and however it ends.

use probity_coverage::source::{SourceCoverage, UnitError};

use crate::support::{Folder, assert_lines, compilers};

#[test]
fn threads_children_libraries_and_sigkill_lose_nothing() {
    let library = "int plug(int x) {\nif (x)\nreturn 1; // yes\nreturn 2; // no\n}";
    let source =
        "#include <dlfcn.h>\n#include <pthread.h>\n#include <signal.h>\n#include <sys/wait.h>\n#include <unistd.h>
        __attribute__((constructor(100))) static void early(void) {} // yes
        static void *work(void *x) {
            return x; // yes
        }
        int main(void) {
            pthread_t thread;
            pthread_create(&thread, 0, work, 0);
            pthread_join(thread, 0);
            if (fork() == 0)
                _exit(0); // yes
            wait(0);
            void *library = dlopen(\"./lib.so\", RTLD_NOW);
            ((int (*)(int))dlsym(library, \"plug\"))(1);
            dlclose(library);
            raise(SIGKILL); // yes
            return 0; // no
        }";
    let folder = Folder::with(&[("a.c", source), ("lib.c", library)]);
    folder.cc("gcc -O2 -shared -fPIC ./lib.c -o ./lib.so");
    folder.cc("gcc -O2 -w -pthread ./a.c -o ./a -ldl");
    assert_eq!(folder.run("./a").status.code(), None);
    let files = folder.take_coverage().files;
    assert_eq!(files.len(), 2);
    for (path, file) in files {
        assert_lines(&file, if path.ends_with("lib.c") { library } else { source });
    }
}

#[test]
fn a_crash_is_placed_in_its_function_and_in_the_callers() {
    for crash in ["*v[n]", "100 / (n - 1)", "strlen(v[n])", "(*&v[n])[1]", "n > 5 ? 1 : v[n][2]", "*v[n] ? 3 : idle"] {
        let source = format!(
            "#include <string.h>\nvolatile int idle;
            static int work(int n, char **v) {{ // yes
                idle = 1; // yes
                idle = {crash}; // yes
                idle = 2; // no
                if (idle > 7) // no
                    return 1; // no
                return 2; // no
            }}
            int main(int n, char **v) {{ // yes
                idle = 3; // yes
                idle = work(n, v); // yes
                return idle; // no
            }}"
        );
        let folder = Folder::with(&[("a.c", &source)]);
        for compiler in compilers() {
            folder.cc(&format!("{compiler} -O2 -masm=intel ./a.c -o ./a"));
            assert_eq!(folder.run("./a").status.code(), None, "{compiler}: {crash}");
            assert_lines(&folder.take_file("a.c"), &source);
        }
    }
}

#[test]
fn a_trap_that_was_not_foreseen_makes_no_later_line_seem_to_have_run() {
    let source = "#define _GNU_SOURCE\n#include <fenv.h>\nvolatile double zero, result;
        int main(int n, char **v) {
            feenableexcept(FE_DIVBYZERO | FE_OVERFLOW); // yes
            zero = 1e300;
            if (n) result = zero * zero;
            result = 1; // no
            return 0; // no
        }";
    let folder = Folder::with(&[("a.c", source)]);
    folder.cc("gcc -O2 ./a.c -o ./a -lm");
    assert_eq!(folder.run("./a").status.code(), None);
    assert_lines(&folder.take_file("a.c"), source);
}

#[test]
fn no_probe_is_lost_wherever_it_lies_among_the_others() {
    // Each function has seven probes, so that their first ones come to every offset in 256.
    let function = |index| format!("void f{index}(void) {{\n{}}}\n", "other(); // yes\n".repeat(7));
    let calls: String = (0..256).map(|index| format!("f{index}(); // yes\n")).collect();
    let source =
        format!("void other(void);\n{}int main(void) {{\n{calls}}}", String::from_iter((0..256).map(function)));
    let folder = Folder::with(&[("a.c", &source), ("b.c", "void other(void) {}")]);
    for (compiler, dialect) in [("gcc", "att"), (compilers().pop().unwrap(), "intel")] {
        folder.cc(&format!("{compiler} -Og -masm={dialect} ./a.c ./b.c -o ./a"));
        folder.output("./a");
        assert_lines(&folder.take_file("a.c"), &source);
    }
}

#[test]
fn any_linker_command_will_do() {
    let folder =
        Folder::with(&[("a.c", "int b(void); int main(void) { return b(); }"), ("b.c", "int b(void) { return 0; }")]);
    for (first, second, link) in
        [("-O2", "-O2", "-static -Wl,--gc-sections"), ("-flto", "-flto", "-flto"), ("-flto", "-O0", "-no-pie")]
    {
        folder.cc(&format!("gcc {first} -c ./a.c -o ./a.o"));
        folder.cc(&format!("gcc {second} -c ./b.c -o ./b.o"));
        folder.output("gcc-ar rcs libb.a b.o");
        folder.output(&format!("gcc {link} a.o libb.a -o a"));
        folder.output("./a");
        let files = folder.take_coverage().files;
        assert!(files.len() == 2 && files.values().all(|file| file.lines()[&1]), "{link}");
    }
}

#[test]
fn a_store_of_another_format_is_left_alone() {
    let folder = Folder::with(&[("a.c", "int main(void) { return 0; }")]);
    folder.cc("gcc ./a.c -o ./a");
    std::fs::create_dir(folder.path("store")).unwrap();
    std::fs::write(folder.path("store/probity-store"), "99\n").unwrap();
    let run = folder.run("./a");
    assert!(run.status.success() && run.stderr.starts_with(b"probity: cannot write to the store"));
    assert_eq!(std::fs::read_dir(folder.path("store/units")).map_or(0, Iterator::count), 0);
}

#[test]
fn without_an_operating_system_the_hook_hands_over_the_bytes() {
    let source = "int work(int x) {\nif (x)\nreturn 1; // yes\nreturn 2; // no\n}";
    let board = "#include <stdio.h>
        int work(int); void probity_dump(void (*)(const void *, size_t, void *), void *);
        static void put(const void *bytes, size_t count, void *port) { fwrite(bytes, 1, count, port); }
        int main(void) { work(1); probity_dump(put, stdout); }";
    let folder = Folder::with(&[("a.c", source), ("board.c", board)]);
    for compiler in compilers() {
        folder.cc(&format!("{compiler} -ffreestanding -O2 -c ./a.c -o ./a.o"));
        folder.output("gcc board.c a.o -o a");
        let dump = folder.run("./a").stdout;
        assert!(!folder.path("store").exists());
        assert_lines(SourceCoverage::from_dump(&dump).unwrap().files.values().next().unwrap(), source);

        assert!((0..dump.len()).all(|length| SourceCoverage::from_dump(&dump[..length]).is_err()));
        assert_eq!(SourceCoverage::from_dump(b"probity-unit 2 0\n"), Err(UnitError::Version(2)));
        for at in 0..dump.len() {
            let mut damaged = dump.clone();
            damaged[at] ^= 0x55;
            let _ = SourceCoverage::from_dump(&damaged);
        }
    }
}

#[test]
fn nothing_runs_after_a_cleanup_that_exits() {
    for scope in ["{ int x GUARD = 1; n += x; }", "{ int x GUARD; }", "for (int x GUARD = 0; x < n; x++) n--;"] {
        let source = format!(
            "#include <stdlib.h>\n#define GUARD __attribute__((__cleanup__(leave)))
            static void leave(int *x) {{ exit(0); }}
            static int work(int n) {{
                {scope}
                n++; // no
                return n; // no
            }}
            int main(int n, char **v) {{
                n = work(n); // yes
                return n; // no
            }}"
        );
        let folder = Folder::with(&[("a.c", &source)]);
        folder.cc("gcc -O2 ./a.c -o ./a");
        folder.output("./a");
        assert_lines(&folder.take_file("a.c"), &source);
    }
}

#[test]
fn the_users_function_may_exit_though_it_has_a_name_of_the_c_library() {
    let source =
        "void log(const char *);\nint main(int n, char **v) {\nn++; // yes\nlog(\"x\"); // yes\nreturn n; // no\n}";
    let folder = Folder::with(&[("a.c", source), ("b.c", "void exit(int); void log(const char *text) { exit(0); }")]);
    folder.cc("gcc -O2 -w ./a.c ./b.c -o ./a");
    folder.output("./a");
    assert_lines(&folder.take_file("a.c"), source);
}

#[test]
fn a_program_with_borrowed_rights_writes_no_store() {
    // Only root can give a file capabilities, so this stands in for the kernel's word.
    let kernel = "#include <elf.h>\nunsigned long getauxval(unsigned long type) { return type == AT_SECURE; }";
    let folder = Folder::with(&[("a.c", "int main(void) { return 0; }"), ("kernel.c", kernel)]);
    folder.cc("gcc -O2 ./a.c ./kernel.c -o ./a");
    folder.output("./a");
    assert!(!folder.path("store").exists());
}

#[test]
fn thread_sanitizer_sees_no_race_in_probes() {
    let source = "#include <pthread.h>
        static void *work(void *x) {
            return x && x != &x ? 0 : x; // yes
        }
        int main(void) {
            pthread_t threads[2];
            for (int i = 0; i < 2; i++) pthread_create(threads + i, 0, work, 0);
            for (int i = 0; i < 2; i++) pthread_join(threads[i], 0);
        }";
    let folder = Folder::with(&[("a.c", source)]);
    folder.cc("--mcdc gcc -fsanitize=thread ./a.c -o ./a");
    // Its older runtimes cannot start where addresses are much randomised.
    folder.output("setarch -R ./a");
    assert_lines(&folder.take_file("a.c"), source);
}
