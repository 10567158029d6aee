//! Rewritten libraries, and what cannot be rewritten.

use crate::workshop::{Workshop, is_installed, names};

#[test]
fn a_rewritten_library_records_itself() {
    for (compiler, flags) in
        [("gcc", ""), ("gcc", "-nostartfiles"), ("musl-gcc", "")].into_iter().filter(|it| is_installed(it.0))
    {
        let shop = Workshop::new(&format!(
            "{compiler} host.c -o p -pthread -ldl && {compiler} {flags} -shared -fPIC library.c -o libplug.so"
        ));
        let expected = shop.native("./p dlopen");
        shop.must("mv libplug.so plain.so");
        shop.rewrite("plain.so", "libplug.so");
        assert_eq!(shop.native("PROBITY_COV=a/b ./p dlopen"), expected, "{compiler} {flags}");
        assert_eq!(shop.ran("a/b"), names("called constructed"), "{compiler} {flags}");
        shop.must("cmp plain.so a/b/modules/*/image-*");
    }
}

#[test]
fn a_program_that_cannot_record_says_so_and_runs() {
    let shop = Workshop::new("gcc host.c -o p -pthread -ldl");
    shop.rewrite("p", "old");
    shop.must("./old protect && gcc -O1 host.c -o p -pthread -ldl");
    shop.rewrite("p", "new");
    let before = shop.coverage("probity-cov");
    for (script, cause) in
        [("./new protect", "different build"), ("PROBITY_COV=p/store ./new protect", "cannot be written")]
    {
        let text = shop.must(script);
        assert!(text.contains(cause) && text.ends_with("\nprotected\n"), "{text}");
    }
    assert_eq!(shop.coverage("probity-cov"), before);
}

#[test]
fn what_cannot_be_rewritten_is_refused() {
    let shop = Workshop::new("gcc host.c -o p -pthread -ldl && gcc -c library.c && cp p suid && chmod u+s suid");
    shop.rewrite("p", "q");
    shop.must(r"printf '\177ELF\001\001' > narrow");
    for (file, cause) in [
        ("q", "probity rewrite"),
        ("host.c", "not an ELF"),
        ("library.o", "no code"),
        ("suid", "setuid"),
        ("narrow", "32-bit"),
    ] {
        let error = probity_patch::rewrite(&shop.path(file), &shop.path("new")).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(!shop.path("new").exists());
}

#[test]
fn a_damaged_file_causes_no_panic() {
    let shop = Workshop::new("g++ -O2 unwinding.cpp -o p");
    let (whole, mut random) = (std::fs::read(shop.path("p")).unwrap(), fastrand::Rng::with_seed(1));
    let rewritten = (0..300).filter(|round| {
        let mut damaged = whole.clone();
        let reach = if round % 2 == 0 { 1024 } else { whole.len() };
        (0..reach / 200).for_each(|_| damaged[random.usize(..reach)] = random.u8(..));
        std::fs::write(shop.path("damaged"), damaged).unwrap();
        probity_patch::rewrite(&shop.path("damaged"), &shop.path("q")).is_ok()
    });
    assert!(rewritten.count() > 100);
}

#[test]
fn what_runs_before_the_entry_point_is_recorded() {
    for flags in ["", "-no-pie", "-Wl,-z,now"] {
        let library = "gcc -shared -fPIC -DLIBRARY early.c -o libearly.so";
        let shop = Workshop::new(&format!("{library} && gcc {flags} early.c -o p -Wl,--no-as-needed ./libearly.so"));
        shop.rewrite("p", "q");
        assert_eq!(shop.must("PROBITY_COV=store ./q"), "first called main\n", "{flags}");
        assert_eq!(shop.ran("store"), names("called_by_library first main"), "{flags}");
        shop.must("cmp p store/modules/*/image-*");
    }
}

#[test]
fn a_limit_on_the_size_of_files_does_not_kill_the_program() {
    let shop = Workshop::new("gcc host.c -o p -pthread -ldl");
    shop.rewrite("p", "q");
    let text = shop.must("ulimit -f 8; ./q protect");
    assert!(text.contains("ulimit -f") && text.ends_with("\nprotected\n"), "{text}");
    assert_eq!(shop.must("find probity-cov -name '.*'"), "");
    // Here even the message passes the limit, and then only the flags do.
    shop.must("ulimit -f 0; ./q protect >/dev/null");
    shop.must("./q protect && rm probity-cov/modules/*/*.flags && ulimit -f 0 && ./q protect >/dev/null");

    assert!(shop.probed("store", &["p"], "ulimit -f 0; ./p protect >/dev/null").status.success());
    assert_eq!(shop.ran("store"), names("after_protecting main"));
}

#[test]
fn a_process_with_borrowed_rights_records_nothing_even_if_its_ids_agree() {
    let shop = Workshop::new("gcc -shared -fPIC library.c -o plain.so && gcc settled.c -o p -ldl");
    shop.rewrite("plain.so", "libplug.so");
    assert_eq!(shop.must("PROBITY_COV=plain ./p"), "secure: 0\n");
    assert_eq!(shop.ran("plain"), names("constructed"));
    // It takes a second group, and a file system that heeds the bit.
    let text = shop.must("for group in $(id -G) 1; do chgrp $group p 2>&-; done; chmod g+s p; PROBITY_COV=secure ./p");
    assert_eq!(shop.path("secure").exists(), text == "secure: 0\n", "{text}");
    shop.must("chmod 777 . && PROBITY_COV=daemon ./p daemon");
    assert_eq!(shop.path("daemon").exists(), text == "secure: 0\n", "{text}");
}

#[test]
fn a_library_records_in_a_daemon_that_cannot_read_its_own_auxv() {
    for compiler in ["gcc", "musl-gcc"].into_iter().filter(|it| is_installed(it)) {
        let library = format!("{compiler} -shared -fPIC library.c -o plain.so");
        let shop = Workshop::new(&format!("{library} && {compiler} settled.c -o 'p) 1 2' -ldl"));
        shop.rewrite("plain.so", "libplug.so");
        assert_eq!(shop.must("chmod 777 . && PROBITY_COV=store './p) 1 2' daemon"), "secure: 0\n");
        assert_eq!(shop.ran("store"), names("constructed"), "{compiler}");
    }
}
