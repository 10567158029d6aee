//! The text of a tree that has been edited.

use super::speller::{Speller, Spelling};
use crate::fields::Ledger;
use crate::model::{Expr, TokenId};
use crate::tree::{BYTE, SPOILER};
use crate::{Language, Tree};

pub(super) fn render(
    language: &Language,
    tree: &Tree,
    mut speller: Option<&mut Speller>,
    ledger: &mut Ledger,
    out: &mut Vec<u8>,
) {
    let (mut at, mut spelling, mut word) = (0, Spelling::INITIAL, Vec::new());
    // Where each open record ends.
    let mut ends = Vec::new();
    ledger.clear();
    while let Some(step) = tree.steps.get(at) {
        let mut next = at + 1;
        match (step.node != BYTE).then(|| language.expr(step.node)) {
            None => out.push(step.value as u8),
            Some(&Expr::Rule(rule)) if language.scopes.is_recorded(rule) => {
                ledger.open(rule, out.len());
                ends.push(tree.range(at).end);
            }
            Some(Expr::Field(_)) => {
                let spoiler = tree.subtree(at).iter().find(|step| step.node == SPOILER).map(|spoiler| spoiler.value);
                ledger.put(step.node, step.value, spoiler, out);
                next = tree.range(at).end;
            }
            Some(Expr::Tokens(_)) => {
                word.clear();
                word.extend(tree.bytes(at));
                if let Some(speller) = speller.as_mut()
                    && !speller.place(&mut spelling, TokenId(step.value as u32), &word, out)
                {
                    speller.force(&mut spelling, &word, out);
                }
                next = tree.range(at).end;
            }
            Some(_) => {}
        }
        at = next;
        while ends.pop_if(|end| *end <= at).is_some() {
            ledger.close(out);
        }
    }
}
