//! A decoder at some place in a stretch of trace.

use std::ops::Range;

use ptdec_bts::{Layout, Walker};
use ptdec_core::x86::Mode;
use ptdec_core::{Block, Branch, Error, FlowSink};
use ptdec_pt::{FlowDecoder, Memo, PacketDecoder};

use super::follower::Follower;
use super::hops::{Hopper, Hops};
use super::items::{Itemizer, Part, Wishes};
use super::ring::BTS_RECORD;
use super::{Kind, Ring, Stretch, Traces};

#[derive(Clone)]
enum Engine {
    Flow(Box<FlowDecoder>),
    Hops(PacketDecoder, Box<Hops>),
    Bts,
}

#[derive(Clone)]
pub struct Cursor<'a> {
    stretch: &'a Stretch,
    engine: Engine,
    follower: Follower<'a>,
}

/// Where a cursor is to be, and how it decodes.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub traces: &'a Traces,
    pub ring: &'a Ring,
    pub stretch: &'a Stretch,
    pub wishes: Wishes,
}

impl<'a> Cursor<'a> {
    /// A cursor that has seen nothing before `offset`.
    pub fn new(Place { traces, ring, stretch, wishes }: Place<'a>, offset: u64) -> Self {
        let (quick, itemizer) = (wishes.quick, Itemizer::new(wishes));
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
            follower: Follower::new(traces, ring, stretch.reference(0), itemizer),
        }
    }

    /// For a cursor whose earlier output has been dropped.
    pub fn announced(mut self) -> Self {
        self.follower.announce();
        self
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
    pub fn decode(&mut self, range: Range<u64>, memo: &mut Memo<'_>) -> Part<'a> {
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
            follower.itemizer.lost(range.end);
        }
        follower.itemizer.take()
    }
}

fn decode_flow<'a, 'b>(
    decoder: &mut FlowDecoder,
    slices: impl Iterator<Item = (u64, &'b [u8])>,
    is_last: bool,
    memo: &mut Memo<'_>,
    follower: &mut Follower<'a>,
) {
    let before = decoder.packets();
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
    follower.itemizer.part.packets += decoder.packets() - before;
}

struct Discard;

impl FlowSink for Discard {
    fn block(&mut self, _: &Block) {}
    fn error(&mut self, _: &Error) {}
}

/// A record depends only on the one before it, so no state is kept from one range to the next.
fn decode_bts<'a>(stretch: &Stretch, range: Range<u64>, follower: &mut Follower<'a>) {
    /// Enough to reach back over the filler at the end of a buffer.
    const LEAD: u64 = 256 * BTS_RECORD as u64;
    let mut cache = vec![0; 1 << 14];
    let mut walker = Walker::new(Mode::Bits64, &mut cache);
    let start = range.start.saturating_sub(LEAD).max(stretch.range().start);
    let mut decoder = ptdec_bts::Decoder::new(Layout::Bits64, start);
    for (offset, bytes) in stretch.slices(start..range.end) {
        follower.enter_buffer(stretch.reference(offset));
        let mut memory = follower.context;
        decoder.feed(bytes, &mut |offset: u64, mut branch: Branch| {
            if offset < range.start {
                walker.follow(offset, &branch, &mut memory, &mut Discard);
            } else {
                branch.kind = walker.follow(offset, &branch, &mut memory, &mut follower.itemizer);
                follower.itemizer.recorded_branch(&branch);
            }
        });
    }
}
