//! Bytes to packets.

use ptdec_core::Error;

use super::parse::{self, Parser};
use super::scanner::{Carry, Input, Scanned, Scanner};
use super::{Packet, Packets};
use crate::{Config, kernel};

/// Receives packets in order.
#[allow(unused_variables, reason = "the names document the methods")]
pub trait PacketSink {
    /// The `size` bytes at `offset` are `packet`. Each PAD is one packet.
    fn packet(&mut self, offset: u64, size: u8, packet: Packet);

    /// The bytes at the error's offset are no packet. Decoding goes on at the next PSB.
    fn error(&mut self, error: &Error);

    /// The `bytes` from `offset` on come before the first PSB, or between an error and the next.
    fn skipped(&mut self, offset: u64, bytes: u64) {}

    /// Return true to make the decoder return. It asks after each item.
    fn wants_pause(&self) -> bool {
        false
    }
}

/// Splits a stream of bytes into packets.
#[derive(Clone, Debug)]
pub struct PacketDecoder {
    carry: Carry,
    scanner: Scanner,
}

impl PacketDecoder {
    /// A decoder at the start of a trace.
    pub fn new(config: Config) -> Self {
        Self { carry: Carry::new(config.offset), scanner: Scanner::new(&config) }
    }

    /// Decodes the next bytes of the trace, and returns how many it took: all of them, unless the
    /// sink asked for a pause. Then feed the rest again.
    pub fn feed(&mut self, chunk: &[u8], sink: &mut impl PacketSink) -> usize {
        let mut input = self.carry.open(chunk, false);
        let is_paused = self.run(&mut input, sink);
        self.carry.close(&input, is_paused)
    }

    /// Ends the trace, delivering what was held back. Returns false if the sink asked for a pause
    /// first; then call it again.
    pub fn finish(&mut self, sink: &mut impl PacketSink) -> bool {
        let mut input = self.carry.open(&[], true);
        let is_paused = self.run(&mut input, sink);
        self.carry.close(&input, is_paused);
        !is_paused
    }

    /// The packets of a whole trace. A sink is about twice as fast.
    pub fn iter(config: Config, trace: &[u8]) -> Packets<'_> {
        Packets::new(&config, trace)
    }

    fn run(&mut self, input: &mut Input<'_>, sink: &mut impl PacketSink) -> bool {
        loop {
            if self.scanner.is_plain() && input.position >= 0 {
                deliver_whole_packets(&mut self.scanner.parser, input, sink);
            }
            if sink.wants_pause() {
                return true;
            }
            match self.scanner.next(input) {
                Some(Scanned::Packet { offset, size, packet }) => sink.packet(offset, size, packet),
                Some(Scanned::Error(error)) => sink.error(&error),
                Some(Scanned::Skipped { offset, bytes }) => sink.skipped(offset, bytes),
                None => return false,
            }
        }
    }
}

/// The fast twin of [`Scanner::next`]. It stops at an error, at a block, and near the end.
#[inline(never)]
fn deliver_whole_packets(stored: &mut Parser, input: &mut Input<'_>, sink: &mut impl PacketSink) {
    let mut parser = *stored;
    let Some(mut rest) = input.chunk.get(input.position as usize..) else { return };
    let end = input.start.wrapping_add(input.chunk.len() as u64);
    while let Some(window) = rest.first_chunk::<16>() {
        if sink.wants_pause() {
            break;
        }
        let offset = end.wrapping_sub(rest.len() as u64);
        let size = if window[0] & 1 == 0 && window[0] != parse::ESCAPE {
            let mut delivered = 0;
            for &byte in window.iter().take(kernel::single_run(window)) {
                sink.packet(offset.wrapping_add(delivered as u64), 1, parse::single(byte));
                delivered += 1;
                if sink.wants_pause() {
                    break;
                }
            }
            delivered
        } else if parse::opens_block(window) {
            break;
        } else {
            let parsed = parser.parse_with(
                window,
                #[inline(always)]
                |size, packet| {
                    sink.packet(offset, size, packet);
                    size
                },
            );
            let Ok(size) = parsed else { break };
            size.into()
        };
        rest = rest.get(size..).unwrap_or_default();
    }
    *stored = parser;
    input.position = input.chunk.len().wrapping_sub(rest.len()) as isize;
}
