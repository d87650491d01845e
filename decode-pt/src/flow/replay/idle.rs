//! Replay between branches: in a PSB+, and while tracing is off. Each function returns `None` to
//! hand back to the plain path.

use ptdec_core::{Event, EventKind, FlowSink, Memory};

use super::reader::Reader;
use crate::flow::FlowDecoder;
use crate::flow::cue::{Exec, Status};
use crate::flow::held::SpaceChange;
use crate::flow::tracker::Tracing;
use crate::packet::parse::{ESCAPE, PSBEND, TIP_PGE, Window};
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
            if decoder.tracker.held.exec.is_some() {
                decoder.tracker.apply_exec(offset, Some(ip), true, sink);
            }
            reader.last_ip = ip;
            reader.consume(size);
        } else if *window == PSB {
            decoder.scanner.parser.restart();
            decoder.clock.update(&Packet::Psb);
            reader.last_ip = 0;
            reader.consume(PSB.len() as u8);
            open_status = Some((offset, Status::default()));
        } else if reader.timing(window, decoder, sink).is_none() {
            prepare(window, decoder, reader, memory, sink)?;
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
        let clock = &mut decoder.clock;
        reader.take(
            window,
            decoder.scanner.parser,
            #[inline(always)]
            |packet| status.absorb(&packet).then(|| clock.update(&packet)),
        )?;
    }
}

/// Takes a PIP or a MODE.Exec, which often come just before tracing turns on.
#[inline(always)]
fn prepare(
    window: &Window,
    FlowDecoder { scanner, tracker, .. }: &mut FlowDecoder,
    reader: &mut Reader<'_>,
    memory: &dyn Memory,
    sink: &mut impl FlowSink,
) -> Option<()> {
    let offset = reader.offset();
    reader.take(
        window,
        scanner.parser,
        #[inline(always)]
        |packet| {
            match packet {
                Packet::Pip { cr3, non_root } => {
                    tracker.change_space(
                        SpaceChange::Paging { cr3, non_root },
                        offset,
                        memory,
                        sink,
                    );
                }
                Packet::ModeExec { cs_l, cs_d, interrupts } => {
                    tracker.held.exec = Some(Exec::new(cs_l, cs_d, interrupts));
                }
                _ => return None,
            }
            Some(())
        },
    )
}
