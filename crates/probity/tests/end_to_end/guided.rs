//! `probity gen` with a grammar for the input or for the command line.

use crate::project::Project;

/// Aborts on a list nested five deep around the name `boom`, but only behind a right length and checksum.
const NESTED: &str = r#"#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static unsigned char in[4096];
static const char *at;
static volatile int seen;
static void item(int depth) {
    if (*at == '(') {
        if (depth == 1) seen = 1; else if (depth == 2) puts("two"); else if (depth == 3) putchar('3'); else if (depth == 4) fflush(stdout);
        for (at++; *at && *at != ')';) item(depth + 1);
        at += *at != 0;
        return;
    }
    size_t length = strcspn(at, ";");
    if (depth >= 5 && length == 4 && !strncmp(at, "boom", 4)) abort();
    at += length + (at[length] != 0);
}
int main(void) {
    size_t size = fread(in, 1, sizeof in - 1, stdin);
    if (size < 6 || (in[4] << 8 | in[5]) != size - 6) return 1;
    unsigned crc = ~0u;
    for (size_t i = 6; i < size; i++) {
        crc ^= in[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (0xEDB88320 & -(crc & 1));
    }
    if (~crc * 2654435761u != *(unsigned *)in * 2654435761u) return 2;
    at = (char *)in + 6;
    item(0);
    return 0;
}
"#;

const NESTED_GRAMMAR: &str = r#"
<message> ::= @u32le(crc32(<item>)) @u16be(length(<item>)) <item>
<item> ::= "(" <item>* ")" | <name> ";"
<name> ::= [a-z]+
"#;

#[test]
fn trees_are_varied_behind_a_checksum_with_words_from_the_program() {
    let project = Project::new(NESTED, "-O0 -fno-builtin");
    project.write("message.bnf", NESTED_GRAMMAR);
    project.generate("--grammar message.bnf --strategy random").exits(1).says("productions of the input");
    assert_eq!(project.defects()[0]["kind"], "abort");
    let grammar = &project.summary()["grammars"][0];
    assert!(grammar["total"] == 8 && grammar["covered"].as_u64() > Some(2), "{grammar}");
}

#[test]
fn arguments_are_split_as_a_shell_would_and_nothing_is_expanded() {
    let source = r#"#include <stdio.h>
int main(int argc, char **argv) {
    unsigned hash = 0;
    for (int i = 1; i < argc; i++, hash = hash * 31 + 1)
        for (char *c = argv[i]; *c; c++) hash = hash * 31 + *c;
    if (hash == HASH) puts("reached");
    return 0;
}"#;
    let words = ["add", "two words", "$(true)", "*"];
    let add = |hash: u32, byte: u8| hash.wrapping_mul(31).wrapping_add(byte.into());
    let hash = words.iter().flat_map(|word| word.bytes().chain([1])).fold(0, add);
    let project = Project::new(source, &format!("-O0 -DHASH={hash}u"));
    project.write("line.bnf", "<unused> ::= 'x'\n<line> ::= \"list\" | \"add 'two words' $(true) *\"\n");
    let ended =
        project.probity("gen --max-runs 300 --jobs 1 --strategy random --args-grammar line.bnf --start line -- ./prog");
    ended.exits(0).says("productions of the arguments");
    let expected = (words.join("\0") + "\0").into_bytes();
    assert!(project.files("probity-suite/args").values().any(|args| *args == expected));
    project.probity("test").exits(0);
}

#[test]
fn an_unusable_grammar_is_named_before_anything_is_written() {
    let project = Project::new("int main(void) { return 0; }", "");
    project.write("bad.bnf", "<a> ::= <a> 'x'\n");
    project.generate("--grammar bad.bnf").exits(2).says("--grammar").says("bad.bnf");
    project.generate("--args-grammar missing.bnf").exits(2).says("missing.bnf");
    project.generate("--start a").exits(2).says("--grammar");
    assert!(!project.path("probity-suite").exists());
}
