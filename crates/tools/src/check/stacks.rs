//! The stacks at which blocks are made and freed. Each is stored once.

use std::num::NonZeroU32;
use std::sync::Arc;

use probity_binary::Walker;
use probity_engine::tool::Guest;
use probity_model::GuestAddress;
use rustc_hash::FxHashMap;

/// How many frames a stack has at most, and unless the user says otherwise.
pub const MOST_FRAMES: usize = 64;
/// See [`MOST_FRAMES`].
pub const USUAL_FRAMES: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(NonZeroU32);

pub struct Stacks {
    walker: Walker,
    buffer: Box<[GuestAddress]>,
    ids: FxHashMap<Arc<[GuestAddress]>, StackId>,
    stacks: Vec<Arc<[GuestAddress]>>,
}

impl Stacks {
    pub fn new(frames: usize) -> Self {
        let buffer = vec![GuestAddress(0); frames.clamp(2, MOST_FRAMES)].into();
        Self { walker: Walker::default(), buffer, ids: FxHashMap::default(), stacks: Vec::new() }
    }

    /// The current thread's innermost frames.
    pub fn take(&mut self, guest: &dyn Guest) -> StackId {
        let depth = self.walker.walk(guest.cpu(), guest.modules(), |address| guest.word(address), &mut self.buffer);
        if let Some(&id) = self.ids.get(&self.buffer[..depth]) {
            return id;
        }
        let (id, stack) = (StackId(NonZeroU32::MIN.saturating_add(self.stacks.len() as u32)), &self.buffer[..depth]);
        self.stacks.push(stack.into());
        self.ids.insert(self.stacks[self.stacks.len() - 1].clone(), id);
        id
    }

    /// All its frames, for a report.
    pub fn take_whole(&mut self, guest: &dyn Guest) -> Vec<GuestAddress> {
        self.walker.unwind(guest.cpu(), guest.modules(), |address, into| guest.read(address, into).is_ok()).addresses
    }

    pub fn get(&self, StackId(number): StackId) -> &[GuestAddress] {
        &self.stacks[number.get() as usize - 1]
    }
}
