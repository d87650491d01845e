//! A step: all that one packet, or six bits of a long one, does from one address.

use ptdec_core::span::View;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::table::Entry;
use crate::Tnt;
use crate::flow::rules::Resumption;

/// What a step's input is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Up to six results.
    Bits = 1,
    /// The target of an indirect branch or a return.
    Target,
    /// The address in a TIP.PGD.
    Leave,
    /// A TIP.PGD without one.
    LeaveBlind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Key {
    pub ip: u64,
    pub input: u64,
    /// The code's version, the mode and the kind.
    tag: u64,
}

impl Key {
    /// The part of a key that stays the same from step to step.
    #[inline(always)]
    pub fn base(view: &View) -> u64 {
        u64::from(view.version) << 32 | (view.mode as u64) << 24
    }

    #[inline(always)]
    pub fn new(ip: u64, base: u64, kind: Kind, input: u64) -> Self {
        Self { ip, input, tag: base | (kind as u64) << 16 }
    }

    #[inline(always)]
    pub fn kind(&self) -> Kind {
        match (self.tag >> 16) as u8 {
            1 => Kind::Bits,
            2 => Kind::Target,
            3 => Kind::Leave,
            _ => Kind::LeaveBlind,
        }
    }

    /// The address is only added: it comes from the last step, so the next one waits for it.
    #[inline(always)]
    pub fn hash(&self) -> usize {
        let mixed = (self.input ^ self.tag).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        self.ip.wrapping_add(mixed) as usize
    }
}

/// How a step ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Its input is used up.
    Done,
    /// With bits left, before an indirect branch.
    AwaitsTip,
    /// With bits left, before a return to a call made before the step.
    AwaitsCaller,
    /// Tracing is off, and expected to resume at [`Step::next`].
    LeftToResume,
    /// Tracing is off, and expected to resume at the caller.
    LeftByJump,
}

/// In [`Step::calls`]: the step returns from a call made before it.
pub const RETURNS: u8 = u8::MAX;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Step {
    pub key: Key,
    pub next: u64,
    /// How often it has run without its blocks being delivered.
    pub count: u64,
    /// The return address of the first call that stays open.
    pub first_return: u64,
    /// Where its blocks start in the memo's paths. The calls that stay open follow them.
    pub path: u32,
    pub blocks: u8,
    /// How many calls stay open, or [`RETURNS`].
    pub calls: u8,
    pub rest: u8,
    pub outcome: u8,
}

impl Step {
    #[inline(always)]
    pub fn outcome(&self) -> Outcome {
        match self.outcome {
            0 => Outcome::Done,
            1 => Outcome::AwaitsTip,
            2 => Outcome::AwaitsCaller,
            3 => Outcome::LeftToResume,
            _ => Outcome::LeftByJump,
        }
    }

    /// The bits that it leaves.
    #[inline(always)]
    pub fn rest(&self) -> Tnt {
        Tnt(self.rest.into())
    }

    #[inline(always)]
    pub fn resumption(&self) -> Resumption {
        match self.outcome() {
            Outcome::LeftToResume => Resumption::At(self.next),
            Outcome::LeftByJump => Resumption::Caller,
            _ => Resumption::Unknown,
        }
    }
}

impl Entry for Step {
    const VACANT: Self = Self {
        key: Key { ip: 0, input: 0, tag: 0 },
        next: 0,
        count: 0,
        first_return: 0,
        path: 0,
        blocks: 0,
        calls: 0,
        rest: Tnt::EMPTY.0 as u8,
        outcome: Outcome::Done as u8,
    };

    #[inline]
    fn hash(&self) -> usize {
        self.key.hash()
    }
}

/// One block of a step: the index of its span, and whether its branch was taken.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(transparent)]
pub struct Link(u32);

impl Link {
    #[inline(always)]
    pub fn new(span: u32, is_taken: bool) -> Self {
        Self(span << 1 | u32::from(is_taken))
    }

    #[inline(always)]
    pub fn span(self) -> usize {
        (self.0 >> 1) as usize
    }

    #[inline(always)]
    pub fn is_taken(self) -> bool {
        self.0 & 1 != 0
    }

    /// A number of its own for each span and result.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}
