//! `probity grammar` as a user runs it, and the example grammars before independent judges.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::project::{Ended, Project};

const LISTS: &str = "<list> ::= \"[\" [<item> {\",\" <item>}] \"]\"\n<item> ::= <list> | \"1\" | \"2\" | \"x\"\n";

/// Crashes on `x`, rejects `2`, and overlooks a comma before `]`.
const PARSER: &str = r#"
#include <stdio.h>
#include <stdlib.h>
int c;
void list(void) {
    if (c != '[') exit(1);
    for (c = getchar(); c != ']'; c = c == ',' ? getchar() : c) {
        if (c == 'x') abort();
        if (c == '1') c = getchar(); else list();
        if (c != ',' && c != ']') exit(1);
    }
    c = getchar();
}
int main(void) { c = getchar(); list(); return c != EOF; }
"#;

fn project() -> Project {
    let project = Project::new(PARSER, "");
    project.write("g.bnf", LISTS);
    project
}

fn files(project: &Project, folder: &str) -> Vec<PathBuf> {
    fs::read_dir(project.path(folder)).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Generates from an example grammar into a folder of its name.
fn examples(project: &Project, name: &str, options: &str) -> Vec<PathBuf> {
    let grammar = format!("{}/../../examples/grammars/{name}.bnf", env!("CARGO_MANIFEST_DIR"));
    project.write("example.bnf", fs::read(grammar).unwrap());
    project.probity("grammar lint example.bnf").exits(0).says("0 errors, 0 warnings");
    project.probity(&format!("grammar gen example.bnf -o {name} {options}")).exits(0);
    project.probity(&format!("grammar parse example.bnf {name}")).exits(0);
    files(project, name)
}

#[test]
fn exit_statuses_tell_findings_from_unusable_input() {
    let project = project();
    project.write("good", "[1,[]]");
    project.write("bad", "[1,\x1b");
    project.write("broken.bnf", "<a> ::= <b>");
    project.probity("grammar count g.bnf").exits(0).says("terminals: 6").says("derivations: infinite");
    project.probity("grammar parse g.bnf --tree good").exits(0).says("item");
    assert!(!project.probity("grammar parse g.bnf good bad").exits(1).says("bad:1:4: expected").text.contains('\x1b'));
    project.probity("grammar parse g.bnf missing").exits(2).says("cannot read missing");
    fs::File::create(project.path("huge")).unwrap().set_len(1025 << 20).unwrap();
    project.probity("grammar parse g.bnf huge").exits(2).says("cannot read huge").says("limit of 1024 MiB");
    project.probity("grammar lint broken.bnf").exits(1).says("broken.bnf:1:9: error: undefined rule `b`");
    project.probity("grammar gen broken.bnf").exits(2).says("undefined rule `b`");
    project.probity("grammar gen g.bnf --start lists").exits(2).says("did you mean `list`?");
    project.probity("grammar cover g.bnf --criterion terminal --measure good").exits(0).says("4 of 6").says("missed");
    project.probity("load g.bnf").exits(2).says("--to <HOST:PORT>");
}

#[test]
fn a_folder_holds_only_the_last_run_and_never_loses_other_files() {
    let project = project();
    project.probity("grammar gen g.bnf -n 9 -o out").exits(0);
    project.probity("grammar gen g.bnf -n 4 -o out").exits(0);
    assert_eq!(files(&project, "out").len(), 4);
    project.write("out/notes", "mine");
    project.probity("grammar gen g.bnf -o out").exits(2).says("out/notes");
    assert_eq!(files(&project, "out").len(), 5);
    assert_eq!(project.probity("grammar gen g.bnf -n 7 -0").text.matches('\0').count(), 7);
}

#[test]
fn a_parsers_faults_are_found_and_shrunk() {
    let project = project();
    let ended = project.probity("grammar mutate g.bnf -o m -- ./prog").exits(1);
    ended
        .says("crash: `[x]`")
        .says("SIGABRT")
        .says("valid input rejected: `[2]`")
        .says("invalid input accepted: `[1,]`");
    let manifest: Value = serde_json::from_slice(&fs::read(project.path("m/manifest.json")).unwrap()).unwrap();
    let mutants = manifest["mutants"].as_array().unwrap();
    assert_eq!(mutants.len(), files(&project, "m/valid").len() + files(&project, "m/invalid").len());
    assert!(mutants.iter().all(|mutant| project.path("m").join(mutant["file"].as_str().unwrap()).is_file()));
    assert!(files(&project, "m/findings").iter().any(|file| fs::read(file).unwrap() == b"[x]"));

    project.write("check.sh", "echo > mark && test -s \"$1\"");
    project.probity("grammar cover g.bnf --criterion production -o c -- sh check.sh @@").exits(0).says("agrees");
    assert!(!project.path("mark").exists());
}

#[test]
fn a_file_that_the_command_names_is_copied_even_if_its_last_name_is_input() {
    let project = project();
    fs::create_dir(project.path("conf")).unwrap();
    project.write("conf/input", "test -s \"$1\"");
    project.probity("grammar cover g.bnf -o c -- sh conf/input @@").exits(0).says("agrees");
}

#[test]
fn inputs_after_many_hangs_are_still_run() {
    let project = project();
    project.write("digits.bnf", "<s> ::= '' | [0-9] | 'xx'");
    project.write("check.sh", "read text; case $text in ?) exec sleep 9;; xx) exit 1;; esac; sleep 0.06");
    let ended =
        project.probity("grammar cover digits.bnf --criterion derivation -o c --timeout 0.2 -j 2 -- sh check.sh");
    ended.exits(1).says("ran 12 inputs").says("likely hang").says("valid input rejected: `xx`");
}

#[test]
fn captured_packets_have_right_lengths_and_checksums() {
    let project = project();
    examples(&project, "tcp", "-n 20");
    project.probity("grammar gen example.bnf -n 500 --pcap t.pcap").exits(0);
    let capture = fs::read(project.path("t.pcap")).unwrap();
    assert_eq!((&capture[..8], capture[20]), (&b"\xD4\xC3\xB2\xA1\x02\0\x04\0"[..], 1));
    let is_summed = |bytes: &[u8]| {
        bytes.iter().enumerate().map(|(at, &byte)| u32::from(byte) << (8 - at % 2 * 8)).sum::<u32>() % 0xFFFF == 0
    };
    let (mut rest, mut count) = (&capture[24..], 0);
    while !rest.is_empty() {
        let (frame, after) = rest[16..].split_at(u32::from_le_bytes(rest[8..12].try_into().unwrap()) as usize);
        let packet = frame[12..].strip_prefix(b"\x08\0").unwrap();
        let (header, segment) = packet.split_at(usize::from(packet[0] & 15) * 4);
        assert_eq!(packet[2..4], (packet.len() as u16).to_be_bytes());
        assert!(is_summed(header) && usize::from(segment[12] >> 4) * 4 <= segment.len());
        assert!(is_summed(&[&header[12..20], &[0, 6], &(segment.len() as u16).to_be_bytes(), segment].concat()));
        (rest, count) = (after, count + 1);
    }
    assert_eq!(count, 500);
    project.probity("grammar gen g.bnf --pcap t.pcap").exits(2).says("--link-type");
}

#[test]
fn the_example_grammars_satisfy_other_parsers() {
    let project = project();
    for file in examples(&project, "png", "-n 50") {
        let mut reader = png::Decoder::new(fs::File::open(file).unwrap());
        reader.ignore_checksums(false);
        let mut reader = reader.read_info().unwrap();
        reader.next_frame(&mut vec![0; reader.output_buffer_size()]).unwrap();
        reader.finish().unwrap();
    }
    let python = |script: &str, files: Vec<PathBuf>| {
        let script = format!("import csv, json, shlex, sys, xml.dom.minidom\nfor name in sys.argv[1:]: {script}");
        if let Ok(output) = Command::new("python3").args(["-X", "utf8", "-c", &script]).args(files).output() {
            Ended::from(output).exits(0);
        }
    };
    python("json.load(open(name))", examples(&project, "json", "-n 50"));
    python("xml.dom.minidom.parse(name)", examples(&project, "xml", "-n 50"));
    python(
        "assert {len(row) for row in csv.reader(open(name, newline=''), strict=True)} == {4}",
        examples(&project, "csv", "-n 50"),
    );
    python("assert shlex.split(open(name).read())", examples(&project, "command-line", "-n 50"));
    assert_eq!(examples(&project, "http", "-n 50").len() + examples(&project, "java", "-n 50").len(), 100);
}

#[test]
fn load_reports_statuses_and_saves_what_failed() {
    const REQUEST: &[u8] = b"GET / HTTP/1.1\r\n\r\n";
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        for status in [200, 503, 200] {
            stream.read_exact(&mut [0; REQUEST.len()]).unwrap();
            write!(stream, "HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n").unwrap();
        }
    });
    let project = project();
    project.write("g.bnf", r#"<request> ::= "GET / HTTP/1.1\r\n\r\n""#);
    project.probity(&format!("load g.bnf --to {address} -n 3 --connections 1 --json r.json")).exits(1).says("503: 1");
    let report: Value = serde_json::from_slice(&fs::read(project.path("r.json")).unwrap()).unwrap();
    assert_eq!((&report["requests"], &report["errors"], &report["statuses"]["200"]), (&3.into(), &0.into(), &2.into()));
    assert_eq!(fs::read(project.path("probity-load/request-000001-503")).unwrap(), REQUEST);
}

#[test]
fn a_file_that_only_looks_like_a_sentence_is_not_replaced() {
    let project = Project::new("int main(void) {}", "");
    project.write("g.bnf", "<s> ::= 'a'\n");
    project.write("out/sentences-20260101-notes", "mine");
    project.probity("grammar gen g.bnf -n 1 -o out").exits(2);
    assert_eq!(project.files("out").into_values().collect::<Vec<_>>(), [b"mine"]);
}

#[test]
fn only_a_tree_that_may_not_be_antlrs_has_a_note() {
    let project = Project::new("int main(void) {}", "");
    project.write("G.g4", "grammar G; s: p* '.' EOF | p* '!' EOF; p: l+; l: N+; N: [a-z];");
    project.write("long", "a".repeat(1500) + "!");
    project.write("short", "aaa!");
    let parsed = project.probity("grammar parse --tree G.g4 long short").exits(0).says("note: long is so ambiguous");
    assert_eq!((parsed.text.matches("N \"a\"").count(), parsed.text.matches("note:").count()), (1503, 1));
}
