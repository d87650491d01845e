//! What the flow decoder remembers about the code, in storage that the caller lends.
//!
//! There are two levels. A *span* is a stretch of instructions, decoded once. A *step* is the row
//! of spans that one packet leads through from one address, with what it does to the return stack.
//! When the steps fill their share, they are dropped and the spans stay; when the spans do, both go.

mod deliver;
mod learn;
mod step;
mod table;

use ptdec_core::span::{Fetcher, Span, View};
use ptdec_core::{Cause, FlowSink, Memory};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use learn::LONGEST_PATH;
use step::Link;
pub(crate) use step::{Key, Kind, Outcome, Step};
use table::{Entry, SLOTS_PER_ENTRY, Table};

const STEPS_PER_SPAN: usize = 2;
const LINKS_PER_STEP: usize = 7;

/// The storage for one span and its share of everything else.
const BYTES_PER_SPAN: usize = size_of::<Span>()
    + 2 * size_of::<u64>()
    + STEPS_PER_SPAN * (size_of::<Step>() + LINKS_PER_STEP * size_of::<Link>())
    + (1 + STEPS_PER_SPAN) * SLOTS_PER_ENTRY * size_of::<u32>();

/// With fewer, the longest step would not fit.
const FEWEST_SPANS: usize = 16;

/// Keeps every index within 31 bits.
const MOST_SPANS: usize = 1 << 23;

/// Makes a [`FlowDecoder`](crate::FlowDecoder) fast. Results never depend on its size.
///
/// A memo can be kept from one trace to the next, and shared by decoders that take turns, as long
/// as [`Memory::version`] tells different code apart.
pub struct Memo<'a> {
    fetcher: Fetcher,
    spans: Table<'a, Span>,
    steps: Table<'a, Step>,
    paths: &'a mut [Link],
    paths_len: usize,
    /// Scratch space for [`flush`](Self::flush).
    totals: &'a mut [u64],
}

impl<'a> Memo<'a> {
    /// A size of storage, about 34 MB, that suits large programs. Only the part in use is touched.
    pub const HOST_WORDS: usize = (BYTES_PER_SPAN << 17) / size_of::<u64>();

    /// An empty memo in `storage`, which may hold anything. Under 4.2 KB, it is not used.
    pub fn new(storage: &'a mut [u64]) -> Self {
        let mut bytes = storage.as_mut_bytes();
        let fitting = (bytes.len() / BYTES_PER_SPAN).min(MOST_SPANS);
        let spans = if fitting < FEWEST_SPANS { 0 } else { 1 << fitting.ilog2() };
        let steps = spans * STEPS_PER_SPAN;
        let bytes = &mut bytes;
        Self {
            fetcher: Fetcher::new(),
            spans: Table::new(carve(bytes, spans), carve(bytes, spans * SLOTS_PER_ENTRY)),
            steps: Table::new(carve(bytes, steps), carve(bytes, steps * SLOTS_PER_ENTRY)),
            totals: carve(bytes, 2 * spans),
            paths: carve(bytes, steps * LINKS_PER_STEP),
            paths_len: 0,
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
        self.clear_steps();
    }

    fn clear_steps(&mut self) {
        self.steps.clear();
        self.paths_len = 0;
    }

    #[inline]
    pub(crate) fn holds_steps(&self) -> bool {
        !self.paths.is_empty()
    }

    /// Evicts if a part is full.
    #[inline]
    pub(crate) fn make_room(&mut self, sink: &mut dyn FlowSink) {
        let has_room = self.paths.len().wrapping_sub(self.paths_len) >= LONGEST_PATH;
        if self.holds_steps() && (!has_room || self.steps.is_full() || self.spans.is_full()) {
            self.flush(sink);
            self.clear_steps();
            if self.spans.is_full() {
                self.spans.clear();
            }
        }
    }

    /// The span at `ip`.
    pub(crate) fn span(
        &mut self,
        memory: &mut dyn Memory,
        view: &View,
        ip: u64,
    ) -> Result<Span, Cause> {
        let index = self.span_index(memory, view, ip)?;
        match index.and_then(|index| self.spans.entries.get(index as usize)) {
            Some(span) => Ok(*span),
            None => self.fetcher.span(memory, view, ip),
        }
    }

    /// The index of the span at `ip`; `None` if it is new and there is no room.
    #[inline(always)]
    fn span_index(
        &mut self,
        memory: &mut dyn Memory,
        view: &View,
        ip: u64,
    ) -> Result<Option<u32>, Cause> {
        match self.spans.find(span_hash(ip, view.version), |span| span.is(ip, view)) {
            Some((index, _)) => Ok(Some(index)),
            None => self.learn_span(memory, view, ip),
        }
    }

    #[inline(never)]
    fn learn_span(
        &mut self,
        memory: &mut dyn Memory,
        view: &View,
        ip: u64,
    ) -> Result<Option<u32>, Cause> {
        if self.spans.is_full() {
            return Ok(None);
        }
        Ok(self.spans.insert(self.fetcher.span(memory, view, ip)?))
    }

    /// The step for `key` if it is the first guess, which with `counts` is counted.
    #[inline(always)]
    pub(crate) fn find_step(&mut self, key: &Key, counts: bool) -> Option<Step> {
        let step = self.steps.first_guess(key.hash()).filter(|step| step.key == *key)?;
        if counts {
            step.count = step.count.wrapping_add(1);
        }
        Some(*step)
    }
}

#[inline(always)]
fn span_hash(ip: u64, version: u32) -> usize {
    // Spans that are near in the code are near in the index, and so share cache lines.
    let page = (ip >> 12 ^ u64::from(version) << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
    page.wrapping_add(ip >> 1) as usize
}

impl Entry for Span {
    const VACANT: Self = zerocopy::transmute!([0_u64; 4]);

    #[inline]
    fn hash(&self) -> usize {
        span_hash(self.start(), self.version())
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
