//! Packets through an iterator.

use ptdec_core::Error;

use super::Packet;
use super::scanner::{Carry, Scanned, Scanner};
use crate::Config;

/// Each packet of a trace with its offset, and each error. See [`PacketDecoder::iter`].
///
/// [`PacketDecoder::iter`]: crate::PacketDecoder::iter
pub struct Packets<'a> {
    scanner: Scanner,
    carry: Carry,
    trace: &'a [u8],
    position: isize,
    skipped: u64,
}

impl<'a> Packets<'a> {
    pub(super) fn new(config: &Config, trace: &'a [u8]) -> Self {
        let carry = Carry::new(config.offset);
        Self { scanner: Scanner::new(config), carry, trace, position: 0, skipped: 0 }
    }

    /// The bytes so far that came before the first PSB, or between an error and the next.
    pub fn skipped_bytes(&self) -> u64 {
        self.skipped
    }
}

impl Iterator for Packets<'_> {
    type Item = Result<(u64, Packet), Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let mut input = self.carry.open(self.trace, true);
            input.position = self.position;
            let scanned = self.scanner.next(&mut input);
            self.position = input.position;
            match scanned? {
                Scanned::Packet { offset, packet, .. } => return Some(Ok((offset, packet))),
                Scanned::Error(error) => return Some(Err(error)),
                Scanned::Skipped { bytes, .. } => self.skipped = self.skipped.wrapping_add(bytes),
            }
        }
    }
}
