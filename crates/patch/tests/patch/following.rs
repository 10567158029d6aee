//! Probe mode follows a command into its children and libraries, and leaves its behaviour alone.

use std::os::unix::process::ExitStatusExt;

use crate::workshop::{Workshop, is_installed, names};

const BUILD: &str = "gcc -g host.c -o p -pthread -ldl && gcc -g -shared -fPIC library.c -o libplug.so";

#[test]
fn children_signals_and_opened_libraries_are_followed() {
    let shop = Workshop::new(BUILD);
    let script = "env -i ./p fork | cat; ./p dlopen; ./p protect; env | sort; ls /proc/self/fd; exit 7";
    assert_eq!(shop.probed("store", &[], script), shop.native(script));
    let expected = "after_protecting called constructed in_child in_handler load_often main mappings";
    assert_eq!(shop.ran("store"), names(expected));
    assert_eq!(shop.skipped("store"), [""; 0]);
}

#[test]
fn only_a_selected_program_that_runs_on_is_named_as_a_survivor() {
    let shop = Workshop::new("true");
    assert!(shop.probed("ending", &[], "sleep 20 & kill $!").status.success());
    assert_eq!(shop.skipped("ending"), [""; 0]);
    for (module, survivors) in [("other", 0), ("sleep", 1)] {
        let start = "sleep 20 & until [ $(cat /proc/$!/comm) = sleep ]; do :; done; echo $!";
        // The tracer lets go when its thread ends.
        let started = std::thread::scope(|scope| scope.spawn(|| shop.probed(module, &[module], start)).join().unwrap());
        shop.must(&format!("kill {}", started.text));
        assert_eq!(shop.skipped(module).len(), survivors, "{module}");
    }
}

#[test]
fn the_store_outlives_sigkill_a_rebuild_and_a_move() {
    let debug_file = "objcopy --only-keep-debug p p.debug && objcopy --strip-all --add-gnu-debuglink=p.debug p";
    let shop = Workshop::new(&format!("{BUILD} && {debug_file}"));
    assert_eq!(shop.probed("store", &["p"], "exec ./p kill").status.signal(), Some(libc::SIGKILL));
    probity_binary::keep_debug_files(&shop.store("store")).unwrap();
    let before = shop.coverage("store");
    assert!(before.totals().lines.covered > 0);

    shop.must("rm p.debug && gcc -O1 host.c -o p -pthread -ldl");
    assert_eq!(shop.probed("store", &["p"], "./p protect").text, "protected\n");
    assert_eq!(shop.skipped("store"), ["the store holds a different build of it"]);
    shop.must("mv store moved && rm p");
    assert_eq!(shop.coverage("moved"), before);
    assert_eq!(shop.ran("moved"), names("before_kill main"));
}

#[test]
fn many_processes_share_a_store_that_does_not_grow() {
    let shop = Workshop::new(BUILD);
    shop.rewrite("p", "q");
    let run = "for way in fork protect kill fork protect kill; do ./q $way >/dev/null & done 2>&1; wait; find probity-cov -type f | sort | xargs wc -c";
    assert_eq!(shop.must(run), shop.must(run));
    assert_eq!(shop.ran("probity-cov"), names("after_protecting before_kill in_child in_handler main"));
}

#[test]
fn static_and_musl_programs_are_measured() {
    for compiler in
        ["gcc -static", "gcc -static-pie", "musl-gcc -static", "musl-gcc"].into_iter().filter(|it| is_installed(it))
    {
        let shop = Workshop::new(&format!("{compiler} host.c -o p -pthread"));
        shop.rewrite("p", "q");
        assert_eq!(shop.probed("store", &["p"], "./p protect").text, "protected\n", "{compiler}");
        assert_eq!(shop.must("./q protect"), "protected\n", "{compiler}");
        for store in ["store", "probity-cov"] {
            assert!(shop.ran(store).is_superset(&names("after_protecting main")), "{compiler}");
            assert!(!shop.ran(store).contains("in_child"), "{compiler}");
        }
        assert_eq!(shop.skipped("store"), [""; 0], "{compiler}");
    }
}

#[test]
fn a_setuid_child_runs_without_probes_and_is_named() {
    let shop = Workshop::new(&format!("{BUILD} && chmod u+s p"));
    assert_eq!(shop.probed("store", &["p"], "./p protect").text, "protected\n");
    assert!(shop.skipped("store")[0].contains("setuid"));
    assert!(shop.coverage("store").modules.is_empty());
}

#[test]
fn a_leak_checker_can_trace_its_own_process() {
    let shop = Workshop::new("true");
    for flags in ["", "-static-libasan -s"] {
        let build = format!("rm -rf store; gcc -fsanitize=address {flags} host.c -o p -pthread -ldl && ./p protect");
        if shop.native(&build).status.success() {
            assert_eq!(shop.probed("store", &["p"], "./p protect"), shop.native("./p protect"), "{flags}");
            assert!(!flags.is_empty() || shop.ran("store").contains("after_protecting"));
        }
    }
}
