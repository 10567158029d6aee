//! The call stack during a trace: the context of each decision, and which calls were still running at it.

use probity_model::{CallFrame, ContextId, GuestAddress};
use rustc_hash::FxHashMap;

/// One call of a function that recorded something. The code outside all known calls is number 0.
pub(crate) type Activation = u32;

struct Call {
    return_to: GuestAddress,
    /// Where the return address lies; unknown for calls made before the snapshot.
    slot: Option<u64>,
    /// These two are assigned when they are first needed, as most calls decide nothing.
    context: Option<ContextId>,
    activation: Option<Activation>,
}

pub(crate) struct Calls {
    stack: Vec<Call>,
    pub frames: Vec<CallFrame>,
    known: FxHashMap<(GuestAddress, Option<ContextId>), ContextId>,
    /// By activation: how many decisions had been made when it returned.
    pub ended: Vec<u32>,
}

impl Calls {
    /// `outer` holds the return addresses at the snapshot, outermost first.
    pub fn new(outer: &[GuestAddress]) -> Self {
        let stack = outer.iter().map(|&return_to| Call { return_to, slot: None, context: None, activation: None });
        Self { stack: stack.collect(), frames: Vec::new(), known: FxHashMap::default(), ended: vec![u32::MAX] }
    }

    /// A call has just pushed its return address at `rsp`.
    pub fn enter(&mut self, return_to: GuestAddress, rsp: u64, decisions: usize) {
        self.leave_below(rsp.saturating_add(8), decisions);
        self.stack.push(Call { return_to, slot: Some(rsp), context: None, activation: None });
    }

    /// A return has just gone to `target`.
    pub fn leave(&mut self, target: GuestAddress, rsp: u64, decisions: usize) {
        let depth = self.stack.len();
        self.leave_below(rsp, decisions);
        if self.stack.len() == depth
            && self.stack.last().is_some_and(|call| call.slot.is_none())
            && let Some(outer) = self.stack.iter().rposition(|call| call.return_to == target)
        {
            (outer..depth).for_each(|_| self.pop(decisions));
        }
    }

    /// Ends the calls that the stack pointer has passed, as it does in `longjmp` and when an exception is caught.
    pub fn leave_below(&mut self, rsp: u64, decisions: usize) {
        while self.stack.last().and_then(|call| call.slot).is_some_and(|slot| slot < rsp) {
            self.pop(decisions);
        }
    }

    fn pop(&mut self, decisions: usize) {
        if let Some(activation) = self.stack.pop().and_then(|call| call.activation) {
            self.ended[activation as usize] = decisions as u32;
        }
    }

    pub fn context(&mut self) -> Option<ContextId> {
        let named = self.stack.iter().rposition(|call| call.context.is_some());
        let mut caller = named.and_then(|depth| self.stack[depth].context);
        for call in &mut self.stack[named.map_or(0, |depth| depth + 1)..] {
            call.context = Some(*self.known.entry((call.return_to, caller)).or_insert_with(|| {
                self.frames.push(CallFrame { return_to: call.return_to, caller });
                ContextId(self.frames.len() as u32 - 1)
            }));
            caller = call.context;
        }
        caller
    }

    pub fn activation(&mut self) -> Activation {
        self.stack.last_mut().map_or(0, |call| {
            *call.activation.get_or_insert_with(|| {
                self.ended.push(u32::MAX);
                self.ended.len() as Activation - 1
            })
        })
    }
}
