//! The fast path: reads the usual packets and repeats the memo's steps for them.
//!
//! It decides nothing. At any packet or state that is not usual it returns, leaving the decoder
//! as the plain path would have, and that path takes the packet.

use ptdec_core::{Event, EventKind, FlowSink, Memory};

use super::FlowDecoder;
use super::cue::Status;
use super::rules::Resumption;
use super::tracker::Tracing;
use crate::memo::{Key, Kind, Outcome, Step};
use crate::packet::parse::{self, ESCAPE, MTC, PAD, TIP, TIP_PGD, TIP_PGE, Window};
use crate::packet::scanner::Input;
use crate::packet::{PSB, Packet};
use crate::{Erratum, Ip, Memo, Tnt, kernel};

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

#[inline(never)]
pub fn run<S: FlowSink>(
    decoder: &mut FlowDecoder,
    input: &mut Input<'_>,
    memory: &mut dyn Memory,
    memo: &mut Memo<'_>,
    sink: &mut S,
) {
    let Some(rest) = input.chunk.get(input.position as usize..) else { return };
    let mut replay = Replay {
        rest,
        end: input.start.wrapping_add(input.chunk.len() as u64),
        packets: decoder.packets,
        last_ip: decoder.scanner.parser.last_ip,
        ip: decoder.tracker.walker.ip,
        base: Key::base(&decoder.tracker.walker.view),
        decoder,
        memory,
        memo,
        sink,
    };
    replay.run();
    input.position = input.chunk.len().wrapping_sub(replay.rest.len()) as isize;
    let Replay { packets, last_ip, ip, .. } = replay;
    (decoder.packets, decoder.scanner.parser.last_ip) = (packets, last_ip);
    decoder.tracker.walker.ip = ip;
}

/// The first fields are copies of the decoder's, so that they can live in registers. Each method
/// returns `None` to hand back to the plain path.
struct Replay<'a, 'storage, S> {
    rest: &'a [u8],
    end: u64,
    packets: u64,
    last_ip: u64,
    ip: u64,
    base: u64,
    decoder: &'a mut FlowDecoder,
    memory: &'a mut dyn Memory,
    memo: &'a mut Memo<'storage>,
    sink: &'a mut S,
}

