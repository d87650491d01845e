//! What the flow decoder remembers about the code, in storage that the caller lends.
//!
//! There are two levels. A *span* is a stretch of instructions, decoded once. A *step* is the row
//! of spans that one packet leads through from one place, with what it does to the return stack.
//! When the steps fill their share, they are dropped and the spans stay; when the spans do, both go.

mod deliver;
mod learn;
mod spans;
mod step;
mod steps;

use ptdec_core::span::{Fetcher, Span, View};
use ptdec_core::{Cause, FlowSink, Memory};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub(crate) use deliver::Known;
use learn::LONGEST_STEP;
pub(crate) use spans::Place;
use spans::{Node, SLOTS_PER_SPAN, Spans};
pub(crate) use step::{Ending, Query, Step};
use steps::{SLOTS_PER_STEP, Steps};

const STEPS_PER_SPAN: usize = 2;
const WORDS_PER_STEP: usize = 24;

/// The storage for one span and its share of everything else.
const BYTES_PER_SPAN: usize = size_of::<Node>()
    + SLOTS_PER_SPAN * size_of::<Place>()
    + 2 * size_of::<u64>()
    + STEPS_PER_SPAN
        * (SLOTS_PER_STEP * size_of::<Step>() + (1 + WORDS_PER_STEP) * size_of::<u32>());

/// With fewer, the longest step would hardly fit.
const FEWEST_SPANS: usize = 16;

/// A step's key has 24 bits for a place.
const MOST_SPANS: usize = 1 << 23;

const CACHE_LINE: usize = 64;

/// Makes a [`FlowDecoder`](crate::FlowDecoder) fast. Results never depend on its size.
///
/// A memo can be kept from one trace to the next, and shared by decoders that take turns, as long
/// as [`Memory::version`] tells different code apart.
pub struct Memo<'a> {
    fetcher: Fetcher,
    spans: Spans<'a>,
    steps: Steps<'a>,
    /// The steps' paths.
    words: &'a mut [u32],
    words_len: usize,
    /// Whether those are of instructions rather than blocks.
    holds_addresses: bool,
    /// Scratch space for [`flush`](Self::flush).
    totals: &'a mut [u64],
}

impl<'a> Memo<'a> {
    /// A size of storage, 53 MB, that suits large programs. Only the part in use is touched.
    pub const HOST_WORDS: usize = ((BYTES_PER_SPAN << 17) + CACHE_LINE) / size_of::<u64>();

    /// An empty memo in `storage`, which may hold anything. Under 6.5 KB, it is not used.
    pub fn new(storage: &'a mut [u64]) -> Self {
        let bytes = storage.as_mut_bytes();
        let fitting = (bytes.len().saturating_sub(CACHE_LINE) / BYTES_PER_SPAN).min(MOST_SPANS);
        let spans = if fitting < FEWEST_SPANS { 0 } else { 1 << fitting.ilog2() };
        let steps = spans * STEPS_PER_SPAN;
        let to_line = bytes.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        let bytes = &mut bytes.get_mut(to_line..).unwrap_or_default();
        Self {
            fetcher: Fetcher::new(),
            steps: Steps::new(carve(bytes, steps * SLOTS_PER_STEP), carve(bytes, steps)),
            spans: Spans::new(carve(bytes, spans), carve(bytes, spans * SLOTS_PER_SPAN)),
            totals: carve(bytes, 2 * spans),
            words: carve(bytes, steps * WORDS_PER_STEP),
            words_len: 0,
            holds_addresses: false,
        }
    }

    /// No storage: every instruction is decoded each time that it runs.
    pub fn none() -> Self {
        Self::new(&mut [])
    }

    /// Forgets everything, counts that were not [flushed](Self::flush) too.
    pub fn clear(&mut self) {
        self.fetcher = Fetcher::new();
        self.spans.clear();
        self.steps.reset();
        self.words_len = 0;
    }

    #[inline]
    pub(crate) fn holds_steps(&self) -> bool {
        cfg!(feature = "memo") && !self.words.is_empty()
    }

    /// Makes the steps be of the form that a sink takes.
    #[inline]
    pub(crate) fn suit(&mut self, takes_addresses: bool) {
        if core::mem::replace(&mut self.holds_addresses, takes_addresses) != takes_addresses
            && self.words_len > 0
        {
            self.evict_steps();
        }
    }

    /// Evicts if a part is full.
    #[inline]
    pub(crate) fn make_room(&mut self, sink: &mut dyn FlowSink) {
        if self.holds_steps() && self.is_short_of_room() {
            self.flush(sink);
            self.evict_steps();
            if self.spans.is_full() {
                self.spans.clear();
            }
        }
    }

    #[inline]
    fn is_short_of_room(&self) -> bool {
        self.words.len().wrapping_sub(self.words_len) < LONGEST_STEP
            || self.steps.is_full()
            || self.spans.is_full()
    }

    fn evict_steps(&mut self) {
        self.steps.evict();
        self.words_len = 0;
    }

    /// The span at `ip`.
    pub(crate) fn span(
        &mut self,
        memory: &mut dyn Memory,
        view: &View,
        ip: u64,
    ) -> Result<Span, Cause> {
        let place = if self.holds_steps() { self.place(memory, view, ip)? } else { None };
        match place.and_then(|place| self.spans.get(place)) {
            Some(span) => Ok(*span),
            None => self.fetcher.span(memory, view, ip),
        }
    }

    /// The place of the span at `ip`; `None` if it is new and there is no room.
    #[inline(never)]
    pub(crate) fn place(
        &mut self,
        memory: &mut dyn Memory,
        view: &View,
        ip: u64,
    ) -> Result<Option<Place>, Cause> {
        match self.spans.find(view, ip) {
            None if !self.spans.is_full() => match self.fetcher.usual_span(memory, view, ip) {
                Some(span) => Ok(self.spans.insert(span)),
                None => self.fetcher.span(memory, view, ip).map(|span| self.spans.insert(span)),
            },
            found => Ok(found),
        }
    }

    pub(crate) fn start_of(&self, place: Place) -> u64 {
        self.spans.get(place).map_or(0, Span::start)
    }
}

/// Takes `count` values off the front of `bytes`. Every size here keeps the alignment of a `u64`.
fn carve<'a, T: FromBytes + IntoBytes + KnownLayout + Immutable>(
    bytes: &mut &'a mut [u8],
    count: usize,
) -> &'a mut [T] {
    let (values, rest) =
        <[T]>::mut_from_prefix_with_elems(core::mem::take(bytes), count).unwrap_or_default();
    *bytes = rest;
    values
}
