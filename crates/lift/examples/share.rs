//! Says what share of the instructions in ELF files is lifted, and names the commonest that are not.

use std::collections::BTreeMap;
use std::error::Error;

use iced_x86::{Decoder, DecoderOptions, EncodingKind};
use object::{Object, ObjectSection};
use probity_lift::Block;
use probity_model::GuestAddress;

fn main() -> Result<(), Box<dyn Error>> {
    for path in std::env::args().skip(1) {
        let bytes = std::fs::read(&path)?;
        let file = object::File::parse(&*bytes)?;
        let code = file.section_by_name(".text").ok_or("no .text section")?.data()?;
        let (mut total, mut missing) = (0, BTreeMap::<String, usize>::new());
        for i in Decoder::new(64, code, DecoderOptions::NONE) {
            total += 1;
            if Block::lift(&code[i.ip() as usize..][..i.len()], GuestAddress(i.ip())).instructions() == 0 {
                let name = format!("{:?}", i.mnemonic()).to_lowercase();
                let is_avx512 = i.encoding() == EncodingKind::EVEX || name.starts_with('k');
                let family = if is_avx512 {
                    "AVX-512"
                } else if name.starts_with('f') {
                    "x87"
                } else {
                    &name
                };
                *missing.entry(family.to_owned()).or_default() += 1;
            }
        }
        let share = 100.0 - 100.0 * missing.values().sum::<usize>() as f64 / f64::from(total);
        let mut missing: Vec<_> = missing.into_iter().collect();
        missing.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        missing.truncate(20);
        println!("{path}: {share:.2}% of {total}; not lifted: {missing:?}");
    }
    Ok(())
}
