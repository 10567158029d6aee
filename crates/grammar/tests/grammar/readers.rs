//! Each notation, judged by the sentences that its grammars accept and reject.

use std::fs;

use probity_grammar::model::{Alphabet, Expr};
use probity_grammar::{Brackets, Generator, Grammar, Language, Loaded, Parser, ReadOptions, Spaces, read, read_str};

#[track_caller]
fn judge(loaded: Loaded, accepted: &[&str], rejected: &[&str]) {
    loaded.check().unwrap();
    let language = Language::new(loaded.grammar).unwrap();
    let mut parser = Parser::new(&language);
    for text in accepted {
        assert_eq!(parser.recognise(text.as_bytes()).map_err(|rejection| rejection.to_string()), Ok(()), "{text:?}");
    }
    for text in rejected {
        assert!(parser.recognise(text.as_bytes()).is_err_and(|rejection| !rejection.undecided), "{text:?}");
    }
}

#[track_caller]
fn reads(text: &str, accepted: &[&str], rejected: &[&str]) {
    judge(read_str("g", text, &ReadOptions::default()).unwrap(), accepted, rejected);
}

fn notes(text: &str) -> Vec<String> {
    read_str("g", text, &ReadOptions::default()).unwrap().notes.into_iter().map(|note| note.message).collect()
}

/// Reads the first of some files.
fn read_files(files: &[(&str, &[u8])]) -> Result<Loaded, String> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    read(&folder.path().join(files[0].0), &ReadOptions::default()).map_err(|fault| fault.to_string())
}

