use std::collections::BTreeSet;

use probity_binary::{Binary, SymbolKind, scope};

use crate::support::{Build, graph, installed};

/// The names, as `named` has them, of the functions under test in `binary`.
fn functions(binary: &Binary, named: &Binary) -> BTreeSet<String> {
    let cfg = graph(binary);
    cfg.functions().iter().map(|function| named.function_name(cfg.block(function.entry).start)).collect()
}

#[test]
fn only_the_programs_own_functions_are_under_test() {
    for compiler in installed(&["gcc -O2", "gcc -O0 -no-pie", "gcc -O2 -shared -fPIC", "clang -O2"]) {
        let build = Build::new(compiler, "words.c", "-lm && strip p -o q");
        for program in ["p", "q"] {
            assert_eq!(Vec::from_iter(functions(&build.open(program), &build.open("p"))), ["main"], "{compiler}");
        }
    }
}

#[test]
fn a_linked_in_runtime_is_left_out() {
    // Without symbols, a few of the runtime's thousand functions have no mark on them.
    for (compiler, source, program) in [
        ("gcc -O2 -static", "words.c", "p"),
        ("gcc -O2 -static-pie", "words.c", "p"),
        ("gcc -O2 -static", "flow.c", "q"),
        ("g++ -O2 -static", "throw.cpp", "p"),
        ("g++ -O2 -static-libstdc++", "throw.cpp", "p"),
        ("g++ -O2 -static-libstdc++ -static-libgcc", "throw.cpp", "p"),
    ] {
        let build = Build::new(compiler, source, "-lm && strip p -o q");
        let found = functions(&build.open(program), &build.open("p"));
        assert!(found.contains("main") && found.len() < 30, "{compiler}: {found:?}");
        assert!(["abort", "exit", "malloc", "sin", "__cxa_throw"].iter().all(|&name| !found.contains(name)));
        let is_own = |name: &String| ["main", "shop::price"].contains(&&**name) || name.starts_with("std::");
        assert!(program == "q" || found.iter().all(is_own), "{compiler}: {found:?}");
        assert!(source != "flow.c" || ["die", "rarely", "interpret"].iter().all(|&name| found.contains(name)));
    }
    let binary = Build::new("rustc -O", "panic.rs", "").open("p");
    let found = functions(&binary, &binary);
    assert!(found.contains("panic::pick") && found.len() < 30, "{found:?}");
}

#[test]
fn a_specialisation_in_std_does_not_start_the_runtime() {
    for flags in ["-static", "-static-libstdc++", "-static-libstdc++ -shared -fPIC -fvisibility=hidden"] {
        let first = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/binary/programs/throw.cpp");
        let binary = Build::new(&format!("g++ {flags} '{first}'"), "special.cpp", "").open("p");
        let found = functions(&binary, &binary);
        let own = ["main", "std::hash<Key>::operator()", "checked", "operator=="];
        assert!(own.iter().all(|&name| found.contains(name)) && !found.contains("__cxa_throw"), "{flags}: {found:?}");
    }
}

#[test]
fn named_modules_replace_the_default() {
    let build = Build::new("gcc", "lines.c", "&& gcc -shared -fPIC lines.c -o libone.so.1 && cp libone.so.1 libm.so.6");
    let chosen = |names: &[&str]| {
        let mut scope = scope(names.iter().map(|&name| name.into()).collect());
        ["p", "libone.so.1", "libm.so.6"].map(|file| !scope(&build.path(file)).is_empty())
    };
    assert_eq!(chosen(&[]), [true, true, false]);
    assert_eq!(chosen(&["one"]), [false, true, false]);
    assert_eq!(chosen(&["p", "libm"]), [true, false, true]);
}

#[test]
fn symbols_agree_with_nm() {
    let build = Build::new("gcc -static", "words.c", "-lm");
    let binary = build.open("p");
    let listing = build.shell("nm -S --defined-only p");
    let rows = listing.lines().map(|row| Vec::from_iter(row.split(' ')));
    let functions: Vec<_> = rows.filter(|row| row.len() == 4 && "Tti".contains(row[2])).collect();
    assert!(functions.iter().any(|row| row[2] == "i"));
    for row in functions {
        let [address, size] = [row[0], row[1]].map(|hex| u64::from_str_radix(hex, 16).unwrap());
        let kind = if row[2] == "i" { SymbolKind::Ifunc } else { SymbolKind::Function };
        let mut symbols = binary.symbols_named(row[3]);
        assert!(symbols.any(|it| (it.address.0, it.size, it.kind) == (address, size, kind)), "{row:?}");
    }
}

#[test]
fn a_stripped_go_program_still_names_its_functions() {
    for go in installed(&["go"]) {
        let build = Build::new("true", "halves.go", "");
        build.shell(&format!("GOCACHE=$PWD/cache {go} build -o p halves.go && strip p -o stripped"));
        let (named, stripped) = (build.open("p"), build.open("stripped"));
        for name in ["main.main", "main.number.half", "os.Exit"] {
            let symbol = named.symbols_named(name).next().unwrap();
            let last_byte = symbol.address + (symbol.size - 1);
            assert_eq!(stripped.function_name(last_byte), name);
            assert_eq!(stripped.function_bounds(last_byte).unwrap().start, symbol.address);
        }
    }
}

#[test]
fn a_library_with_a_runtimes_name_but_no_version_is_the_users() {
    let build = Build::new("gcc -shared -fPIC", "lines.c", "");
    let mut scope = scope(Vec::new());
    scope(&build.path("p"));
    for (name, is_own) in [
        ("libutil.so", true),
        ("libutil.so.1", false),
        ("libutil-2.31.so", false),
        ("libc.so", false),
        ("libomp.so", false),
        ("libasan.so", false),
    ] {
        build.shell(&format!("cp p {name}"));
        assert_eq!(scope(&build.path(name)).is_empty(), !is_own, "{name}");
    }
}
