//! What `decode` does with a flow, whatever kind of trace it comes from.

use ptdec_core::{Block, Branch, Error, Event};

use crate::machine::Code;

/// Turns a flow into parts of a result: text to print, or counts to add up.
#[allow(unused_variables, reason = "the names document the methods")]
pub trait View {
    type Part: Send;

    /// If false, blocks and branches may come late, in any order, and with `times` above 1.
    const NEEDS_ORDER: bool;

    /// Whether a part depends on the flow before it, so that one thread must see it all.
    const HAS_MEMORY: bool = false;

    /// Whether it needs the instructions, and not only the branches. BTS has those without code.
    const NEEDS_BLOCKS: bool = true;

    /// These instructions ran.
    fn block(&mut self, block: &Block, times: u64, code: &impl Code) {}

    /// This branch was taken. It follows its block, if that is known.
    fn branch(&mut self, branch: &Branch, times: u64, code: &impl Code) {}

    fn event(&mut self, event: &Event, code: &impl Code) {}

    fn error(&mut self, error: &Error) {}

    /// The flow has ended.
    fn finish(&mut self) {}

    /// Whether a part should be taken soon.
    fn is_full(&self) -> bool {
        false
    }

    /// The result since the last part.
    fn take(&mut self) -> Self::Part;
}

/// How much trace was read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub bytes: u64,
    /// For BTS, the records.
    pub packets: u64,
    pub errors: u64,
    pub overflows: u64,
    pub skipped_bytes: u64,
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.packets += other.packets;
        self.errors += other.errors;
        self.overflows += other.overflows;
        self.skipped_bytes += other.skipped_bytes;
    }
}
