//! The spans that have been decoded, and a hash index over their addresses.
//!
//! Only as much of the index is used as the spans need, so a short trace touches little memory.

use ptdec_core::span::{Span, View};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

/// The slots that an empty index uses.
const FIRST_SLOTS: usize = 1 << 14;

/// The index has at least this many slots for each span, so that few look-ups need a second.
pub const SLOTS_PER_SPAN: usize = 4;

/// After this many slots a look-up gives up, and an insertion takes the last one over.
const LONGEST_PROBE: usize = 8;

/// The number of a span: an address, with the mode and the version of the code. 0 is none.
pub type Place = u32;

#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Node {
    pub span: Span,
    /// The spans at its end and at its target, once they have been needed.
    pub successors: [Place; 2],
}

pub struct Spans<'a> {
    pub nodes: &'a mut [Node],
    len: usize,
    slots: &'a mut [Place],
    used_slots: usize,
}

impl<'a> Spans<'a> {
    /// The length of `slots` is a power of two, or zero.
    pub fn new(nodes: &'a mut [Node], slots: &'a mut [Place]) -> Self {
        let mut spans = Self { nodes, len: 0, slots, used_slots: 0 };
        spans.clear();
        spans
    }

    pub fn clear(&mut self) {
        self.nodes.first_mut().into_iter().for_each(Node::zero);
        self.len = 1;
        self.use_slots(FIRST_SLOTS);
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.len >= self.nodes.len()
    }

    /// The place that the next span will get.
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn get(&self, place: Place) -> Option<&Span> {
        self.nodes.get(place as usize).map(|node| &node.span)
    }

    #[inline(always)]
    pub fn find(&self, view: &View, ip: u64) -> Option<Place> {
        let (hash, mask) = (hash(ip, view.version), self.used_slots.wrapping_sub(1));
        for probe in 0..LONGEST_PROBE {
            let place =
                *self.slots.get(hash.wrapping_add(probe) & mask).filter(|&&place| place != 0)?;
            if self.get(place)?.is(ip, view) {
                return Some(place);
            }
        }
        None
    }

    /// Adds `span` and returns its place, unless there is no room.
    #[inline(always)]
    pub fn insert(&mut self, span: Span) -> Option<Place> {
        let place = self.len as Place;
        *self.nodes.get_mut(self.len)? = Node { span, successors: [0; 2] };
        self.len = self.len.wrapping_add(1);
        self.index(&span, place);
        if self.len > self.used_slots / SLOTS_PER_SPAN && self.used_slots < self.slots.len() {
            self.grow();
        }
        Some(place)
    }

    #[inline(always)]
    fn index(&mut self, span: &Span, place: Place) {
        let (hash, mask) = (hash(span.start(), span.version()), self.used_slots.wrapping_sub(1));
        for probe in 0..LONGEST_PROBE {
            let Some(slot) = self.slots.get_mut(hash.wrapping_add(probe) & mask) else { return };
            if *slot == 0 || probe == LONGEST_PROBE - 1 {
                *slot = place;
                return;
            }
        }
    }

    #[inline(never)]
    fn grow(&mut self) {
        self.use_slots(self.used_slots.saturating_mul(4));
        for place in 1..self.len as Place {
            let Some(&span) = self.get(place) else { return };
            self.index(&span, place);
        }
    }

    fn use_slots(&mut self, count: usize) {
        self.used_slots = count.min(self.slots.len());
        self.slots.get_mut(..self.used_slots).unwrap_or_default().fill(0);
    }
}

#[inline(always)]
fn hash(ip: u64, version: u32) -> usize {
    // Spans that are near in the code are near in the index, and so share cache lines.
    let line = (ip >> 7 ^ u64::from(version) << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 36;
    line.wrapping_add(ip >> 2) as usize
}
