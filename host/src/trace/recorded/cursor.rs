//! A decoder at some place in a stretch of trace.

use std::ops::Range;

use ptdec_bts::{Layout, Walker};
use ptdec_core::x86::Mode;
use ptdec_core::{Block, Branch, Error, FlowSink};
use ptdec_pt::{FlowDecoder, Memo, PacketDecoder};

use super::follower::Follower;
use super::hops::{Hopper, Hops};
use super::ring::BTS_RECORD;
use super::{Context, Kind, Ring, Stretch, Traces};

/// Gathers what a part of a ring holds. Each stretch starts with a clone of one prototype.
///
/// [`FlowSink::time`] gives it the whole TSC, for [`Settings::clock`](super::Settings::clock).
/// Offsets are places in the ring, for [`Ring::file_offset`]. It must not ask for a pause.
#[allow(unused_variables, reason = "the names document the methods")]
pub trait Collector<'a>: FlowSink + Clone + Send {
    /// What it makes of one part.
    type Output: Send;

    /// What follows ran in `context`. This comes first of all, and all counted blocks of the
    /// context before have been delivered.
    fn switch(&mut self, context: &Context<'a>);

    /// Gives up all that it has gathered since the last call.
    fn take(&mut self) -> Self::Output;

    /// Whether both, just after [`take`](Self::take), would make the same of the same flow.
    fn agrees_with(&self, other: &Self) -> bool {
        true
    }

    /// A BTS record, after the blocks that led to it. It comes even if the code is missing.
    fn recorded_branch(&mut self, branch: &Branch) {}

    /// An address that ran, if the code is not walked.
    fn hop(&mut self, ip: u64) {}

    /// Trace was lost here while recording.
    fn lost(&mut self, offset: u64) {}
}

#[derive(Clone)]
enum Engine {
    Flow(Box<FlowDecoder>),
    Hops(PacketDecoder, Box<Hops>),
    Bts,
}

#[derive(Clone)]
pub struct Cursor<'a, C> {
    stretch: &'a Stretch,
    engine: Engine,
    follower: Follower<'a, C>,
}

/// Where a cursor is to be, and how it decodes.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub traces: &'a Traces,
    pub ring: &'a Ring,
    pub stretch: &'a Stretch,
    pub quick: u8,
}

impl<'a, C: Collector<'a>> Cursor<'a, C> {
    /// A cursor that has seen nothing before `offset`.
    pub fn new(
        Place { traces, ring, stretch, quick }: Place<'a>,
        offset: u64,
        collector: C,
    ) -> Self {
        let mut config = traces.settings.config;
        config.offset = offset;
        let engine = match traces.settings.kind {
            Kind::Bts => Engine::Bts,
            Kind::Pt if quick > 0 => {
                Engine::Hops(PacketDecoder::new(config), Box::new(Hops::new(&config, quick > 1)))
            }
            Kind::Pt => Engine::Flow(Box::new(FlowDecoder::new(config))),
        };
        Self {
            stretch,
            engine,
            follower: Follower::new(traces, ring, stretch.reference, collector),
        }
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        let engines_agree = match (&self.engine, &other.engine) {
            (Engine::Flow(one), Engine::Flow(other)) => one.agrees_with(other),
            (Engine::Bts, Engine::Bts) => true,
            _ => false,
        };
        engines_agree && self.follower.agrees_with(&other.follower)
    }

    /// Decodes `range`, which must start where the last one ended.
    pub fn decode(&mut self, range: Range<u64>, memo: &mut Memo<'_>) -> C::Output {
        let (stretch, follower) = (self.stretch, &mut self.follower);
        let is_last = range.end == stretch.range().end;
        match &mut self.engine {
            Engine::Flow(decoder) => {
                decode_flow(decoder, stretch.slices(range.clone()), is_last, memo, follower)
            }
            Engine::Hops(decoder, hops) => {
                let hopper = &mut Hopper(hops, follower);
                stretch
                    .slices(range.clone())
                    .for_each(|(_, bytes)| _ = decoder.feed(bytes, hopper));
                _ = is_last && decoder.finish(hopper);
            }
            Engine::Bts => decode_bts(stretch, range.clone(), follower),
        }
        if is_last && stretch.is_cut {
            follower.collector.lost(range.end);
        }
        follower.collector.take()
    }
}

fn decode_flow<'a, 'b, C: Collector<'a>>(
    decoder: &mut FlowDecoder,
    slices: impl Iterator<Item = (u64, &'b [u8])>,
    is_last: bool,
    memo: &mut Memo<'_>,
    follower: &mut Follower<'a, C>,
) {
    for mut bytes in slices.map(|(_, bytes)| Some(bytes)).chain(is_last.then_some(None)) {
        loop {
            let mut memory = follower.context;
            match &mut bytes {
                Some(bytes) => *bytes = &bytes[decoder.feed(bytes, &mut memory, memo, follower)..],
                None => _ = decoder.finish(&mut memory, memo, follower),
            }
            if !follower.wants_pause() {
                break;
            }
            memo.flush(follower);
            follower.switch();
        }
    }
    memo.flush(follower);
}

struct Discard;

impl FlowSink for Discard {
    fn block(&mut self, _: &Block) {}
    fn error(&mut self, _: &Error) {}
}

/// A record depends only on the one before it, so no state is kept from one range to the next.
fn decode_bts<'a, C: Collector<'a>>(
    stretch: &Stretch,
    range: Range<u64>,
    follower: &mut Follower<'a, C>,
) {
    /// Enough to reach back over the filler at the end of a buffer.
    const LEAD: u64 = 256 * BTS_RECORD as u64;
    let (mut cache, mut memory) = (vec![0; 1 << 14], follower.context);
    let mut walker = Walker::new(Mode::Bits64, &mut cache);
    let start = range.start.saturating_sub(LEAD).max(stretch.range().start);
    let mut decoder = ptdec_bts::Decoder::new(Layout::Bits64, start);
    let mut visit = |offset: u64, mut branch: Branch| {
        if offset < range.start {
            walker.follow(offset, &branch, &mut memory, &mut Discard);
        } else {
            branch.kind = walker.follow(offset, &branch, &mut memory, &mut follower.collector);
            follower.collector.recorded_branch(&branch);
        }
    };
    stretch.slices(start..range.end).for_each(|(_, bytes)| _ = decoder.feed(bytes, &mut visit));
}
