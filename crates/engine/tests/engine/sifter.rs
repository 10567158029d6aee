//! A tool that asks for filtered records, and filters them again by itself.

use std::num::NonZeroU32;
use std::path::PathBuf;

use probity_engine::tool::{Block, Ending, Guest, LineFilter, Tool, accesses};

const LINE: u64 = 16;
const SLOTS: usize = 4;

#[derive(Default)]
pub struct Sifter {
    pub log: PathBuf,
    /// The lines, and then the one value.
    pub latest: [u64; SLOTS + 1],
    pub records: u64,
    pub news: u64,
}

impl Tool for Sifter {
    fn instrument(&mut self, block: &mut Block) {
        for (index, instruction) in block.instructions().iter().enumerate() {
            let line = NonZeroU32::MIN.saturating_add((instruction.ip() / 64) as u32);
            block.record_change(index, 200, line, [0, line.get().into()]);
            for (number, access) in accesses(instruction).iter().enumerate() {
                let bytes = access.bytes.clamp(1, LINE as u32);
                block.record_new_line(index, number, bytes, LineFilter::new(LINE, SLOTS as u64), bytes.into());
            }
        }
    }

    fn recorded(&mut self, _: u64, records: &[u64]) {
        let mut put = |slot: usize, value| u64::from(std::mem::replace(&mut self.latest[slot], value) != value);
        for &[bytes, address] in records.as_chunks().0 {
            self.records += 1;
            self.news += match bytes {
                0 => put(SLOTS, address),
                _ => (address / LINE..=address.saturating_add(bytes - 1) / LINE)
                    .map(|it| put(it as usize % SLOTS, it))
                    .sum(),
            };
        }
    }

    fn end(&mut self, _: Ending, _: &mut dyn Guest) {
        std::fs::write(&self.log, format!("{} {}", self.news, self.records)).unwrap();
    }
}
