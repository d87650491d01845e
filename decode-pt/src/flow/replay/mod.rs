//! The fast path: reads the usual packets and repeats the memo's steps for them.
//!
//! It decides nothing. At any packet or state that is not usual it returns, leaving the decoder
//! as the plain path would have, and that path takes the packet.

mod branches;
mod idle;
mod reader;

use ptdec_core::{FlowSink, Memory};

use super::FlowDecoder;
use super::tracker::Tracing;
use crate::packet::parse::Window;
use crate::packet::scanner::Input;
use crate::{Memo, Tnt};
use branches::{Halt, Position};
use reader::Reader;

#[inline]
pub fn can_run(decoder: &FlowDecoder, input: &Input<'_>, memo: &Memo<'_>) -> bool {
    let FlowDecoder { scanner, queue, tracker, .. } = decoder;
    memo.holds_steps()
        && input.position >= 0
        && input.available() >= size_of::<Window>()
        && scanner.is_plain()
        && queue.is_empty()
        && matches!(tracker.tracing, Tracing::On | Tracing::Off(_))
        && tracker.held.is_empty()
        && tracker.walker.unanchored == 0
        && !tracker.config.tick_events
}

pub fn run(
    decoder: &mut FlowDecoder,
    input: &mut Input<'_>,
    memory: &mut dyn Memory,
    memo: &mut Memo<'_>,
    sink: &mut impl FlowSink,
) {
    let Some(mut reader) = Reader::open(input, decoder) else { return };
    memo.suit(sink.needs_order() && sink.takes_addresses());
    while idle::until_on(decoder, &mut reader, memory, sink).is_some()
        && while_on(decoder, &mut reader, memory, memo, sink).is_some()
    {}
    reader.close(input, decoder);
}

/// Follows branches, learning the steps that are new, until tracing stays off.
fn while_on(
    decoder: &mut FlowDecoder,
    reader: &mut Reader<'_>,
    memory: &mut dyn Memory,
    memo: &mut Memo<'_>,
    sink: &mut impl FlowSink,
) -> Option<()> {
    let (walker, waiting) = (&decoder.tracker.walker, decoder.tracker.bits);
    // Counts do not tell transactions apart.
    if sink.wants_pause() || (walker.is_speculative && !sink.needs_order()) {
        return None;
    }
    let view = walker.view;
    let (bits, bits_offset) = waiting.unwrap_or((Tnt::EMPTY, 0));
    let mut position =
        Position { place: memo.place(memory, &view, walker.ip).ok()??, bits, bits_offset };
    loop {
        let halt = branches::follow(decoder, reader, &mut position, memo, sink);
        match halt {
            Halt::Unknown(query) if memo.learn(query, memory, &view).is_some() => continue,
            Halt::Off(expected) => {
                decoder.tracker.bits = None;
                decoder.tracker.turn_off(expected);
                return Some(());
            }
            Halt::Unknown(_) | Halt::Unusual => {}
        }
        let Position { place, bits, bits_offset } = position;
        decoder.tracker.bits = (!bits.is_empty()).then_some((bits, bits_offset));
        decoder.tracker.walker.ip = memo.start_of(place);
        return None;
    }
}
