//! What the check finds, as plain addresses, and how that becomes a [`Defect`].

use probity_base::counted;
use probity_binary::{Backtrace, Symbolizer};
use probity_coverage::{Defect, Event, Panic};
use probity_model::{DefectKind, GuestAddress, LoadedModule};
use serde::{Deserialize, Serialize};

use super::heap::Block;

/// A heap defect or a crash in one run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    /// What went wrong.
    pub kind: DefectKind,
    /// Where: innermost first. For a leak, it is the allocation.
    pub stack: Vec<GuestAddress>,
    /// The start of the block concerned.
    pub block: Option<GuestAddress>,
    pub(super) action: Action,
    pub(super) detail: String,
    pub(super) allocated: Option<Vec<GuestAddress>>,
    pub(super) freed: Option<Vec<GuestAddress>>,
    /// The panic that it is.
    pub panic: Option<Box<Panic>>,
}

/// What the program was doing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// Running an instruction that touches this many bytes.
    Access(u32),
    String,
    /// Making the system call of this name.
    Call(std::borrow::Cow<'static, str>),
    Free,
    Lose(Loss),
    Crash,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub blocks: u64,
    pub bytes: u64,
    /// In the blocks that only these lead to.
    pub further_bytes: u64,
}

impl Loss {
    pub fn plus(self, other: Self) -> Self {
        let (blocks, bytes) = (self.blocks + other.blocks, self.bytes + other.bytes);
        Self { blocks, bytes, further_bytes: self.further_bytes + other.further_bytes }
    }

    pub fn describe(self) -> String {
        let lost = format!("nothing points to {} in {}", counted(self.bytes, "byte"), counted(self.blocks, "block"));
        match self.further_bytes {
            0 => lost,
            further => format!("{lost}, which alone lead to {further} more"),
        }
    }
}

/// Where an address lies, in words.
pub fn position(address: u64, block: Option<Block>) -> String {
    let Some(block) = block else { return "outside every heap block".into() };
    let place = match address {
        _ if address < block.start => format!("{} before", counted(block.start - address, "byte")),
        _ if address == block.start && (block.size > 0 || block.freed.is_some()) => "at the start of".into(),
        _ if address < block.end() => format!("{} into", counted(address - block.start, "byte")),
        _ if address == block.end() => "just after".into(),
        _ => format!("{} after", counted(address - block.end(), "byte")),
    };
    format!("{place} a {}block of {}", if block.freed.is_some() { "freed " } else { "" }, counted(block.size, "byte"))
}

impl Finding {
    pub(super) fn new(kind: DefectKind, action: Action, stack: Vec<GuestAddress>) -> Self {
        let detail = if let Action::Lose(loss) = action { loss.describe() } else { String::new() };
        Self { kind, stack, block: None, action, detail, allocated: None, freed: None, panic: None }
    }

    /// Names its stacks.
    pub fn defect(&self, symbolizer: &mut Symbolizer, modules: &[LoadedModule]) -> Defect {
        let mut frames = |stack: &[GuestAddress]| symbolizer.frames(&Backtrace { addresses: stack.into() }, modules);
        if let Some(panic) = &self.panic {
            return panic.defect(frames(&self.stack));
        }
        let defect = Defect::new(self.kind, frames(&self.stack), &self.detail);
        let events = [("freed", &self.freed), ("allocated", &self.allocated)].into_iter();
        let history =
            events.filter_map(|(what, stack)| Some(Event { what: what.into(), stack: frames(stack.as_ref()?) }));
        Defect { history: history.collect(), ..defect }
    }
}
