//! The rules of following code: what a span does, given what the trace says next.
//!
//! The walker and the memo both go by these, so they cannot disagree.

use ptdec_core::span::Span;
use ptdec_core::x86::Class;

/// What the trace says next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// The result of the next conditional branch or compressed return.
    Bit(bool),
    /// The target of the next indirect branch.
    Target(u64),
    /// Tracing turns off, on the way to this address.
    Leave(Option<u64>),
    /// Execution comes to this address, without a branch that needs trace.
    Reach(u64),
    /// So many instructions run, none of which needs trace.
    Count(u32),
    /// The next instruction of this class runs, unless a branch that needs trace comes first.
    Pass(Class),
}

/// What a span does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// It runs to its end and goes where the code says. The goal lies further on.
    Pass,
    /// So many of its instructions run, and that meets the goal.
    Run(u8),
    /// Its conditional branch takes the bit.
    Conditional(bool),
    /// Its return takes the bit, and the target from the return stack.
    Return,
    /// Its indirect branch goes here.
    Indirect(u64),
    /// So many of its instructions run, and the last one leaves the traced code.
    Leave(u8),
    /// It needs a packet that has not come yet.
    Wait,
    /// It needs another kind of packet.
    Mismatch,
}

#[inline(always)]
pub fn follow(span: &Span, goal: Goal) -> Move {
    let (class, all) = (span.class(), span.count());
    let before = match goal {
        Goal::Reach(address) | Goal::Leave(Some(address)) => span.position(address).unwrap_or(0),
        _ => 0,
    };
    match goal {
        Goal::Reach(_) if before > 0 => Move::Run(before),
        Goal::Leave(_) if before > 0 => Move::Leave(before),
        Goal::Leave(Some(address)) if span.target() == address => Move::Leave(all),
        Goal::Leave(None) if class == Class::MoveToCr3 => Move::Leave(all),
        Goal::Count(count) if count < u32::from(all) => Move::Run(count as u8),
        Goal::Pass(wanted) if class == wanted => Move::Run(all),
        _ if class.is_silent() => Move::Pass,
        Goal::Bit(is_taken) if class == Class::Conditional => Move::Conditional(is_taken),
        Goal::Bit(true) if class == Class::Return => Move::Return,
        Goal::Bit(false) if class == Class::Return => Move::Mismatch,
        // The processor may fill a TNT past an indirect branch, and send the TIP afterwards.
        Goal::Bit(_) | Goal::Pass(_) => Move::Wait,
        Goal::Target(address) if class != Class::Conditional => Move::Indirect(address),
        Goal::Leave(_) => Move::Leave(all),
        Goal::Target(_) | Goal::Reach(_) | Goal::Count(_) => Move::Mismatch,
    }
}

/// Where tracing is expected to turn on again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resumption {
    Unknown,
    /// At the instruction that was interrupted, or that follows the call.
    At(u64),
    /// The untraced code was not called from here, so it may return to the last traced call.
    Caller,
}

impl Resumption {
    /// After `span` has left the traced code.
    #[inline]
    pub fn after(span: &Span) -> Self {
        match span.class() {
            Class::Jump | Class::IndirectJump | Class::Conditional => Self::Caller,
            // A callback returns to the code that was jumped to.
            Class::Return => Self::Caller,
            Class::FarJump | Class::FarReturn => Self::Unknown,
            Class::Sysret | Class::InterruptReturn => Self::Unknown,
            _ => Self::At(span.end()),
        }
    }
}
