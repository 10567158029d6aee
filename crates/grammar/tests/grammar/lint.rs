//! What `lint` and `count` say.

use probity_grammar::{Grammar, Loaded, ReadOptions, Severity, read_str};

fn load(text: &str) -> Loaded {
    read_str("g.bnf", text, &ReadOptions::default()).unwrap()
}

fn first_lines(text: &str) -> Vec<String> {
    load(text).lint().iter().map(|found| found.to_string().lines().next().unwrap().to_owned()).collect()
}

#[test]
fn each_fault_is_shown_at_its_line() {
    let text = "<s> ::= <digt> | <loop>\n<digit> ::= \"0\"\n<loop> ::= \"x\" <loop>\n<s> ::= \"y\"";
    assert_eq!(
        first_lines(text),
        [
            "g.bnf:1:9: error: undefined rule `digt`",
            "g.bnf:2:1: warning: unreachable rule `digit`: `s` never leads to it",
            "g.bnf:3:1: error: unproductive rule `loop`: no derivation of it ever ends",
            "g.bnf:4:1: error: duplicate rule `s`: line 1 defines it too",
        ]
    );
    let shown = load(text).lint()[0].to_string();
    assert!(
        shown.ends_with("    1 | <s> ::= <digt> | <loop>\n      |         ^^^^^^\n      = did you mean `digit`?"),
        "{shown}"
    );
    assert!(first_lines("grammar G; s : NAMES? ; NAME : 'x' ;")[0].contains("undefined token `NAMES`"));
}

#[test]
fn only_faults_that_the_start_rule_meets_block_its_use() {
    assert_eq!(load("<s> ::= \"x\"\n<t> ::= <gone>").check(), Ok(vec![]));
    assert!(load("<s> ::= \"x\" | <gone>").check().is_err());
    let warnings = load("s = \"x\" / <some words>").check().unwrap();
    assert!(warnings[0].severity == Severity::Warning && warnings[0].message.contains("<some words>"));
    assert_eq!(load(r#"s = "a" | ("b" - "b");"#).check(), Ok(vec![]));
    let faults = load("s = \"x\" <some words>").check().unwrap_err();
    assert!(faults[1].message.starts_with("no sentence remains"));
}

#[test]
fn fields_that_need_themselves_are_cycles() {
    for cyclic in [
        "<s> ::= \"x\" @dec(length(<s>))",
        "<s> ::= \"x\" @copy(<s>)",
        "<s> ::= <a> <b>\n<a> ::= @u32be(crc32(<b>))\n<b> ::= @u32be(crc32(<a>))",
        "<s> ::= <a> <b>\n<a> ::= @dec(length(<b>))\n<b> ::= @dec(length(<a>))",
    ] {
        assert!(first_lines(cyclic)[0].contains("form a cycle"), "{cyclic}");
        assert!(load(cyclic).check().is_err());
    }
    for sound in [
        "<s> ::= @u8(length(<s>)) @u16be(internet(<s>))",
        "<s> ::= <size> \":\" <body>\n<size> ::= @dec(length(<body>))\n<body> ::= \"x\" | <s>",
        "<s> ::= <n> <s>* @copy(<n>)\n<n> ::= [a-z]",
    ] {
        assert_eq!(first_lines(sound), [""; 0], "{sound}");
    }
    assert!(first_lines("<s> ::= @u8(length(<t>))\n<t> ::= \"x\"")[0].contains("in no sentence"));
}

#[test]
fn counts() {
    let count = |text: &str| text.parse::<Grammar>().unwrap().count();
    let bank = count(
        "<action> ::= \"dep\" <amount> | \"deb\" <amount>\n<amount> ::= <d>1-3 \".\" <d>2\n<d> ::= \"0\" | \"1\" | \"2\"",
    );
    assert_eq!((bank.rules, bank.terminals, bank.productions), (3, 6, 6));
    assert_eq!(count(r#"s = "ab" / "AB" / %s"ab""#).terminals, 2);
    assert_eq!(bank.derivations.to_string(), (2 * (3 + 9 + 27) * 9).to_string());
    for (text, expected) in [
        ("<a> ::= [0-9]{30}", "1000000000000000000000000000000"),
        ("a = \"ab1\" [DIGIT]", "44"),
        ("<a> ::= \"x\"*", "infinite"),
        ("<a> ::= \"x\" | \"y\" <a>", "infinite"),
        ("<a> ::= \"x\" | <b>*\n<b> ::= \"y\" <b>", "2"),
        ("a ::= ([ab] [ab]) - 'aa'", "at most 4"),
        ("a ::= 'a'* - ('a' 'a'+)", "possibly infinite"),
        ("a ::= ('a'* - 'aa') 'b'*", "infinite"),
        ("<a> ::= [0-9]{4000000000}", "finite, but more than 10^10000"),
    ] {
        assert_eq!(count(text).derivations.to_string(), expected, "{text}");
    }
}
