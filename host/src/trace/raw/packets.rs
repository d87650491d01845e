//! Reads the packets of a raw PT dump.

use anyhow::{Result, bail};
use ptdec_core::Error;
use ptdec_pt::{Config, Packet, PacketDecoder, PacketKind, PacketSink};

use super::losses::{Clusters, Losses, Problem, SUPPLY_CODE};
use super::source::Source;
use crate::diagnostics::Diagnostics;
use crate::trace::Totals;

/// The most bytes that are decoded between two flushes.
const BATCH: usize = 32 << 10;

/// What `dump` does with packets.
pub trait PacketView {
    /// Whether [`flush`](Self::flush) prints.
    const PRINTS: bool = false;

    /// If false, some packets come through [`counted`](Self::counted) instead.
    const NEEDS_EACH: bool = true;

    fn packet(&mut self, offset: u64, size: u8, packet: Packet);

    fn counted(&mut self, _kind: PacketKind, _count: u64) {}

    fn error(&mut self, _error: &Error) {}

    /// Writes out what has been gathered.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Gives `view` each packet of `source`.
pub fn read_packets<V: PacketView>(
    source: &mut Source,
    mut config: Config,
    diagnostics: &Diagnostics,
    view: &mut V,
) -> Result<Totals> {
    source.refuse_text()?;
    config.offset = source.offset;
    let mut decoder = PacketDecoder::new(config);
    let mut sink = Sink { view, losses: Losses::new(source, diagnostics), packets: 0 };
    let bytes = source.for_each_chunk(V::PRINTS, |chunk| {
        chunk.chunks(BATCH).try_for_each(|batch| {
            decoder.feed(batch, &mut sink);
            sink.view.flush()
        })
    })?;
    decoder.finish(&mut sink);
    sink.view.flush()?;
    sink.losses.finish(bytes, sink.packets)
}

struct Sink<'a, V> {
    view: &'a mut V,
    losses: Losses<'a>,
    packets: u64,
}

impl<V: PacketView> PacketSink for Sink<'_, V> {
    #[inline(always)]
    fn packet(&mut self, offset: u64, size: u8, packet: Packet) {
        self.packets += 1;
        self.view.packet(offset, size, packet);
    }

    fn error(&mut self, error: &Error) {
        self.losses.add(Problem::Error(*error));
        self.view.error(error);
    }

    #[inline(always)]
    fn needs_each(&self) -> bool {
        V::NEEDS_EACH
    }

    #[inline(always)]
    fn counted(&mut self, kind: PacketKind, count: u64) {
        self.packets += count;
        self.view.counted(kind, count);
    }

    fn skipped(&mut self, offset: u64, bytes: u64) {
        self.losses.add(Problem::Skipped { offset, bytes });
    }
}

/// For a dump that was given no code: fails with the addresses at which it needs some. If it needs
/// none, it has no flow, and the totals are all there is.
pub fn explain_missing_code(
    source: &mut Source,
    config: Config,
    diagnostics: &Diagnostics,
) -> Result<Totals> {
    let mut addresses = Clusters::default();
    let totals = read_packets(source, config, diagnostics, &mut addresses)?;
    if !addresses.is_empty() {
        bail!(
            "{} records only the way that branches went, so decoding it needs the code at \
             {addresses}\n  {SUPPLY_CODE}; `ptdec dump` shows the packets without it",
            source.name
        );
    }
    Ok(totals)
}

impl PacketView for Clusters {
    fn packet(&mut self, _: u64, _: u8, packet: Packet) {
        if let Packet::Tip(ip) | Packet::TipPge(ip) | Packet::Fup(ip) = packet {
            ip.address().into_iter().for_each(|address| self.add(address));
        }
    }
}