impl<'a, S: FlowSink> Replay<'a, '_, S> {
    #[inline(always)]
    fn run(&mut self) -> Option<()> {
        if let Some((offset, status)) = self.decoder.queue.open_status {
            self.status(offset, status)?;
        }
        if let Tracing::Off(expected) = self.decoder.tracker.tracing {
            self.while_off(expected)?;
        }
        loop {
            let expected = self.while_on()?;
            self.while_off(expected)?;
        }
    }

    /// The next packet that is not a PAD.
    #[inline(always)]
    fn window(&mut self) -> Option<&'a Window> {
        if self.sink.wants_pause() {
            return None;
        }
        loop {
            let window = self.rest.first_chunk()?;
            if window[0] != PAD {
                return Some(window);
            }
            let pads = kernel::pad_run(window);
            self.rest = self.rest.get(pads..)?;
            self.packets = self.packets.wrapping_add(pads as u64);
        }
    }

    #[inline(always)]
    fn offset(&self) -> u64 {
        self.end.wrapping_sub(self.rest.len() as u64)
    }

    #[inline(always)]
    fn consume(&mut self, size: u8) {
        self.rest = self.rest.get(size.into()..).unwrap_or_default();
        self.packets = self.packets.wrapping_add(1);
    }

    #[inline(always)]
    fn emit(&mut self, kind: EventKind, offset: u64, ip: Option<u64>) {
        self.sink.event(&Event::new(kind, offset, ip, self.decoder.tracker.tsc));
    }

    /// The size and the address of a packet that has one.
    #[inline(always)]
    fn address(&self, window: &Window) -> Option<(u8, u64)> {
        let code = window[0] >> 5;
        let size = Ip::packet_size(code);
        (size > 1).then(|| (size, Ip::join(code, parse::field::<1>(window, 8), self.last_ip)))
    }

    #[inline(always)]
    fn while_on(&mut self) -> Option<Resumption> {
        // Counts do not tell transactions apart.
        if self.decoder.tracker.walker.is_speculative && !self.sink.needs_order() {
            return None;
        }
        loop {
            let window = self.window()?;
            let (first, offset) = (window[0], self.offset());
            let waiting = self.decoder.tracker.bits;
            let (bits, offset) = if first & 1 == 0 && first != ESCAPE && waiting.is_none() {
                self.consume(1);
                (Tnt((first >> 1).into()), offset)
            } else if first & 31 == TIP {
                let (size, target) = self.address(window)?;
                self.step(Kind::Target, target)?;
                (self.ip, self.last_ip) = (target, target);
                self.consume(size);
                let Some(waiting) = waiting else { continue };
                self.decoder.tracker.bits = None;
                waiting
            } else if first & 31 == TIP_PGD && waiting.is_none() {
                return self.disable(window);
            } else if window.starts_with(&[ESCAPE, parse::LONG_TNT]) && waiting.is_none() {
                let bits =
                    Some(Tnt(parse::field::<2>(window, 6))).filter(|bits| !bits.is_empty())?;
                self.consume(8);
                (bits, offset)
            } else {
                self.timing(window)?;
                continue;
            };
            self.use_bits(bits, offset)?;
        }
    }

    /// Uses up `bits`, or leaves those that are not for the tracker.
    #[inline(always)]
    fn use_bits(&mut self, mut bits: Tnt, offset: u64) -> Option<()> {
        let result = loop {
            let (chunk, later) = bits.split_short();
            let Some(step) = self.step(Kind::Bits, chunk.0) else { break None };
            self.ip = step.next;
            if step.outcome() == Outcome::Done && later.is_empty() {
                return Some(());
            }
            bits = step.rest().followed_by(later);
            match step.outcome() {
                Outcome::AwaitsTip => break Some(()),
                Outcome::AwaitsCaller => {
                    let Some(rest) = self.compressed_return(bits) else { break None };
                    if rest.is_empty() {
                        return Some(());
                    }
                    bits = rest;
                }
                _ => {}
            }
        };
        self.decoder.tracker.bits = Some((bits, offset));
        result
    }

    #[inline(always)]
    fn compressed_return(&mut self, bits: Tnt) -> Option<Tnt> {
        let (_, rest) = bits.split_first()?;
        let target = self.decoder.tracker.walker.returns.peek()?;
        self.step(Kind::Target, target)?;
        self.ip = target;
        Some(rest)
    }

    /// Delivers the blocks from here to what `input` proves, and updates the return stack.
    #[inline(always)]
    fn step(&mut self, kind: Kind, input: u64) -> Option<Step> {
        let key = Key::new(self.ip, self.base, kind, input);
        let walker = &mut self.decoder.tracker.walker;
        let counts = !self.sink.needs_order();
        let step = match self.memo.find_step(&key, counts) {
            Some(step) => step,
            None => self.memo.learn_step(key, counts, self.memory, &walker.view)?,
        };
        self.memo.update_returns(&step, &mut walker.returns);
        if !counts {
            self.memo.deliver(&step, kind, walker.is_speculative, self.sink);
        }
        Some(step)
    }

    #[inline(always)]
    fn disable(&mut self, window: &Window) -> Option<Resumption> {
        let (size, to, step) = if window[0] == TIP_PGD {
            let config = &self.decoder.tracker.config;
            // Steps do not depend on the configuration, and this one would.
            if config.errata.contains(Erratum::Skl014) && config.has_filters() {
                return None;
            }
            (1, None, self.step(Kind::LeaveBlind, 0)?)
        } else {
            let (size, to) = self.address(window)?;
            let step = self.step(Kind::Leave, to)?;
            self.last_ip = to;
            (size, Some(to), step)
        };
        self.emit(EventKind::Disabled { at: None }, self.offset(), to);
        self.consume(size);
        Some(step.resumption())
    }

    #[inline(always)]
    fn while_off(&mut self, expected: Resumption) -> Option<()> {
        let enabled = self.until_enabled();
        let Some((size, ip)) = enabled else {
            self.decoder.tracker.turn_off(expected);
            self.ip = 0;
            return None;
        };
        let resumed = self.decoder.tracker.turn_on(ip, expected);
        (self.ip, self.last_ip) = (ip, ip);
        self.emit(EventKind::Enabled { resumed }, self.offset(), Some(ip));
        self.consume(size);
        Some(())
    }

    #[inline(always)]
    fn until_enabled(&mut self) -> Option<(u8, u64)> {
        loop {
            let window = self.window()?;
            if window[0] & 31 == TIP_PGE {
                return self.address(window);
            } else if *window == PSB {
                self.decoder.tracker.tracing = Tracing::Off(Resumption::Unknown);
                self.status(self.offset(), Status::default())?;
            } else {
                self.timing(window)?;
            }
        }
    }

    /// Reads on in a PSB+, and applies it if it only confirms that tracing is off.
    #[inline(always)]
    fn status(&mut self, offset: u64, mut status: Status) -> Option<()> {
        let is_off = self.decoder.tracker.tracing != Tracing::On;
        let is_whole = self.read_status(offset, &mut status).is_some();
        if !(is_whole && is_off && status.ip.is_none()) {
            self.decoder.queue.open_status = Some((offset, status));
            return None;
        }
        self.consume(2);
        let FlowDecoder { queue, clock, tracker, .. } = self.decoder;
        queue.open_status = None;
        clock.update(&Packet::PsbEnd);
        tracker.set_time(clock.tsc(), self.sink);
        tracker.restate(&status, self.memory);
        self.base = Key::base(&tracker.walker.view);
        self.emit(EventKind::Sync { ratio: status.ratio }, offset, None);
        Some(())
    }

    /// Stops before the PSBEND.
    #[inline(always)]
    fn read_status(&mut self, offset: u64, status: &mut Status) -> Option<()> {
        if self.offset() == offset {
            self.decoder.scanner.parser.restart();
            self.decoder.clock.update(&Packet::Psb);
            self.last_ip = 0;
            self.consume(PSB.len() as u8);
        }
        loop {
            let window = self.window()?;
            if window.starts_with(&[ESCAPE, parse::PSBEND]) {
                return Some(());
            }
            let (mut parser, clock) = (self.decoder.scanner.parser, &mut self.decoder.clock);
            parser.last_ip = self.last_ip;
            let size = parser.parse_with(
                window,
                #[inline(always)]
                |size, packet| {
                    let is_usual = !parse::may_be_cut_cyc(window) && status.absorb(&packet);
                    is_usual.then(|| clock.update(&packet)).map(|()| size)
                },
            );
            self.consume(size.ok()??);
            self.last_ip = parser.last_ip;
        }
    }

    #[inline(always)]
    fn timing(&mut self, window: &Window) -> Option<()> {
        let FlowDecoder { clock, tracker, .. } = self.decoder;
        let size = if window[0] & 3 == 3 && !parse::may_be_cut_cyc(window) {
            let (size, cycles) = parse::cyc(window)?;
            clock.update(&Packet::Cyc { cycles });
            size
        } else if window[0] == MTC {
            clock.update(&Packet::Mtc { ctc: window[1] });
            2
        } else {
            return None;
        };
        tracker.set_time(clock.tsc(), self.sink);
        self.consume(size);
        Some(())
    }
}
