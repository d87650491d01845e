//! Replay's place in a chunk. It is small, so that a copy can live in registers.

use ptdec_core::FlowSink;

use crate::flow::FlowDecoder;
use crate::packet::parse::{self, ESCAPE, MODE, MTC, PAD, Parser, Window};
use crate::packet::scanner::Input;
use crate::{Ip, Packet};

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    rest: &'a [u8],
    /// The offset of the chunk's end.
    end: u64,
    pub last_ip: u64,
    /// The packets before the chunk's end, if all the bytes to come were one each. So the usual
    /// packets of one byte need no counting.
    most_packets: u64,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn open(input: &Input<'a>, decoder: &FlowDecoder) -> Option<Self> {
        let rest = input.chunk.get(input.position as usize..)?;
        Some(Self {
            rest,
            end: input.start.wrapping_add(input.chunk.len() as u64),
            last_ip: decoder.scanner.parser.last_ip,
            most_packets: decoder.packets.wrapping_add(rest.len() as u64),
        })
    }

    #[inline]
    pub fn close(self, input: &mut Input<'_>, decoder: &mut FlowDecoder) {
        input.position = input.chunk.len().wrapping_sub(self.rest.len()) as isize;
        decoder.scanner.parser.last_ip = self.last_ip;
        decoder.packets = self.most_packets.wrapping_sub(self.rest.len() as u64);
    }

    #[inline(always)]
    pub fn offset(&self) -> u64 {
        self.end.wrapping_sub(self.rest.len() as u64)
    }

    #[inline(always)]
    pub fn window(&self) -> Option<&'a Window> {
        self.rest.first_chunk()
    }

    /// The next packet that is not a PAD.
    #[inline(always)]
    pub fn after_pads(&mut self) -> Option<&'a Window> {
        loop {
            let window = self.window()?;
            if window[0] != PAD {
                return Some(window);
            }
            self.skip_pads(window);
        }
    }

    #[inline(always)]
    pub fn skip_pads(&mut self, window: &Window) {
        self.rest = self.rest.get(parse::pad_run(window)..).unwrap_or_default();
    }

    #[inline(always)]
    pub fn consume(&mut self, size: u8) {
        self.rest = self.rest.get(size.into()..).unwrap_or_default();
        self.most_packets = self.most_packets.wrapping_sub(size.into()).wrapping_add(1);
    }

    /// The size and the address of a packet that has one.
    #[inline(always)]
    pub fn address(&self, window: &Window) -> Option<(u8, u64)> {
        let join = |code| {
            Some((
                Ip::packet_size(code),
                Ip::join(code, parse::field::<1>(window, 8), self.last_ip),
            ))
        };
        // With a branch for the usual forms, the next packet need not wait for the size.
        match window[0] >> 5 {
            1 => join(1),
            2 => join(2),
            code => join(code).filter(|&(size, _)| size > 1),
        }
    }

    /// Takes the next packet if `accept` does. It must not be one that changes `parser`, but for the
    /// last address.
    #[inline(always)]
    pub fn take(
        &mut self,
        window: &Window,
        mut parser: Parser,
        mut accept: impl FnMut(Packet) -> Option<()>,
    ) -> Option<()> {
        parser.last_ip = self.last_ip;
        macro_rules! parse {
            ($first:expr) => {
                parser.parse_with(
                    $first,
                    window,
                    #[inline(always)]
                    |size, packet| accept(packet).map(|()| size),
                )
            };
        }
        let size = match window[0] {
            ESCAPE => parse!(ESCAPE),
            MODE => parse!(MODE),
            _ if parse::may_be_cut_cyc(window) => return None,
            other => parse!(other),
        };
        self.consume(size.ok()??);
        self.last_ip = parser.last_ip;
        Some(())
    }

    /// Takes a CYC or an MTC.
    #[inline(always)]
    pub fn timing(
        &mut self,
        window: &Window,
        FlowDecoder { clock, tracker, .. }: &mut FlowDecoder,
        sink: &mut (impl FlowSink + ?Sized),
    ) -> Option<()> {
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
        tracker.set_time(clock.tsc(), sink);
        self.consume(size);
        Some(())
    }
}
