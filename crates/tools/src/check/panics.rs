//! Listens to a process's standard error for the report of a Rust or Go panic.

use std::collections::VecDeque;

use probity_binary::Binary;
use probity_coverage::Panic;
use probity_engine::tool::Guest;
use probity_model::GuestAddress;
use probity_model::gpr::{RAX, RDI, RDX, RSI};

use super::Finding;
use super::finding::Action;
use super::stacks::Stacks;

/// At least so many of the last bytes are kept.
const KEPT_BYTES: usize = 1 << 20;
const KEPT_STACKS: usize = 64;

#[derive(Default)]
pub struct Panics {
    text: Vec<u8>,
    /// How many bytes came before `text`.
    forgotten: usize,
    /// The stack of each write that may have been a report's, with the number of bytes before it.
    stacks: VecDeque<(usize, Vec<GuestAddress>)>,
}

impl Panics {
    /// Call it before each system call.
    pub fn listen(&mut self, guest: &dyn Guest, stacks: &mut Stacks) {
        let gpr = &guest.cpu().gpr;
        if gpr[RAX] != libc::SYS_write as u64 || gpr[RDI] != libc::STDERR_FILENO as u64 {
            return;
        }
        if self.text.len() > 2 * KEPT_BYTES {
            self.forgotten += self.text.drain(..KEPT_BYTES).len();
        }
        let start = self.text.len();
        self.text.resize(start + KEPT_BYTES.min(gpr[RDX] as usize), 0);
        if guest.read(GuestAddress(gpr[RSI]), &mut self.text[start..]).is_ok()
            && Panic::may_start_in(&self.text[start..])
        {
            self.stacks.truncate(KEPT_STACKS);
            self.stacks.push_front((self.forgotten + start, stacks.take_whole(guest)));
        }
    }

    /// The panic, if any, of a process that exits with `status`, or that aborts if there is none.
    pub fn finding(&self, status: Option<u8>, guest: &dyn Guest) -> Option<Finding> {
        let panic = Panic::read(status, &self.text, &|_| false)?;
        // A program without that runtime has only passed the text on.
        let mut files = guest.modules().iter().filter_map(|module| Binary::shared(&module.path).ok());
        files.find(|file| panic.may_come_from(file.data()))?;
        let written = panic.offset.and_then(|at| self.stacks.iter().find(|(start, _)| *start <= self.forgotten + at));
        let finding =
            Finding::new(panic.kind(), Action::Crash, written.map(|(_, stack)| stack.clone()).unwrap_or_default());
        Some(Finding { panic: Some(panic.into()), ..finding })
    }
}
