//! The fast twins of the scanner, for the middle of a chunk. They stop at an error, at a block, and
//! near the chunk's end.

use super::parse::{self, PAD, Parser, Window};
use super::scanner::Input;
use super::{Packet, PacketKind, PacketSink, Tnt};
use crate::kernel::{self, STRETCH};

/// A stretch, and room for a packet that starts in its last byte.
type Padded = [u8; STRETCH + size_of::<Window>()];

/// Inlined all the way to the caller, whose sink can then live in registers.
#[inline(always)]
pub fn deliver(stored: &mut Parser, input: &mut Input<'_>, sink: &mut impl PacketSink) {
    let Some(mut rest) = input.chunk.get(input.position as usize..) else { return };
    let (mut parser, end) = (*stored, input.start.wrapping_add(input.chunk.len() as u64));
    if sink.needs_each() {
        rest = each(rest, end, &mut parser, sink);
    } else {
        while let Some(bytes) = rest.first_chunk() {
            let size = count(bytes, end.wrapping_sub(rest.len() as u64), &mut parser, sink);
            rest = rest.get(size..).unwrap_or_default();
            if size < STRETCH {
                break;
            }
        }
    }
    (*stored, input.position) = (parser, input.chunk.len().wrapping_sub(rest.len()) as isize);
}

/// Delivers packets from `rest`, which ends at the offset `end`, and returns what is left.
///
/// No branch here depends on alignment, so a loop in the traced program is a pattern that the
/// processor learns. Working by stretches would break that up, and is slower.
#[inline(always)]
fn each<'a>(
    mut rest: &'a [u8],
    end: u64,
    parser: &mut Parser,
    sink: &mut impl PacketSink,
) -> &'a [u8] {
    while let Some(window) = rest.first_chunk::<16>().filter(|_| !sink.wants_pause()) {
        let offset = end.wrapping_sub(rest.len() as u64);
        if let bits @ 2..=0x7f = window[0].rotate_right(1) {
            sink.packet(offset, 1, Packet::ShortTnt(Tnt(bits.into())));
            rest = rest.get(1..).unwrap_or_default();
        } else if window[0] == PAD {
            let mut pads = parse::pad_run(window);
            for index in 0..pads {
                sink.packet(offset.wrapping_add(index as u64), 1, Packet::Pad);
                if sink.wants_pause() {
                    pads = index + 1;
                    break;
                }
            }
            rest = rest.get(pads..).unwrap_or_default();
        } else {
            let Some(size) = packet(window, offset, parser, sink) else { break };
            rest = rest.get(size.min(16)..).unwrap_or_default();
        }
    }
    rest
}

/// Delivers the longer packets that start in one stretch, counts those between them, and returns
/// the size of all.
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
        at = at.wrapping_add(size);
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
) -> Option<usize> {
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
) -> Option<usize> {
    if [first, window[1]] == [parse::ESCAPE, parse::BBP] {
        return None;
    }
    let parsed = parser.parse_with(
        first,
        window,
        #[inline(always)]
        |size, packet| {
            sink.packet(offset, size, packet);
            size.into()
        },
    );
    parsed.ok()
}
