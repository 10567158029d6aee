//! Tells the notation from the text. The file's name settles only what the text leaves open.

use std::path::Path;

use super::cursor::Cursor;
use super::fault::Result;
use super::{Notation, abnf, antlr, bnf, iso};

pub(super) fn notation(path: &Path, mut cursor: Cursor) -> Result<Notation> {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    if extension == "g4" || antlr::has_header(cursor) {
        return Ok(Notation::Antlr);
    }
    let head = bnf::first_head(cursor);
    let has_yacc_rules = extension == "y" || head.as_ref().is_some_and(|head| !head.angled && head.definer == ":");
    if let Some(mark) = cursor.text.lines().find(|line| has_yacc_rules && line.trim_end() == "%%") {
        let start = mark.as_ptr().addr() - cursor.text.as_ptr().addr();
        cursor.at = start + 2;
        return cursor
            .fault(start, "this is for yacc or Bison, whose files are not read: write its rules and tokens as BNF");
    }
    if head.as_ref().is_some_and(|head| head.angled || !["=", ":"].contains(&head.definer))
        && !has_iso_punctuation(cursor)
    {
        return Ok(Notation::Bnf);
    }
    let has_marks = |marks: &[&str]| marks.iter().any(|mark| cursor.text.contains(mark));
    Ok(match (abnf::scan(cursor), iso::scan(cursor)) {
        (Ok(_), _) if extension == "abnf" => Notation::Abnf,
        (Ok(_), Ok(iso))
            if iso.terminated || extension == "ebnf" || (has_marks(&["|", "'"]) && !has_marks(&[" / "])) =>
        {
            Notation::Iso
        }
        (Ok(_), _) => Notation::Abnf,
        (_, Ok(_)) => Notation::Iso,
        _ if extension == "abnf" => Notation::Abnf,
        _ if head.is_none() || !has_marks(&["\"", "'", "“", "%x", "%d"]) || has_marks(&["#x"]) => Notation::Bnf,
        // Of two readings that fail, the one that got further is likelier to name the real fault.
        (Err(abnf), Err(iso)) if abnf.span.start >= iso.span.start && extension != "ebnf" => Notation::Abnf,
        _ => Notation::Iso,
    })
}

/// Whether a file has ISO's commas and terminators, which some people use with `::=`. At least half of the items
/// that follow another must have a comma, and in BNF those commas must not lie in a class or a count, or be text.
fn has_iso_punctuation(cursor: Cursor) -> bool {
    iso::scan(cursor).is_ok_and(|iso| iso.commas.len() >= iso.missing_commas().max(1) && iso.terminated)
        && bnf::survey(cursor).and_then(|file| file.has_stray_comma()).unwrap_or(true)
}