#[test]
fn bnf_operators() {
    reads(r#"<a b> ::= "x"+ <c>? ("y" | "z")* ["o"] {"r"}  <c> ::= 'c'"#, &["x", "xxcyzorr"], &["", "xcc", "xoo"]);
    for count in ["3-4", "3–4", "{3,4}", "{3, 4}", "{3-4}"] {
        reads(&format!("<n> ::= <d>{count}\n<d> ::= 0 | 1"), &["010", "0101"], &["01", "01010"]);
    }
    reads("n ::= \"#\" d1-2 d{2}\nd ::= [0-9]", &["#123", "#1234"], &["#12", "#12345"]);
    reads("<n> ::= <d>2 \".\"\n<d> ::= [a-c_]", &["a_."], &["a2.", "ad."]);
    reads("<n> ::= 1 | <n>0 | <n>2", &["102"], &["11"]);
    reads("<a> ::= x <a> |\n<b> ::= | y", &["", "xx"], &["y"]);
    reads("<d> ::= 0 | 1 | ... | 7 | \"a\"..\"c\" | ε", &["2", "7", "b", ""], &["8", "..."]);
}

#[test]
fn bnf_layout_comments_and_quotes() {
    let text = "My grammar: version 2\n# one\n1. <a> ::= “x” // two\n   | ‘y’ <b> ; a third\n/* <c> ::= z */\n<b>\n  ::= \"\"\" (* four *) \"\\n\"\n";
    reads(text, &["x", "y\"\n"], &["z", "two"]);
    reads(r#"<a> ::= "\" "n" | "\n""#, &["\\n"], &["\n"]);
    reads(
        "<a> ::= # | ; | ' | \" | < | > | ( | ) | * | <= | don't",
        &["#", ";", "'", "\"", "<", "(", "*", "<=", "don't"],
        &[""],
    );
    reads("<s> -> <t> = <t> ;\n<t> -> \"x\" ;", &["x=x"], &["x=x;"]);
    reads("S -> aSb | T\nT -> c | ε", &["", "aacbb"], &["aab"]);
    reads("E → T E'\nE' → + T E' | ε\nT → id | ( E )", &["id+(id)"], &["id+"]);
}

#[test]
fn files_as_windows_saves_them() {
    let text = "\u{FEFF}<a> ::= “é” |\r\n  b\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        judge(read_files(&[("g.bnf", bytes)]).unwrap(), &["é", "b"], &["b\r"]);
    }
    judge(read_files(&[("g.bnf", b"# caf\xE9\n<a> ::= 'x'")]).unwrap(), &["x"], &[]);
    assert!(read_files(&[("g.bnf", b"<a> ::= 'caf\xE9'")]).unwrap_err().contains("1:9: error: this is not UTF-8"));
}

#[test]
fn bare_brackets_follow_spacing_and_quoting() {
    let program = "<e> ::= (<e> + <e>) | f(<e>, <e>) | x[0] | <e>*<e>";
    reads(program, &["f(x[0], (x[0] + x[0]*x[0]))"], &["x", "x0", "f(x[0],x[0])"]);
    let address = "<a> ::= h [ : <port> ] { / p }\n<port> ::= 8 | 9";
    reads(address, &["h", "h:8/p/p"], &["h[:8]{/p}"]);
    reads("<e> ::= <e> + <t> | <t>\n<t> ::= ( <e> ) | (a | b)+", &["(ab+a)+b"], &["()"]);

    let with =
        |text, brackets, spaces| read_str("g", text, &ReadOptions { brackets, spaces, ..Default::default() }).unwrap();
    judge(with(address, Some(Brackets::Text), None), &["h[:8]{/p}"], &["h"]);
    judge(with("<v> ::= x[0]", Some(Brackets::Operators), None), &["x", "x0"], &["x[0]"]);
    judge(with("<s> ::= the <n> runs\n<n> ::= cat", None, Some(Spaces::Keep)), &["the cat runs"], &["thecatruns"]);
    assert!(with(program, None, None).notes[0].message.contains("brackets as text"));
    assert!(with(address, None, None).notes[0].message.contains("as operators, as in `[ : <port> ]`"));
}

#[test]
fn w3c() {
    let text = "[1] a ::= (Char - '-')+ #x21 [^a-y#x30] [ wfc: No Dash ]\n[2a] Char ::= [#x20-#xFF] | '\\u'";
    reads(text, &["é\\u!z"], &["-!z", "x!a", "x!0"]);
    reads("name ::= [a-z]+ - ('if' | 'do')", &["i", "iff"], &["if", "do"]);
    reads("a ::= [b] ['x'] ['\"] [bc]+\nb ::= 'y'", &["yx'c", "\"b"], &["bx'c"]);
    let tokens = "list ::= 'let' NAME NAME\n@terminals\nNAME ::= LETTER+\nLETTER ::= [a-z]";
    reads(tokens, &["let a\n bc"], &["letab", "let let a"]);
}

#[test]
fn a_chain_of_quoted_subtractions_is_no_range() {
    let string = "s ::= '\"' (Char - '\"' - '\\')* '\"'\nChar ::= [#x20-#xD7FF]";
    reads(string, &["\"Hi 5\""], &["\"\"\"", "\"\\\""]);
    assert_eq!(notes(string), [""; 0]);
    reads(r#"s = l - "a" - "c"; l = "a" | "b" | "c";"#, &["b"], &["a", "c"]);
    let range = r#"s = "a" - "d" - "b", "0" - "9";"#;
    reads(range, &["a0", "c5"], &["b0"]);
    assert_eq!(notes(range), [r#"reading `"a" - "d"` as a range, and not as a subtraction"#]);
}

#[test]
fn only_commas_between_items_make_a_file_iso() {
    reads("s ::= d (\", \" d)* ;\nd ::= [0-9] | #x41\n ;", &["A, 1"], &[""]);
    reads(r#"s ::= "a" ", " [xyz] ;"#, &["a, y"], &["a, "]);
    reads(r#"s ::= ("a" ", "){2,3} [b,c] ;"#, &["a, a, ,"], &["a, b"]);
    reads(r#"s ::= "a",t ; t ::= ["b", "c"] ;"#, &["a", "abc"], &["ab"]);
    reads("s ::= x , s | y ;\nt ::= z ;", &["x,y"], &["xy"]);
}

#[test]
fn a_sign_between_two_names_is_read_by_the_whole_file_and_noted() {
    let sums = "<s> ::= <n> | <n> - <s> | <n> + <s>\n<n> ::= \"1\" | \"2\"";
    reads(sums, &["1+2", "1-2+1"], &["112"]);
    assert_eq!(notes(sums), ["reading the `-` of `<n> - <s>` as text (or use --brackets operators)"]);
    let (first, letters) = ("<s> ::= <a> - <b>\n", "<a> ::= 'a' | 'b'\n<b> ::= 'b'\n");
    reads(&format!("{first}{letters}"), &["a"], &["b", "a-b"]);
    assert!(notes(&format!("{first}{letters}"))[0].contains("as a subtraction"));
    reads(&format!("{first}{letters}<c> ::= bare"), &["a-b"], &["a"]);
    let set_off = format!("<s> ::= <a> + <b> *\n{letters}");
    reads(&set_off, &["aabb"], &["a+b"]);
    assert!(notes(&set_off)[0].contains("as a repetition"));
    assert_eq!(notes("s ::= a - b | a+ b\na ::= [ab]\nb ::= 'b'"), [""; 0]);
    let options = ReadOptions { brackets: Some(Brackets::Operators), ..Default::default() };
    judge(read_str("g", &format!("<s> ::= <a> * <b>\n{letters}"), &options).unwrap(), &["aab"], &["a*b"]);
}

#[test]
fn a_spaced_repetition_anywhere_makes_every_spaced_sign_one() {
    let rest = "\n<l> ::= 'a'\n<d> ::= '1'";
    let before_terminal = format!("<id> ::= <l> + <d> + '!'{rest}");
    reads(&before_terminal, &["aa11!"], &["a+11!"]);
    assert_eq!(notes(&before_terminal), ["reading the `+` of `<l> + <d>` as a repetition (quote it if it is text)"]);
    reads("<s> ::= <ws> * <w> <ws> * <w>\n<w> ::= ('a' | 'b') + ';'\n<ws> ::= ' '", &["  ba;ab;"], &[" *ba; *ab;"]);
    // A sign that follows no item repeats nothing.
    reads(&format!("<s> ::= <l> + <d> | + <d> | x * <d> | ( + | * ) <l>{rest}"), &["a+1", "+1", "x*1", "*a"], &["a1"]);
    reads(&format!("<s> ::= <l> - <d> | <d> + <d>{rest}"), &["a-1", "1+1"], &["a"]);
}

#[test]
fn a_comma_among_items_that_have_none_is_not_dropped_unseen() {
    let fault = r#"s ::= "f(" a , a ")" ;  a ::= "x" ;"#.parse::<Grammar>().unwrap_err().to_string();
    assert!(fault.contains("1:14: error: unexpected `,`; quote it if it is text"), "{fault}");
    let one_forgotten = r#"s ::= "f(", a, a ")" ;  a ::= "x" ;"#;
    reads(one_forgotten, &["f(xx)"], &["f(x,x)"]);
    assert!(notes(one_forgotten)[0].starts_with("reading commas as separators"));
    assert_eq!(notes(r#"s ::= long name, {"b"}-, 2 * ("c" | "d"), ["e"] ; long name ::= "x" ;"#), [""; 0]);
}

#[test]
fn iso_has_escapes_unless_its_backslashes_are_plainly_text() {
    let (text, escapes) = (Some("reading backslashes as text"), Some(r"reading `\n` and the like as escapes"));
    for (grammar, sentence, note) in [
        (r#"s = "GET / HTTP/1.1\r\n", "Host: x", "\r\n";"#, "GET / HTTP/1.1\r\nHost: x\r\n", None),
        (r#"s = "\\", "n", "\\u", "0";"#, r"\n\u0", None),
        (r#"s = "Q:\n", "b";"#, "Q:\nb", None),
        (r#"s = "say \"hi\"", "a\n";"#, "say \"hi\"a\n", None),
        (r#"s = "one\ntwo", "!";"#, "one\ntwo!", escapes),
        (r#"s = "C:\dir", "\r\n";"#, "C:\\dir\r\n", escapes),
        (r#"s = "\alpha", "\theta";"#, r"\alpha\theta", text),
        (r#"s = "a\", "\n";"#, r"a\\n", text),
    ] {
        reads(grammar, &[sentence], &[]);
        let found = notes(grammar);
        assert_eq!(found.len(), usize::from(note.is_some()), "{grammar}");
        assert!(note.is_none_or(|note| found[0].starts_with(note)), "{grammar} gave {found:?}");
    }
}

#[test]
fn a_long_hyphenated_word_is_read_once() {
    let word = "a-".repeat(100_000) + "a";
    assert_eq!(format!("<s> ::= {word}").parse::<Grammar>().unwrap().count().terminals, 1);
}

#[test]
fn iso_follows_the_standard_in_backslashes_names_and_exceptions() {
    reads(r#"s = "C:\new", "!";"#, &["C:\\new!"], &["C:\new!"]);
    assert_eq!(notes(r#"s = "C:\new", "!";"#), ["reading backslashes as text, as ISO 14977 does"]);
    reads(r#"s = "a\", "b";"#, &["a\\b"], &[]);
    reads(r#"s = "a", "\r\n", "\"";"#, &["a\r\n\""], &[]);
    reads(r#"s = [a-b], "!"; a = "x" | "y"; b = "y";"#, &["x!", "!"], &["y!", "a!"]);
    reads(r#"s = longname, lo ng name; long name = "x";"#, &["xx"], &["x"]);
    reads(r#"s = a b. a = "1". b = "2". ab = "3"."#, &["12"], &["3"]);
    reads(r#"s = ["y"] - , {"z"}-, "!" - ;"#, &["yz!", "yzz!"], &["z!", "y!"]);
}

#[test]
fn only_a_whole_page_header_is_dropped_from_abnf() {
    let header = "RFC 5234                          ABNF                      January 2008";
    reads(&format!("s = \"x\"\n{header}\n   RFC 1*DIGIT\nRFC = \"rfc\""), &["xrfc1"], &["x"]);
}

#[test]
fn left_recursive_terminals_are_read_character_by_character() {
    reads("s ::= A '!'\n@terminals\nA ::= A 'a' | 'b'", &["baa!"], &["a!"]);
}

#[test]
fn iso() {
    let text =
        "(* a (* nested *) note *) whole number = ['-'], digit - '0', {digit} | 2 * '0';\ndigit = '0' | '1' / '2'.";
    reads(text, &["-120", "00"], &["0", "012"]);
    reads("a = (/ 'x' /), (: 'y' :), {'z'}- | ? a letter ?;", &["z", "xyyzz"], &["x", "a"]);
    reads("a = b c .\nb = \"x\" … \"z\" .\nc = `\\` .", &["y\\"], &["Y\\"]);
    reads("a = \"x\" b;\nb = \"y\";", &["xy"], &["XY"]);
}

#[test]
fn iso_one_or_more_needs_no_subtraction_unless_an_item_may_be_empty() {
    let subtracts =
        |text: &str| text.parse::<Grammar>().unwrap().nodes.iter().any(|node| matches!(node.expr, Expr::Except { .. }));
    let (recursive, optional) = ("a = 'x', {b}- | 'y'; b = {a}-;", "a = {b}-; b = ['x'], ['y'];");
    assert!(!subtracts(recursive) && subtracts(optional));
    reads(recursive, &["y", "xy", "xxyy"], &["", "x", "yy"]);
    reads(optional, &["x", "yx"], &[""]);
}

#[test]
fn abnf() {
    let text = "   a = \"Hi\" %s\"Jo\" 1*2digit ; note\n       [%x41-42] *B 0<prose>\n   a =/ %d13.10 / <words>\n   b = %b100001";
    reads(text, &["hIJo12A!!", "\r\n"], &["hijo1", "HiJo123", "HiJo1a"]);
    reads("a = 2HEXDIG\nDIGIT = \"7\"", &["7a"], &["1a"]);
    reads("a = 1#\"x\"", &["x", "x, x,x"], &["", "x,"]);
    reads("a = %xE9 / %x100-D800", &["é", "ā"], &["e"]);
    let bytes: Grammar = "a = %xC3 %x80-BF".parse().unwrap();
    assert_eq!(bytes.alphabet, Alphabet::Bytes);
    reads("a = %xC3 %x80-BF", &["é"], &["ā"]);
}

#[test]
fn imports_can_be_overridden() {
    let main = b"@import \"uri.abnf\"\n<message> ::= @u8(length(<URI>)) <uri>\n<host> ::= \"h\" <digit>";
    let uri = b"URI = \"u:\" host path\nhost = <see elsewhere>\npath = *%xE9-17F";
    judge(read_files(&[("m.bnf", main), ("uri.abnf", uri)]).unwrap(), &["\x04U:h1", "\x08u:h1éā"], &["\x05u:h1"]);
    let circle = read_files(&[("a.bnf", b"@import 'b.bnf'\n<a> ::= <b>"), ("b.bnf", b"@import 'a.bnf'\n<b> ::= 'x'")]);
    judge(circle.unwrap(), &["x"], &[""]);
    assert!(
        read_files(&[("a.bnf", b"@import 'gone.abnf'\n<a> ::= 'x'")]).unwrap_err().contains("1:9: error: cannot read")
    );
}

#[test]
fn antlr_combined() {
    let text = r#"grammar G; options { caseInsensitive = true; } @header { /* } */ String s = "}"; }
        s returns [int v] @init { a('}'); } : xs+=e[1] ~(';' | ID) EOF # Only ; catch [E e] { }
        e[int p] : <assoc=right> e '^' e | {p > 0}? ID | 'if' | TEXT ;
        ID : [\p{L}_] 'a'..'c'* ; TEXT : '<' .*? '>' ; N options { caseInsensitive = false; } : 'n!' ;
        END : ';' ; WS : [ \t]+ -> channel(HIDDEN) ;"#;
    reads(text, &["éAb ^ IF ^ <x> n!", "_ if"], &["a ;", "a a", "<x>> if", "a N!"]);
    let notes = read_str("g", text, &ReadOptions::default()).unwrap().notes;
    assert_eq!(
        notes.iter().map(|note| &note.message).collect::<Vec<_>>(),
        ["ignoring the actions and predicates in e"]
    );
    reads(
        r"grammar G; s : A EOF ; A : [\p{InGreek_And_Coptic}\p{Zl}\u{1F600}\-] ;",
        &["λ", "\u{2028}", "😀", "-"],
        &["a"],
    );
}

#[test]
fn antlr_split_with_imports_and_modes() {
    let parser = b"parser grammar P; options { tokenVocab = L; } s : '(' (WORD | TEXT)* EOF ;";
    let lexer = b"lexer grammar L; import Base; tokens { TEXT } OPEN : '(' ; QUOTE : '\"' -> more, pushMode(IN) ;
        fragment LETTER : [x-z] ; mode IN; CLOSE : '\"' -> type(TEXT), popMode ; ANY : . -> more ;";
    let base = b"lexer grammar Base; WORD : LETTER+ ; fragment LETTER : [a-c] ; WS : ' ' -> skip ;";
    let files: [(&str, &[u8]); 3] = [("P.g4", parser), ("L.g4", lexer), ("Base.g4", base)];
    judge(read_files(&files).unwrap(), &["( xy \"a (\" z"], &["(a", "\"a\"("]);
    assert!(read_files(&files[1..]).unwrap_err().contains("give the parser's file"));
}

#[test]
fn a_bottom_up_file_starts_from_its_root() {
    reads("d = DIGIT\nw = ALPHA\nx = d w\ny = x x\nz = y SP y\ntop = z CRLF", &["1a2b 3c4d\r\n"], &["1"]);
    reads("<a> ::= 'x'\n<unused> ::= <a> 'y'", &["x"], &["xy"]);
}

#[test]
fn faults_name_their_cause_and_place() {
    for (text, expected) in [
        ("<a> ::= \"x\" (\"y\"", "1:13: error: this bracket is never closed"),
        ("<a> ::= \"x\"\n<b> ::= \"y", "2:9: error: this string does not end"),
        ("<a> ::= \"x\"{4,3}", "at least 4 and at most 3"),
        ("a = %x39-30", "1:5: error: this range runs backwards"),
        ("a = 99999999999\"x\"", "too large"),
        ("<a> ::= @u16(1)", "unknown field `@u16`"),
        ("<a> ::= @u8(256)", "256 does not fit in 8 bits"),
        ("<a> ::= @bits(3, 4)", "7 bits"),
        ("grammar G; s : A ; A : 'a' -> pushMode(M) ;", "undefined mode `M`"),
        ("grammar G;\ns : 'a'\nt : 'b' ;", "is its `;` missing"),
        ("grammar G; s: A+; A: A 'a' | 'b';", "1:19: error: the lexer rule `A` is left-recursive"),
        ("grammar G; s: A; A: 'x'? F; fragment F: A 'a' | 'b';", "left-recursive"),
        ("grammar G; s: A; A: ~('ab' | 'c');", "1:21: error: `~` takes only single characters"),
        ("%token NUM\n%%\ne : e \"+\" NUM | NUM ;\n%%", "2:1: error: this is for yacc"),
        ("", "found no rule"),
    ] {
        let fault = text.parse::<Grammar>().unwrap_err().to_string();
        assert!(fault.contains(expected), "{text:?} gave {fault}");
    }
}

#[test]
fn nesting_is_not_limited_by_the_stack() {
    let nested = format!("{}'x'{}", "('y' | ".repeat(30_000), ")".repeat(30_000));
    for text in [format!("<a> ::= {nested}"), format!("a = {nested};"), format!("grammar G; a : {nested};")] {
        let loaded = read_str("g", &text, &ReadOptions::default()).unwrap();
        assert_eq!(loaded.lint(), []);
        assert_eq!(loaded.grammar.count().derivations.to_string(), "30001");
    }
}

/// The texts for the numbers below `count`, one after another.
fn numbered(count: u32, text: impl Fn(u32) -> String) -> String {
    (0..count).map(text).collect()
}

#[test]
fn a_small_file_that_stands_for_a_huge_grammar_is_refused() {
    let tokens = |command: &str| numbered(2100, |number| format!("T{number}: 'k{number}' {command};"));
    for (text, expected) in [
        (format!("grammar G; s: {}; {}", ". ".repeat(2100), tokens("")), "limit of 4194304 lexer rules"),
        (format!("grammar G; s: {}; A: 'a'; {}", "A ".repeat(2100), tokens("-> type(A)")), "4194304 lexer rules"),
        (format!("grammar G; s: A; A: {};", r"[\p{L}]".repeat(2001)), "at most 2000 Unicode properties"),
        (format!("s ::= [^a] {}", numbered(3000, |number| format!("- [#x{:X}]", 256 + 2 * number))), "4194304 ranges"),
    ] {
        let fault = text.parse::<Grammar>().map(drop).unwrap_err().to_string();
        assert!(fault.contains(expected), "{fault}");
    }
}

#[test]
fn a_column_far_along_a_line_counts_characters() {
    let text = format!("<é> ::= <a>\n<a> ::= {} <b>", "'逢é' ".repeat(300));
    let found = read_str("g", &text, &ReadOptions::default()).unwrap().lint();
    assert_eq!(found[0].excerpt.as_ref().unwrap().place.to_string(), "g:2:1510");
}

/// `None` if the grammar gives no short sentence.
fn parses_its_own_sentence(grammar: Grammar) -> Option<()> {
    let (language, mut sentence) = (Language::new(grammar).ok()?, Vec::new());
    Generator::new(&language, 0).sentence(&mut sentence).ok().filter(|()| sentence.len() < 200)?;
    assert_eq!(Parser::new(&language).parse(&sentence).err().filter(|rejection| !rejection.undecided), None);
    Some(())
}

#[test]
fn damaged_grammars_never_panic() {
    let seeds = [
        "<a b> ::= \"x\"+ <c>3-4 [ y ] | {z} f(<c>) # c d\n<c> ::= [a-z] | 0 | ... | 9 | @weight(2) “é”",
        "[1] a ::= (b - 'x')* #x20 [^#xA-#xFF] b1-2\n@terminals\nb ::= [a-z]\n@pass ' '",
        "S -> aS'b | ε\nS' -> ( S )",
        "a b = 2 * 'x', [c-c], {c}- | ? p ?; (* n *) c = \"y\" .. \"z\".",
        "a = 1*2b %x41-FF.3 / <p> #b [%s\"é\"]\nb =/ ALPHA ; c",
        "grammar G; s : x=A ~B .*? {p}? 'k' EOF # L; A : [\\p{Lu}a-z] ~'é' -> mode(M); mode M; B : 'a'..'z' F; fragment F : ;",
        "<p> ::= @bits(4: 1..3, 4: length(<p>) / 2) @u16be(internet(<q> \"\\xFF\" @u8(count(<q>)))) <q>\n<q> ::= @hex(0..9, 2) @copy(<p>)",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let (mut read, mut made) = (0, 0);
    for round in 0..20_000 {
        let mut text: Vec<char> = seeds[random.usize(..seeds.len())].chars().collect();
        for _ in 0..random.usize(1..4) {
            let donor: Vec<char> = seeds[random.usize(..seeds.len())].chars().collect();
            let (at, from) = (random.usize(..text.len()), random.usize(..donor.len() - 4));
            text.splice(
                at..text.len().min(at + random.usize(..4)),
                donor[from..from + random.usize(..4)].iter().copied(),
            );
        }
        let text: String = text.into_iter().collect();
        let outcome = std::panic::catch_unwind(|| {
            let loaded = read_str("g", &text, &ReadOptions::default()).ok()?;
            let (_, checked, _) = (loaded.lint(), loaded.check(), loaded.grammar.count());
            Some(checked.is_ok() && round % 8 == 0 && parses_its_own_sentence(loaded.grammar).is_some())
        });
        let outcome = outcome.unwrap_or_else(|_| panic!("{text:?}"));
        read += usize::from(outcome.is_some());
        made += usize::from(outcome == Some(true));
    }
    assert!(read > 4000 && made > 300, "only {read} could be read, and {made} gave a sentence");
}
