//! The little that a PSB+ does not restate, from which a decoder can be made again.

use ptdec_core::Space;
use ptdec_core::x86::Mode;

use super::FlowDecoder;
use super::rules::Resumption;
use super::tracker::Tracing;
use crate::{Clock, Config};

/// More bytes than a decoder keeps of the trace behind it.
const LOOK_BACK: usize = 64;

/// What a decoder knew when it came to a PSB.
#[derive(Clone, Debug)]
pub struct Restart {
    /// Where the PSB lies in the trace, without [`Config::offset`].
    pub position: usize,
    clock: Clock,
    space: Space,
    mode: Mode,
    interrupts: bool,
    resumption: Resumption,
}

impl Restart {
    /// From a `decoder` that has read the packets before the PSB at `position`.
    pub fn new(decoder: &FlowDecoder, position: usize) -> Self {
        let tracker = &decoder.tracker;
        Self {
            position,
            clock: decoder.clock.clone(),
            space: tracker.walker.view.space,
            mode: tracker.walker.view.mode,
            interrupts: tracker.interrupts,
            resumption: match tracker.tracing {
                Tracing::Off(resumption) => resumption,
                _ => Resumption::Unknown,
            },
        }
    }

    /// A decoder to feed from the PSB on. After the PSB+ it nearly always agrees with the first.
    pub fn decoder(&self, config: Config, trace: &[u8]) -> FlowDecoder {
        let at = |position: usize| {
            let offset = config.offset.wrapping_add(position as u64);
            FlowDecoder::new(Config { offset, ..config })
        };
        let first = self.position.saturating_sub(LOOK_BACK);
        let before = trace.get(first..self.position).unwrap_or_default();
        let mut carry = at(first).carry;
        let mut input = carry.open(before, false);
        input.advance(before.len());
        carry.close(&input, false);

        let mut decoder = FlowDecoder { carry, clock: self.clock.clone(), ..at(self.position) };
        let tracker = &mut decoder.tracker;
        (tracker.walker.view.space, tracker.walker.view.mode) = (self.space, self.mode);
        (tracker.tracing, tracker.interrupts) = (Tracing::Off(self.resumption), self.interrupts);
        decoder
    }
}
