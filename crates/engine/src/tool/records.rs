//! A thread's buffer of records.

use super::Tool;
use crate::context::Context;
use crate::host::Area;

/// The buffer starts at a multiple of this, so it is full when the third byte of the cursor is not zero.
const ALIGNMENT: u64 = 1 << 24;
const FULL: u64 = 1 << 16;

/// Mapped when the first block wants to record.
pub struct Records(Option<Area>);

impl Records {
    pub fn new(context: &mut Context) -> Self {
        context.log_cursor = FULL;
        Self(None)
    }

    /// Starts an empty buffer, and forgets whatever else the cursor was used for.
    pub fn rewind(&self, context: &mut Context) {
        context.log_cursor = self.start().unwrap_or(FULL);
        if self.0.is_some() {
            context.latest.forget();
        }
    }

    fn start(&self) -> Option<u64> {
        self.0.as_ref().map(|area| area.range().start.next_multiple_of(ALIGNMENT))
    }

    pub fn is_full(context: &Context) -> bool {
        context.log_cursor % ALIGNMENT >= FULL
    }

    /// Hands the tool what there is.
    pub fn drain(&self, context: &mut Context, thread: u64, tool: &mut dyn Tool) {
        if let Some(start) = self.start().filter(|&start| context.log_cursor > start) {
            // SAFETY: the thread wrote these words, and does not run now.
            let words =
                unsafe { std::slice::from_raw_parts(start as *const u64, (context.log_cursor - start) as usize / 8) };
            tool.recorded(thread, words);
            self.rewind(context);
        }
    }

    /// Leaves room for a block's records.
    pub fn make_room(&mut self, context: &mut Context, thread: u64, tool: &mut dyn Tool) {
        self.drain(context, thread, tool);
        let map = || Area::anywhere(2 * ALIGNMENT, libc::PROT_READ | libc::PROT_WRITE).expect("no memory for records");
        self.0.get_or_insert_with(map);
        self.rewind(context);
    }

    /// There must be room.
    pub fn push(&self, context: &mut Context, word: u64) {
        // SAFETY: a full buffer still has room for the records of any block.
        unsafe { (context.log_cursor as *mut u64).write(word) };
        context.log_cursor += 8;
    }
}
