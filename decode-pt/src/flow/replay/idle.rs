//! Replay between branches: in a PSB+, and while tracing is off. Each function returns `None` to
//! hand back to the plain path.

use ptdec_core::{Event, EventKind, FlowSink, Memory};

use super::reader::Reader;
use crate::flow::FlowDecoder;
use crate::flow::cue::Status;
use crate::flow::tracker::Tracing;
use crate::packet::parse::{self, ESCAPE, PSBEND, TIP_PGE};
use crate::packet::{PSB, Packet};

#[inline(never)]
pub fn until_on(
    decoder: &mut FlowDecoder,
    stored: &mut Reader<'_>,
    memory: &dyn Memory,
    sink: &mut impl FlowSink,
) -> Option<()> {
    let mut reader = *stored;
    let result = read_until_on(decoder, &mut reader, memory, sink);
    *stored = reader;
    result
}

#[inline(always)]
fn read_until_on(
    decoder: &mut FlowDecoder,
    reader: &mut Reader<'_>,
    memory: &dyn Memory,
    sink: &mut impl FlowSink,
) -> Option<()> {
    let mut open_status = decoder.queue.open_status.take();
    loop {
        if let Some((offset, status)) = open_status.take() {
            restate(offset, status, decoder, reader, memory, sink)?;
        }
        let Tracing::Off(expected) = decoder.tracker.tracing else { return Some(()) };
        let window = reader.after_pads().filter(|_| !sink.wants_pause())?;
        let offset = reader.offset();
        if window[0] & 31 == TIP_PGE {
            let (size, ip) = reader.address(window)?;
            let resumed = decoder.tracker.turn_on(ip, expected);
            sink.event(&Event::new(
                EventKind::Enabled { resumed },
                offset,
                Some(ip),
                decoder.tracker.tsc,
            ));
            reader.last_ip = ip;
            reader.consume(size);
        } else if *window == PSB {
            decoder.scanner.parser.restart();
            decoder.clock.update(&Packet::Psb);
            reader.last_ip = 0;
            reader.consume(PSB.len() as u8);
            open_status = Some((offset, Status::default()));
        } else {
            reader.timing(window, decoder, sink)?;
        }
    }
}

/// Reads on in a PSB+, and applies it if it only confirms that tracing is off.
#[inline(always)]
fn restate(
    offset: u64,
    mut status: Status,
    decoder: &mut FlowDecoder,
    reader: &mut Reader<'_>,
    memory: &dyn Memory,
    sink: &mut impl FlowSink,
) -> Option<()> {
    let is_whole = read_status(&mut status, decoder, reader).is_some();
    let FlowDecoder { queue, clock, tracker, .. } = decoder;
    if !is_whole || tracker.tracing == Tracing::On || status.ip != Default::default() {
        queue.open_status = Some((offset, status));
        return None;
    }
    reader.consume(2);
    clock.update(&Packet::PsbEnd);
    tracker.set_time(clock.tsc(), sink);
    tracker.restate(&status, memory);
    sink.event(&Event::new(EventKind::Sync { ratio: status.ratio }, offset, None, tracker.tsc));
    Some(())
}

/// Stops before the PSBEND.
#[inline(always)]
fn read_status(
    status: &mut Status,
    decoder: &mut FlowDecoder,
    reader: &mut Reader<'_>,
) -> Option<()> {
    loop {
        let window = reader.after_pads()?;
        if window.starts_with(&[ESCAPE, PSBEND]) {
            return Some(());
        }
        let (mut parser, clock) = (decoder.scanner.parser, &mut decoder.clock);
        parser.last_ip = reader.last_ip;
        let size = parser.parse_with(
            window[0],
            window,
            #[inline(always)]
            |size, packet| {
                if parse::may_be_cut_cyc(window) || !status.absorb(&packet) {
                    return None;
                }
                clock.update(&packet);
                Some(size)
            },
        );
        reader.consume(size.ok()??);
        reader.last_ip = parser.last_ip;
    }
}
