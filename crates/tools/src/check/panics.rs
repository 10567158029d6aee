//! Listens to a process's standard error for the report of a Rust or Go panic, and watches Rust begin to unwind.

use std::collections::VecDeque;

use probity_binary::Binary;
use probity_coverage::Panic;
use probity_engine::tool::{Block, Guest};
use probity_model::gpr::{RAX, RDI, RDX, RSI};
use probity_model::{GuestAddress, LoadedModule};
use rustc_hash::FxHashMap;

use super::Finding;
use super::finding::Action;
use super::stacks::Stacks;

/// At least so many of the last bytes are kept.
const KEPT_BYTES: usize = 1 << 20;
const KEPT_STACKS: usize = 64;
/// The first word of an exception that is a panic of Rust, in either byte order.
const RUST_EXCEPTION: [u8; 8] = *b"MOZ\0RUST";
/// At most so many frames lie between the unwinder and the caller of the function that has run the panic's hook.
const FRAMES_AFTER_HOOK: usize = 4;
/// So many frames tell one panic from another, even where the stacks are cut short.
const TELLING_FRAMES: usize = 16;
/// The tag of the calls that are for [`Panics::unwinds`].
pub const UNWINDING: u64 = u64::MAX;

#[derive(Default)]
pub struct Panics {
    text: Vec<u8>,
    /// How many bytes came before `text`.
    forgotten: usize,
    /// The stack of each write that may have been a report's, with the number of bytes before it.
    stacks: VecDeque<(usize, Vec<GuestAddress>)>,
    /// Where each module has `_Unwind_RaiseException`.
    unwinders: FxHashMap<usize, Option<GuestAddress>>,
    /// The stack from which the main thread last began to unwind.
    unwound: Option<Vec<GuestAddress>>,
    /// The stack of the first system call that the seal refused.
    pub refused: Vec<GuestAddress>,
}

fn function_names(stack: &[GuestAddress], modules: &[LoadedModule]) -> Vec<String> {
    let name = |&address: &GuestAddress| {
        let (_, module) = LoadedModule::at(modules, address)?;
        Some(Binary::shared(&module.path).ok()?.function_name(module.to_module(address)))
    };
    stack.iter().filter_map(name).collect()
}

impl Panics {
    pub fn instrument(&mut self, block: &mut Block) {
        let Some((index, module)) = block.module() else { return };
        if self.unwinder(index, module) == Some(block.range().start) {
            block.call(0, UNWINDING);
        }
    }

    pub fn unwinder(&mut self, index: usize, module: &LoadedModule) -> Option<GuestAddress> {
        *self.unwinders.entry(index).or_insert_with(|| {
            let may_define = index == 0 || module.path.file_name()?.as_encoded_bytes().starts_with(b"libgcc_s");
            let binary = may_define.then(|| Binary::shared(&module.path).ok())??;
            let symbol = binary.symbols_named("_Unwind_RaiseException").next()?;
            Some(module.to_guest(symbol.address))
        })
    }

    /// Gets ready for another run, or for the child of a `fork`.
    pub fn reset(&mut self) {
        *self = Self { unwinders: std::mem::take(&mut self.unwinders), ..Self::default() };
    }

    /// Whether the seal refused nothing until the last panic had begun.
    pub fn was_first_refused_in_hook(&self) -> bool {
        let callers = self.unwound.as_ref().and_then(|stack| stack.get(FRAMES_AFTER_HOOK..)).unwrap_or_default();
        let callers = &callers[..callers.len().min(TELLING_FRAMES)];
        !callers.is_empty() && self.refused.windows(callers.len()).any(|frames| frames == callers)
    }

    /// An exception is about to be raised. Only the main thread's can give the status of a panic.
    pub fn unwinds(&mut self, guest: &dyn Guest, stacks: &mut Stacks) {
        let class = guest.word(guest.cpu().gpr[RDI]).unwrap_or_default();
        let is_rust = [class.to_le_bytes(), class.to_be_bytes()].contains(&RUST_EXCEPTION);
        if is_rust && guest.thread() == guest.process() {
            self.unwound = Some(stacks.take_whole(guest));
        }
    }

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
            let stack = stacks.take_whole(guest);
            if Panic::is_ruled_out_by(&function_names(&stack, guest.modules())) {
                return self.text.truncate(start);
            }
            self.stacks.truncate(KEPT_STACKS);
            self.stacks.push_front((self.forgotten + start, stack));
        }
    }

    /// The panic, if any, of a process that exits with `status`, or that aborts if there is none.
    pub fn finding(&self, status: Option<u8>, guest: &dyn Guest, stacks: &mut Stacks) -> Option<Finding> {
        let reported = self.reported(status, guest);
        let is_reported = reported.is_some();
        let (panic, stack) = reported.or_else(|| Some((Panic::unreported(status?)?, self.unwound.clone()?)))?;
        let ending = function_names(&stacks.take_whole(guest), guest.modules());
        let ends_in = |function: &str| ending.iter().any(|name| name.starts_with(function));
        let was_survived = match status {
            None => Panic::is_ruled_out_by(&ending),
            // Rust's test harness catches each test's panic, and gives the same status if a test has failed.
            Some(_) if is_reported => ends_in("test::test_main"),
            Some(_) => ends_in("std::process::exit"),
        };
        let finding = Finding::new(panic.kind(), Action::Crash, stack);
        (!was_survived).then(|| Finding { panic: Some(panic.into()), ..finding })
    }

    fn reported(&self, status: Option<u8>, guest: &dyn Guest) -> Option<(Panic, Vec<GuestAddress>)> {
        let panic = Panic::read(status, &self.text, &|_| false)?;
        // A program without that runtime has only passed the text on.
        let mut files = guest.modules().iter().filter_map(|module| Binary::shared(&module.path).ok());
        files.find(|file| panic.may_come_from(file.data()))?;
        let written = panic.offset.and_then(|at| self.stacks.iter().find(|(start, _)| *start <= self.forgotten + at));
        Some((panic, written.map(|(_, stack)| stack.clone()).unwrap_or_default()))
    }
}
