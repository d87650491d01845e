//! A step: all that one packet, or six results of a long one, does from one place.

use ptdec_core::span::Span;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::spans::Place;
use crate::Tnt;
use crate::flow::rules::Goal;

// In a key, these stand where up to six results and their stop bit would.
const TARGET: u8 = 0x80;
const LEAVE: u8 = 0x81;
const LEAVE_BLIND: u8 = 0x82;

/// A place, and what the trace says there.
#[derive(Clone, Copy, Debug)]
pub struct Query {
    pub place: Place,
    input: u8,
    /// The address in a TIP or TIP.PGD, or 0.
    pub address: u64,
}

impl Query {
    /// At most six results.
    #[inline(always)]
    pub fn bits(place: Place, bits: Tnt) -> Self {
        Self { place, input: bits.0 as u8 & !TARGET, address: 0 }
    }

    #[inline(always)]
    pub fn target(place: Place, address: u64) -> Self {
        Self { place, input: TARGET, address }
    }

    #[inline(always)]
    pub fn leave(place: Place, to: Option<u64>) -> Self {
        Self {
            place,
            input: if to.is_some() { LEAVE } else { LEAVE_BLIND },
            address: to.unwrap_or(0),
        }
    }

    #[inline(always)]
    pub fn results(self) -> Option<Tnt> {
        (self.input < TARGET).then_some(Tnt(self.input.into()))
    }

    /// For a query without results.
    #[inline(always)]
    pub fn goal(self) -> Goal {
        match self.input {
            TARGET => Goal::Target(self.address),
            input => Goal::Leave((input == LEAVE).then_some(self.address)),
        }
    }

    /// Never 0, which marks an empty slot.
    #[inline(always)]
    pub fn key(self) -> u32 {
        self.place << 8 | u32::from(self.input)
    }

    /// The place is only added: it comes from the last step, so the next one waits for it.
    #[inline(always)]
    pub fn hash(self) -> usize {
        let input = if self.input < TARGET {
            self.input.into()
        } else {
            self.address ^ u64::from(self.input)
        };
        (self.place as usize)
            .wrapping_add((input.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 36) as usize)
    }

    #[inline(always)]
    pub fn matches(self, step: &Step) -> bool {
        step.key == self.key() && (self.input < TARGET || step.address == self.address)
    }
}

/// How a step ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Its input is used up.
    Done,
    /// With results left, before an indirect branch.
    AwaitsTip,
    /// With results left, before a return to a call made before the step.
    AwaitsCaller,
}

/// In [`Step::calls`]: the step returns from a call made before it.
pub const RETURNS: u8 = u8::MAX;

/// In [`Step::rest`].
const AWAITS_CALLER: u8 = 0x80;

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Step {
    pub key: u32,
    /// Where it leads. If it leaves the traced code, its last span.
    pub next: Place,
    /// How often it has run without being delivered.
    pub count: u64,
    pub address: u64,
    /// Where its path starts among the memo's words: a [`Link`] for each block, or else the high
    /// half that its addresses share and the low half of each. The return addresses of the calls
    /// that stay open follow. An address takes two words.
    pub path: u32,
    pub path_len: u16,
    /// How many calls stay open, or [`RETURNS`].
    pub calls: u8,
    /// The results that it leaves; 0 for none.
    rest: u8,
}

impl Step {
    #[inline(always)]
    pub fn new(query: Query, path: u32) -> Self {
        Self { key: query.key(), address: query.address, path, ..Self::default() }
    }

    #[inline(always)]
    pub fn query(&self) -> Query {
        Query { place: self.key >> 8, input: self.key as u8, address: self.address }
    }

    #[inline(always)]
    pub fn leave_results(&mut self, rest: Tnt, ending: Ending) {
        self.rest = rest.0 as u8 | if ending == Ending::AwaitsCaller { AWAITS_CALLER } else { 0 };
    }

    #[inline(always)]
    pub fn ending(&self) -> Ending {
        match self.rest {
            0 => Ending::Done,
            1..AWAITS_CALLER => Ending::AwaitsTip,
            _ => Ending::AwaitsCaller,
        }
    }

    #[inline(always)]
    pub fn rest(&self) -> Tnt {
        Tnt((self.rest & !AWAITS_CALLER).max(1).into())
    }
}

/// One block of a step: its span, and how it was left.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C, packed(4))]
pub struct Link {
    pub start: u64,
    pub outline: [u8; 4],
    id: u32,
}

impl Link {
    pub const WORDS: usize = size_of::<Self>() / size_of::<u32>();
    const VARIES: u32 = 1 << 31;

    /// With `varies`, the span alone does not tell where the block goes.
    #[inline(always)]
    pub fn new(place: Place, span: &Span, is_taken: bool, varies: bool) -> Self {
        let id = place << 1 | u32::from(is_taken) | if varies { Self::VARIES } else { 0 };
        Self { start: span.start(), outline: span.outline(), id }
    }

    #[inline(always)]
    pub fn place(&self) -> Place {
        (self.id & !Self::VARIES) >> 1
    }

    #[inline(always)]
    pub fn is_taken(&self) -> bool {
        self.id & 1 != 0
    }

    /// A number of its own for each span and result, or past all of those if it varies.
    #[inline(always)]
    pub fn index(&self) -> usize {
        self.id as usize
    }
}

#[inline(always)]
pub fn join([low, high]: [u32; 2]) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

#[inline(always)]
pub fn split(address: u64) -> [u32; 2] {
    [address as u32, (address >> 32) as u32]
}
