//! The fast twins of the scanner, for the middle of a chunk. They stop at an error, at a block, and
//! near the chunk's end.

use super::parse::{self, Parser, Window};
use super::scanner::Input;
use super::{Packet, PacketKind, PacketSink};
use crate::kernel::{self, STRETCH};

/// A stretch, and room for a packet that starts in its last byte.
type Padded = [u8; STRETCH + size_of::<Window>()];

#[inline(never)]
pub fn deliver(stored: &mut Parser, input: &mut Input<'_>, sink: &mut impl PacketSink) {
    let (mut parser, mut position) = (*stored, input.position as usize);
    while let Some(bytes) = input.chunk.get(position..).and_then(<[u8]>::first_chunk) {
        let offset = input.start.wrapping_add(position as u64);
        let size = if sink.needs_each() {
            each(bytes, offset, &mut parser, sink)
        } else {
            count(bytes, offset, &mut parser, sink)
        };
        position = position.wrapping_add(size);
        if size < STRETCH {
            break;
        }
    }
    (*stored, input.position) = (parser, position as isize);
}

/// Delivers the packets that start in one stretch, and returns their size. One vector compare
/// gives the length of every run of PADs.
#[inline(always)]
fn each(bytes: &Padded, offset: u64, parser: &mut Parser, sink: &mut impl PacketSink) -> usize {
    let Some(classes) = bytes.first_chunk().map(kernel::classify) else { return 0 };
    let mut at = 0;
    while at < STRETCH && !sink.wants_pause() {
        let Some(window) = bytes.get(at..).and_then(<[u8]>::first_chunk::<16>) else { break };
        let here = offset.wrapping_add(at as u64);
        if classes.headers >> at & 1 != 0 {
            let Some(size) = packet(window, here, parser, sink) else { break };
            at += usize::from(size);
        } else if classes.zeros >> at & 1 != 0 {
            let pads = (!(classes.zeros >> at)).trailing_zeros();
            for index in 0..pads {
                sink.packet(here.wrapping_add(index.into()), 1, Packet::Pad);
                if sink.wants_pause() {
                    return at + index as usize + 1;
                }
            }
            at += pads as usize;
        } else {
            let count =
                ((classes.zeros | classes.headers) >> at | 1 << 16).trailing_zeros() as usize;
            let count = count.min(STRETCH - at);
            for (index, &byte) in window.iter().enumerate().take(count) {
                sink.packet(here.wrapping_add(index as u64), 1, parse::short_tnt(byte));
                if sink.wants_pause() {
                    return at + index + 1;
                }
            }
            at += count;
        }
    }
    at
}

/// As [`each`], but going from one longer packet to the next, and only counting those between.
#[inline(always)]
fn count(bytes: &Padded, offset: u64, parser: &mut Parser, sink: &mut impl PacketSink) -> usize {
    let Some(classes) = bytes.first_chunk().map(kernel::classify) else { return 0 };
    let (mut at, mut singles) = (0, 0);
    while at < STRETCH && !sink.wants_pause() {
        let ahead = u64::MAX << at;
        let headers = classes.headers & ahead;
        singles |= ahead & !headers & headers.wrapping_sub(1);
        at = headers.trailing_zeros() as usize;
        let window = bytes.get(at..).and_then(<[u8]>::first_chunk).filter(|_| headers != 0);
        let Some(size) =
            window.and_then(|window| packet(window, offset.wrapping_add(at as u64), parser, sink))
        else {
            break;
        };
        at += usize::from(size);
    }
    sink.counted(PacketKind::Pad, (singles & classes.zeros).count_ones().into());
    sink.counted(PacketKind::ShortTnt, (singles & !classes.zeros).count_ones().into());
    at
}

/// Delivers one packet, and returns its size.
#[inline(always)]
fn packet(
    window: &Window,
    offset: u64,
    parser: &mut Parser,
    sink: &mut impl PacketSink,
) -> Option<u8> {
    // Each usual first byte gets its own copy of the parser, in which the size is a constant. So
    // the processor can go on to the next packet before it has read this one. The tests are in
    // small groups, since one jump through a table is predicted less well.
    macro_rules! among {
        ($($usual:literal)*) => {
            match window[0] {
                $($usual => return packet_with($usual, window, offset, parser, sink),)*
                _ => {}
            }
        };
    }
    if window[0] & 0x0f == 0x0d {
        among!(0x2d 0x4d 0x6d);
    } else if window[0] & 0x1f == 0x11 {
        among!(0x51 0x71 0xd1);
    } else if window[0] & 0x1f == 0x01 {
        among!(0x41 0x61 0xc1);
    } else {
        among!(0x02 0x99 0x59);
    }
    packet_with(window[0], window, offset, parser, sink)
}

#[inline(always)]
fn packet_with(
    first: u8,
    window: &Window,
    offset: u64,
    parser: &mut Parser,
    sink: &mut impl PacketSink,
) -> Option<u8> {
    if [first, window[1]] == [parse::ESCAPE, parse::BBP] {
        return None;
    }
    let parsed = parser.parse_with(
        first,
        window,
        #[inline(always)]
        |size, packet| {
            sink.packet(offset, size, packet);
            size
        },
    );
    parsed.ok()
}
