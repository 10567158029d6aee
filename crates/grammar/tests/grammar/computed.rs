//! Lengths, counts, checksums and copies.

use probity_grammar::{Criterion, Error, Generator, Operator, Parser, Size, cover, mutants, shrink};

use crate::support::{example, language, sentences, text};

pub const ELEMENTS: &str =
    "<element> ::= '<' <name> '>' (<element> | [0-9])* '</' @copy(<name>) '>'\n<name> ::= [a-z]+";

/// RFC 1071's check, written the slow way: a packet with a right checksum sums to all ones.
fn sums_to_ones(bytes: &[u8]) -> bool {
    let sum: u64 = bytes.iter().enumerate().map(|(at, &byte)| u64::from(byte) << (8 - at % 2 * 8)).sum();
    sum.is_multiple_of(0xFFFF)
}

fn is_right_packet(packet: &[u8]) -> bool {
    let (header, segment) = packet.split_at(usize::from(packet[0] & 15) * 4);
    let pseudo = [&header[12..20], &[0, 6], &(segment.len() as u16).to_be_bytes(), segment].concat();
    packet[2..4] == (packet.len() as u16).to_be_bytes() && sums_to_ones(header) && sums_to_ones(&pseudo)
}

#[test]
fn packets_have_right_lengths_and_checksums_and_any_changed_byte_is_caught() {
    let language = example("tcp.bnf");
    let mut parser = Parser::new(&language);
    let suite = cover(&language, Criterion::Production, 0).unwrap();
    assert_eq!(suite.score.met, suite.score.total);
    for (index, mut packet) in sentences(&language, 300).into_iter().chain(suite.sentences).enumerate() {
        assert!(is_right_packet(&packet), "{packet:02x?}");
        assert_eq!(parser.recognise(&packet), Ok(()));
        let at = index % packet.len();
        packet[at] ^= 4;
        assert!(parser.recognise(&packet).is_err_and(|rejection| !rejection.undecided), "{at} in {packet:02x?}");
    }
}

#[test]
fn checksums_match_their_published_check_values() {
    let language = language("<s> ::= <d> @u32be(crc32(<d>)) @u32le(adler32(<d>))\n<d> ::= '123456789'");
    assert_eq!(sentences(&language, 1)[0], b"123456789\xCB\xF4\x39\x26\xDE\x01\x1E\x09");
}

#[test]
fn fields_of_varying_width_depend_on_each_other() {
    let language = language(
        "<s> ::= @dec(length(<body>)) ':' <body>\n<body> ::= @dec(count(<item>)) '=' <item>*
         <item> ::= @hex(length(<data>)) ',' <data>\n<data> ::= [0-9]{0,40}",
    );
    let mut parser = Parser::new(&language);
    for sentence in sentences(&language, 300) {
        let (length, body) = text(&sentence).split_once(':').unwrap();
        assert_eq!(length.parse(), Ok(body.len()));
        let (count, mut items) = body.split_once('=').unwrap();
        for _ in 0..count.parse().unwrap() {
            let (length, rest) = items.split_once(',').unwrap();
            items = &rest[usize::from_str_radix(length, 16).unwrap()..];
        }
        assert_eq!(items, "");
        assert!(parser.parse(&sentence).is_ok(), "{}", text(&sentence));
    }
}

#[test]
fn a_wrong_field_is_blamed_with_its_right_value() {
    let message = |grammar, input| Parser::new(&language(grammar)).recognise(input).unwrap_err().to_string();
    assert_eq!(message(ELEMENTS, b"<a><b></b></b>"), r#"1:13: expected "a", found "b""#);
    let counted = "<s> ::= @dec(length(<d>)) ':' <d>\n<d> ::= 'x'*";
    assert_eq!(message(counted, b"3:xx"), r#"1:1: expected "2" for @dec(length(<d>)) in s, found "3""#);
}

#[test]
fn mutants_keep_fields_right_or_break_just_one() {
    let language = language("<s> ::= @u8(length(<d>)) <d> @u32be(crc32(<d>))\n<d> ::= 'k' '=' [0-9]");
    let all = mutants(&language, 0).unwrap();
    let are_right = |text: &[u8]| {
        let (data, sum) = text[1..].split_at(text.len() - 5);
        [usize::from(text[0]) == data.len(), sum == crc32fast::hash(data).to_be_bytes()]
    };
    let inside = Vec::from_iter(all.iter().filter(|mutant| mutant.rule == "d"));
    assert!(inside.len() > 8 && inside.iter().all(|mutant| are_right(&mutant.text) == [true; 2]));
    let broken = all.iter().filter(|mutant| mutant.operator == Operator::BreakField && !mutant.valid);
    let verdicts = Vec::from_iter(broken.map(|mutant| are_right(&mutant.text)));
    assert_eq!(verdicts, [[false, true], [false, true], [true, false], [true, false]]);
}

#[test]
fn shrinking_recomputes_fields() {
    let small = shrink(&language(ELEMENTS), b"<abc>1<de><fg>2</fg>7</de></abc>", |text| text.contains(&b'7'));
    assert_eq!((small.len(), small[1]), (8, small[6]));
}

#[test]
fn a_value_that_never_fits_is_an_error() {
    let language = language("<s> ::= @u8(length(<d>)) <d>\n<d> ::= 'x'{300}");
    assert!(matches!(Generator::new(&language, 0).sentence(&mut Vec::new()), Err(Error::Stuck(_))));
}

#[test]
fn a_size_beyond_a_length_field_falls_short() {
    let (language, mut out) = (language("<s> ::= @u16be(length(<d>)) <d>\n<d> ::= 'xxxxxxxx'*"), Vec::new());
    Generator::new(&language, 0).write_sized(Size::new(100_000), &mut out).unwrap();
    assert!(out.len() > 40_000 && Parser::new(&language).recognise(&out).is_ok());
}

#[test]
fn the_example_grammars_parse_their_own_sentences() {
    for name in ["png.bnf", "http.bnf", "xml.bnf", "command-line.bnf"] {
        let language = example(name);
        let mut parser = Parser::new(&language);
        for sentence in sentences(&language, 40) {
            assert_eq!(parser.parse(&sentence).err(), None, "{name}: {}", sentence.escape_ascii());
        }
    }
}

#[test]
fn a_cycle_that_reads_nothing_is_parsed() {
    for grammar in ["<s> ::= <s> <o> | @u8(1)\n<o> ::= 'a' | ''", "<s> ::= <t> | @u8(1)\n<t> ::= <s> 'a'?"] {
        let language = language(grammar);
        let mut parser = Parser::new(&language);
        for input in ["\x01", "\x01aaaaaaaa"] {
            assert_eq!(parser.parse(input.as_bytes()).err(), None, "{grammar}");
        }
        assert!(parser.recognise(b"\x01ab").is_err_and(|rejection| !rejection.undecided));
        assert_eq!(cover(&language, Criterion::Production, 0).unwrap().score.missed, []);
    }
    assert_eq!(Parser::new(&language("<s> ::= <s> | @u8(1)")).recognise(b"\x01"), Ok(()));
}
