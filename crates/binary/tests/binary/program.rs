use probity_binary::check_program;

use crate::support::Build;

#[test]
fn each_unusable_file_is_refused_with_its_cause() {
    let build = Build::new("gcc", "lines.c", "");
    let patch = |bytes, at| format!("cp p f; printf '{bytes}' | dd of=f bs=1 seek={at} conv=notrunc");
    let wrapper = r"printf '#! /bin/sh\n\n# f - temporary wrapper script for .libs/f\n' >f";
    for (make, message) in [
        ("true", "does not exist"),
        ("mkdir f", "is a folder"),
        ("mkfifo f", "not a regular file"),
        (": >f", "is empty"),
        ("cp p f; chmod -x f", "is not executable"),
        ("echo '#!/usr/bin/perl -w' >f", "is a script (run by \"/usr/bin/perl -w\")"),
        (wrapper, &format!("the real program is {:?}", build.path(".libs/f"))),
        ("cp lines.c f", "not an ELF executable"),
        (&patch(r"\267", 18), "64-bit ARM (AArch64)"),
        (&patch(r"\001", 4), "32-bit"),
        ("head -c 10 p >f", "truncated"),
        ("head -c 5000 p >f", "truncated ELF file: it has 5000 bytes"),
        ("gcc -shared -fPIC lines.c -o f", "is a shared library"),
        ("gcc -c lines.c -o f", "is an object file"),
        ("objcopy --only-keep-debug p f", "separate debug file"),
        ("gcc lines.c -Wl,--dynamic-linker=/no/ld.so -o f", "\"/no/ld.so\", which is missing"),
    ] {
        build.shell(&format!("rm -rf f; {make}"));
        let error = check_program(&build.path("f")).unwrap_err().to_string();
        assert!(error.contains(message) && error.contains("/f\""), "{make}: {error}");
    }
}

#[test]
fn every_kind_of_executable_is_accepted() {
    for flags in ["-pie", "-no-pie", "-static", "-static-pie -s"] {
        check_program(&Build::new("gcc", "lines.c", flags).path("p")).unwrap();
    }
}
