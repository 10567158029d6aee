//! A tool that asks for everything, and tells what it saw in one line.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use probity_engine::iced_x86::Mnemonic;
use probity_engine::tool::{Access, Block, Ending, Guest, Point, Shadow, Tool};
use probity_model::GuestAddress;

/// In the data of `counted.S`.
const FORBIDDEN: [u64; 2] = [0x50_0013, 0x50_0ffa];

pub struct Watcher {
    log: PathBuf,
    shadow: Shadow,
    instructions: &'static AtomicU64,
    taken: &'static AtomicU64,
    noticed: Vec<u64>,
    records: (u64, u64),
    carries_set: u64,
    forbidden: Vec<(u64, u32)>,
}

impl Watcher {
    pub fn new(log: PathBuf) -> Self {
        let mut shadow = Shadow::new().unwrap();
        FORBIDDEN.map(GuestAddress).into_iter().for_each(|byte| shadow.forbid(byte..byte + 1));
        let [instructions, taken] = [(); 2].map(|()| &*Box::leak(Box::new(AtomicU64::new(0))));
        Self { log, shadow, instructions, taken, noticed: vec![], records: (0, 0), carries_set: 0, forbidden: vec![] }
    }
}

impl Tool for Watcher {
    fn instrument(&mut self, block: &mut Block) {
        for (index, instruction) in block.instructions().iter().enumerate() {
            block.count(Point::Before(index), self.instructions);
            block.record_accesses(index);
            block.check_accesses(index, &self.shadow, 0);
            if instruction.mnemonic() == Mnemonic::Adc {
                block.call(index, 0);
            }
        }
        block.count_shared(Point::Taken, self.taken);
        block.notice(Point::Before(0), 0);
        block.notice(Point::NotTaken, 1);
    }

    fn reached(&mut self, tag: u64) {
        if !self.noticed.contains(&tag) {
            self.noticed.push(tag);
        }
    }

    fn called(&mut self, _: u64, guest: &mut dyn Guest) {
        self.carries_set += guest.cpu().rflags & 1;
    }

    fn forbidden(&mut self, _: u64, address: GuestAddress, access: Access, _: &mut dyn Guest) {
        self.forbidden.truncate(10);
        self.forbidden.push((address.0, access.bytes));
    }

    fn recorded(&mut self, _: u64, records: &[u64]) {
        self.records.0 += records.len() as u64;
        self.records.1 = records.iter().fold(self.records.1, |sum, record| sum.wrapping_add(*record));
    }

    fn end(&mut self, ending: Ending, _: &mut dyn Guest) {
        let counts = [self.instructions, self.taken].map(|counter| counter.load(Ordering::Relaxed));
        let Self { noticed, records, carries_set, forbidden, .. } = self;
        let line = format!("{ending:?} {counts:?} {noticed:?} {records:?} {carries_set} {forbidden:x?}\n");
        File::options().append(true).create(true).open(&self.log).unwrap().write_all(line.as_bytes()).unwrap();
    }
}
