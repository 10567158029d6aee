//! Probes change nothing that a program does, whatever it is written in.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::support::{Folder, assert_lines, compilers};

#[test]
fn awkward_constructs_behave_as_before() {
    let folder = Folder::with(&[("a.c", include_str!("programs/dialects.c"))]);
    for compiler in compilers() {
        folder.output(&format!("{compiler} -w a.c -o plain"));
        for options in ["{} -O0", "--mcdc --checks {} -O1"] {
            folder.cc(&format!("{} -w ./a.c -o ./probed", options.replace("{}", compiler)));
            assert_eq!(folder.output("./probed"), folder.output("./plain"), "{compiler}: {options}");
        }
    }
}

#[test]
fn c89_may_use_later_keywords_as_names() {
    let source = "typedef char bool; static int inline, typeof = 2, true;
        twice(restrict) { int asm = restrict; bool b = asm && typeof; return inline + b + (true ? 1 : typeof); }
        main() { return twice(1) != 3; }";
    let folder = Folder::with(&[("a.c", source)]);
    folder.cc("--mcdc --checks gcc -std=c89 -pedantic-errors ./a.c -o ./a");
    folder.output("./a");
    assert_eq!(folder.take_file("a.c").decisions.len(), 2);
}

#[test]
fn c23_and_nested_functions_are_measured() {
    let source = "[[nodiscard]] static int f(int x [[maybe_unused]]) {
        int inner(int y) { return y ? x : 0b1'0; } // yes
        switch (x) {
        case 1: x++; [[fallthrough]]; // yes
        case 2: int y = inner(x); return y; // yes
        default: goto end; // no
        }
        end: }
        int main() { return f(1) != 2; }";
    let folder = Folder::with(&[("a.c", source)]);
    folder.cc("gcc -std=gnu2x ./a.c -o ./a");
    folder.output("./a");
    assert_lines(&folder.take_file("a.c"), source);
}

#[test]
fn a_function_that_cannot_take_probes_is_named_and_spoils_no_other() {
    let source =
        "int unknown(int x) { return __builtin_va_arg_pack_len ? x : @; }\nint main(void) {\nreturn 0; // yes\n}";
    let folder = Folder::with(&[("a.c", source)]);
    let request =
        probity_cprobe::Request { command: vec!["gcc".into(), folder.path("a.c").into()], ..Default::default() };
    let (mut text, mut warnings) = (Vec::new(), Vec::new());
    probity_cprobe::compile(&request, Some(&mut text), &mut |warning| warnings.push(warning.to_owned())).unwrap();
    assert!(warnings[0].ends_with("a.c:1: `unknown` is not measured: cannot parse `@` on line 1"), "{warnings:?}");
    let text = String::from_utf8(text).unwrap();
    assert!(text.contains(source.lines().next().unwrap()) && text.contains("[0]=1;"));

    // The checks take the operand before `[` for the array.
    let source = "int backwards(int i, int *p) { return i[p]; }\nint main(void) {\nreturn 0; // yes\n}";
    let folder = Folder::with(&[("a.c", source)]);
    assert!(folder.cc_warning("--checks gcc ./a.c -o ./a")[0].contains("`backwards` is not measured"));
    folder.output("./a");
    let file = folder.take_file("a.c");
    assert_lines(&file, source);
    assert!(file.parts.keys().any(|(_, part)| matches!(part, probity_coverage::source::Part::Unmeasured(_))));
}

#[test]
fn damaged_and_deep_text_never_panics() {
    let source = include_str!("programs/dialects.c");
    let body: Vec<_> = source[source.find("typedef int T").unwrap()..].split(' ').collect();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut texts = vec![format!("int f(int x) {{ return {}x{}; }}", "(".repeat(50_000), ")".repeat(50_000))];
    texts.push(format!("void f(int x) {{ {} x++; }}", "if (x) x--; else ".repeat(50_000)));
    for _ in 0..60 {
        let mut words = body.clone();
        (0..20).for_each(|_| words.swap(rng.usize(..body.len()), rng.usize(..body.len())));
        texts.push(words.join(" ").replace('#', ""));
    }
    for (index, text) in texts.iter().enumerate() {
        let folder = Folder::with(&[("a.c", text)]);
        let command = vec!["gcc".into(), folder.path("a.c").into()];
        let request = probity_cprobe::Request { command, mcdc: true, checks: true, fast: false };
        let mut warnings = String::new();
        probity_cprobe::compile(&request, Some(&mut Vec::new()), &mut |warning| warnings += warning).unwrap();
        assert_eq!(warnings.contains("nests more than"), index < 2);
    }
}

#[test]
fn a_source_gives_the_same_however_it_was_saved_and_named() {
    let source = "#define LARGE(x) \\\n    (x > 2)\nint main(int n, char **v) {\n    if (LARGE(n)) n = 1; // why
    if (n == 7) return 1; // LCOV_EXCL_LINE\n    if (n == 8) return 2;\n    return n ? 0 : 3;\n}\n";
    let measure = |name: &[u8], text: &[u8]| {
        let folder = Folder::with(&[]);
        let path = folder.path("").join(OsStr::from_bytes(name));
        std::fs::write(&path, text).unwrap();
        let command = vec!["gcc".into(), "-O1".into(), path.into(), "-o".into(), folder.path("a").into()];
        let request = probity_cprobe::Request { command, mcdc: true, ..Default::default() };
        probity_cprobe::compile(&request, None, &mut |warning| panic!("{warning}")).unwrap();
        folder.output("./a");
        let file = folder.take_coverage().files.into_values().next().unwrap();
        (file.lines(), file.parts, file.decisions)
    };
    let clean = measure(b"a.c", source.as_bytes());
    assert_eq!(Vec::from_iter(clean.0.keys().copied()), [3, 4, 6, 7]);
    for (from, to) in [("\n", "\r\n"), ("\n", "\r"), ("#", "\u{feff}#"), ("    ", "\t"), ("}\n", "}"), ("why", "où")] {
        assert_eq!(measure(b"a.c", source.replace(from, to).as_bytes()), clean, "{to:?}");
    }
    for name in [&b"a b.c"[..], b"\xe9\xff.c", b"\"\\3.c"] {
        assert_eq!(measure(name, source.as_bytes()), clean, "{name:?}");
    }
}

#[test]
fn a_source_in_another_character_set_is_converted_once() {
    let folder = Folder::with(&[]);
    std::fs::write(folder.path("a.c"), b"int main(void) { return sizeof \"\xe9\"; }").unwrap();
    for (option, size) in [("-finput-charset=latin1", 3), ("-O0", 2)] {
        folder.cc(&format!("gcc {option} ./a.c -o ./a"));
        assert_eq!(folder.run("./a").status.code(), Some(size), "{option}");
    }
}
