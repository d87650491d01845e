//! The hottest loop: one look-up in the memo for each TNT and TIP.
//!
//! It calls nothing but the sink, and works on copies, so that its state and the sink's stay in
//! registers. To learn a step it returns, and is called again at the same packet.

use ptdec_core::{Event, EventKind, FlowSink};

use super::reader::Reader;
use crate::flow::FlowDecoder;
use crate::flow::rules::Resumption;
use crate::memo::{Ending, Known, Place, Query, Step};
use crate::packet::parse::{self, ESCAPE, LONG_TNT, PAD, TIP, TIP_PGD, TIP_PGE, Window};
use crate::{Erratum, Memo, Tnt};

#[derive(Clone, Copy)]
pub struct Position {
    pub place: Place,
    /// Results that no branch has taken yet, and the offset of their TNT.
    pub bits: Tnt,
    pub bits_offset: u64,
}

#[derive(Clone, Copy)]
pub enum Halt {
    Unknown(Query),
    Off(Resumption),
    Unusual,
}

#[inline(never)]
pub fn follow(
    decoder: &mut FlowDecoder,
    reader: &mut Reader<'_>,
    position: &mut Position,
    memo: &mut Memo<'_>,
    sink: &mut impl FlowSink,
) -> Halt {
    let Some(known) = memo.known() else { return Halt::Unusual };
    let mut replay =
        Replay { reader: *reader, place: position.place, position, known, decoder, sink };
    let Err(halt) = replay.run();
    (*reader, replay.position.place) = (replay.reader, replay.place);
    halt
}

struct Replay<'a, 'chunk, S> {
    reader: Reader<'chunk>,
    place: Place,
    position: &'a mut Position,
    known: Known<'a>,
    decoder: &'a mut FlowDecoder,
    sink: &'a mut S,
}

impl<S: FlowSink> Replay<'_, '_, S> {
    #[inline(always)]
    fn run(&mut self) -> Result<core::convert::Infallible, Halt> {
        loop {
            while !self.position.bits.is_empty() {
                self.use_bits()?;
            }
            self.while_no_bits_wait()?;
        }
    }

    #[inline(always)]
    fn while_no_bits_wait(&mut self) -> Result<(), Halt> {
        loop {
            let window =
                self.reader.window().filter(|_| !self.sink.wants_pause()).ok_or(Halt::Unusual)?;
            let first = window[0];
            // Rotated, the short TNTs are one range.
            if let bits @ 2..=0x7f = first.rotate_right(1) {
                let step = self.step(Query::bits(self.place, Tnt(bits.into())))?;
                if step.ending() != Ending::Done {
                    self.hold(step.rest(), 1);
                    return self.resolve(step.ending());
                }
                self.reader.consume(1);
            } else if first == PAD {
                self.reader.skip_pads(window);
            } else if first & 31 == TIP {
                self.tip(window)?;
            } else if first & 31 == TIP_PGD {
                let expected = self.disable(window)?;
                self.enable(expected).ok_or(Halt::Off(expected))?;
            } else if window.starts_with(&[ESCAPE, LONG_TNT]) {
                let bits = Some(Tnt(parse::field::<2>(window, 6))).filter(|bits| !bits.is_empty());
                self.hold(bits.ok_or(Halt::Unusual)?, 8);
                return Ok(());
            } else {
                self.reader.timing(window, self.decoder, self.sink).ok_or(Halt::Unusual)?;
            }
        }
    }

    /// Takes a TNT of `size` bytes, of which `bits` are left.
    #[inline(always)]
    fn hold(&mut self, bits: Tnt, size: u8) {
        (self.position.bits, self.position.bits_offset) = (bits, self.reader.offset());
        self.reader.consume(size);
    }

    /// Uses up to six of the waiting results.
    #[inline(always)]
    fn use_bits(&mut self) -> Result<(), Halt> {
        let (chunk, later) = self.position.bits.split_short();
        let step = self.step(Query::bits(self.place, chunk))?;
        self.position.bits = step.rest().followed_by(later);
        self.resolve(step.ending())
    }

    /// Takes the return or the indirect branch before which a step has ended with results left.
    #[inline(always)]
    fn resolve(&mut self, ending: Ending) -> Result<(), Halt> {
        if ending == Ending::AwaitsCaller {
            let caller = self.decoder.tracker.walker.returns.peek();
            let (target, (_, rest)) =
                caller.zip(self.position.bits.split_first()).ok_or(Halt::Unusual)?;
            self.step(Query::target(self.place, target))?;
            self.position.bits = rest;
        } else if ending == Ending::AwaitsTip {
            loop {
                let window = self
                    .reader
                    .after_pads()
                    .filter(|_| !self.sink.wants_pause())
                    .ok_or(Halt::Unusual)?;
                if window[0] & 31 == TIP {
                    return self.tip(window);
                }
                self.reader.timing(window, self.decoder, self.sink).ok_or(Halt::Unusual)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn tip(&mut self, window: &Window) -> Result<(), Halt> {
        let (size, target) = self.reader.address(window).ok_or(Halt::Unusual)?;
        self.step(Query::target(self.place, target))?;
        self.reader.last_ip = target;
        self.reader.consume(size);
        Ok(())
    }

    #[inline(always)]
    fn disable(&mut self, window: &Window) -> Result<Resumption, Halt> {
        let (size, to) = if window[0] == TIP_PGD {
            let config = &self.decoder.tracker.config;
            // Steps do not depend on the configuration, and this one would.
            if config.errata.contains(Erratum::Skl014) && config.has_filters() {
                return Err(Halt::Unusual);
            }
            (1, None)
        } else {
            self.reader.address(window).map(|(size, to)| (size, Some(to))).ok_or(Halt::Unusual)?
        };
        let step = self.step(Query::leave(self.place, to))?;
        self.emit(EventKind::Disabled { at: None }, to);
        self.reader.last_ip = to.unwrap_or(self.reader.last_ip);
        self.reader.consume(size);
        Ok(self.known.resumption(&step))
    }

    /// Takes a TIP.PGE, if one comes next and leads to known code.
    #[inline(always)]
    fn enable(&mut self, expected: Resumption) -> Option<()> {
        let window = self.reader.after_pads().filter(|window| window[0] & 31 == TIP_PGE)?;
        let (size, ip) = self.reader.address(window).filter(|_| !self.sink.wants_pause())?;
        self.place = self.known.place(&self.decoder.tracker.walker.view, ip)?;
        let resumed = self.decoder.tracker.turn_on(ip, expected);
        self.emit(EventKind::Enabled { resumed }, Some(ip));
        self.reader.last_ip = ip;
        self.reader.consume(size);
        Some(())
    }

    #[inline(always)]
    fn step(&mut self, query: Query) -> Result<Step, Halt> {
        let walker = &mut self.decoder.tracker.walker;
        let step = self.known.repeat(query, &mut walker.returns, walker.is_speculative, self.sink);
        let step = step.ok_or(Halt::Unknown(query))?;
        self.place = step.next;
        Ok(step)
    }

    #[inline(always)]
    fn emit(&mut self, kind: EventKind, ip: Option<u64>) {
        self.sink.event(&Event::new(kind, self.reader.offset(), ip, self.decoder.tracker.tsc));
    }
}
