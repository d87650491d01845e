//! Decodes a raw BTS dump.

use anyhow::{Result, ensure};
use ptdec_bts::{Decoder, Layout, Walker};
use ptdec_core::x86::Mode;
use ptdec_core::{Block, Branch, Cause, Error, Event, FlowSink};

use super::losses::{Losses, Problem, SUPPLY_CODE};
use super::source::Source;
use crate::diagnostics::{Diagnostics, Usage};
use crate::image::ImageSet;
use crate::trace::{Shard, Totals, View};

const CACHE_WORDS: usize = 1 << 16;

/// Gives `visit` each record of `source` with its offset, and then the error of a cut-off one.
pub fn read_records(
    source: &mut Source,
    layout: Layout,
    losses: &mut Losses<'_>,
    mut visit: impl FnMut(Result<(u64, Branch), Error>, &mut Losses<'_>) -> Result<()>,
) -> Result<u64> {
    let (name, start, size) = (source.name.clone(), source.offset, layout.record_size() as u64);
    source.refuse_text()?;
    ensure!(
        start.is_multiple_of(size),
        Usage(format!("--range must start at a record: a multiple of {size}"))
    );
    let mut decoder = Decoder::new(layout, start);
    let (mut records, mut plausible) = (0_u64, 0);
    let bytes = source.for_each_chunk(true, |chunk| {
        ensure!(
            records > 0 || ptdec_pt::find_psb(&chunk[..chunk.len().min(1 << 16)]).is_none(),
            "{name} holds PT packets, not BTS records\n  leave --bts out"
        );
        let mut result = Ok(());
        decoder.feed(chunk, &mut |offset, branch: Branch| {
            (records, plausible) = (records + 1, plausible + u64::from(is_plausible(&branch)));
            if result.is_ok() {
                result = visit(Ok((offset, branch)), losses);
            }
        });
        result
    })?;
    // The marks at the start and end of tracing are no branches either.
    if records.saturating_sub(2) > 2 * plausible {
        losses.doubt(&format!(
            "{} of {records} records hold addresses at which no code can be, so the result is \
             probably wrong\n  --bts reads records of 24 bytes and --bts=32 those of 12; the dump \
             must start with a whole one",
            records - plausible
        ));
    }
    ensure!(
        bytes >= size,
        "{name} has {bytes} bytes, less than one record of {size}\n  check the command that wrote it"
    );
    if let Err(error) = decoder.finish() {
        losses.add(Problem::Error(error));
        losses.add(Problem::Skipped { offset: error.offset, bytes: bytes % size });
        visit(Err(error), losses)?;
    }
    Ok(bytes)
}

/// Whether `branch` is what a processor would write, rather than another layout or junk.
fn is_plausible(branch: &Branch) -> bool {
    // With five-level paging, programs still get 47-bit addresses unless they ask for more.
    let is_code = |address: u64| address >= 4096 && matches!(address >> 47, 0 | 0x1_ffff);
    is_code(branch.from) && is_code(branch.to)
}

/// Decodes `shard` of `source` into `view`, and gives its parts to `consume`.
pub fn decode_bts<V: View>(
    source: &mut Source,
    images: &ImageSet,
    layout: Layout,
    shard: Shard,
    diagnostics: &Diagnostics,
    mut view: V,
    mut consume: impl FnMut(V::Part) -> Result<()>,
) -> Result<Totals> {
    let name = source.name.clone();
    ensure!(
        !(images.is_empty() && V::NEEDS_BLOCKS && V::NEEDS_ORDER),
        "{name} holds only branches; the instructions between them need the code\n  {SUPPLY_CODE}; \
         `decode --show branches` and `--show edges` work without it"
    );
    let mine = match source.bytes() {
        Some(bytes) => shard.of(bytes.len()),
        None if shard == Shard::ALL => 0..usize::MAX,
        None => Err(Usage("--shard needs a binary file, not a stream".into()))?,
    };
    let start = source.offset;
    let mut storage = vec![0; CACHE_WORDS];
    let mode = if layout == Layout::Bits32 { Mode::Bits32 } else { Mode::Bits64 };
    let mut walker = Walker::new(mode, &mut storage);
    let (mut losses, mut records) = (Losses::new(source, diagnostics), 0);
    let bytes = read_records(source, layout, &mut losses, |record, losses| {
        let (offset, mut branch) = match record {
            Ok(record) => record,
            Err(error) => {
                view.error(&error);
                return Ok(());
            }
        };
        let is_mine = mine.contains(&((offset - start) as usize));
        if !images.is_empty() {
            let mut sink = WalkSink { view: is_mine.then_some(&mut view), images, losses };
            branch.kind = walker.follow(offset, &branch, &mut { images }, &mut sink);
        }
        records += u64::from(is_mine);
        if is_mine && branch.from != 0 && branch.to != 0 {
            view.branch(&branch, 1, images);
        }
        if view.is_full() { consume(view.take()) } else { Ok(()) }
    })?;
    view.finish();
    consume(view.take())?;
    losses.finish(bytes.min(mine.len() as u64), records)
}

struct WalkSink<'a, 'b, V> {
    /// `None` outside the shard.
    view: Option<&'a mut V>,
    images: &'a ImageSet,
    losses: &'a mut Losses<'b>,
}

impl<V: View> FlowSink for WalkSink<'_, '_, V> {
    fn block(&mut self, block: &Block) {
        self.view.iter_mut().for_each(|view| view.block(block, 1, self.images));
    }

    fn event(&mut self, event: &Event) {
        self.view.iter_mut().for_each(|view| view.event(event, self.images));
    }

    fn error(&mut self, error: &Error) {
        // Missing code costs a view of branches only their kinds, which it shows as unknown.
        if let Some(view) =
            self.view.as_mut().filter(|_| V::NEEDS_BLOCKS || error.cause != Cause::NoMemory)
        {
            self.losses.add(Problem::Error(*error));
            view.error(error);
        }
    }
}
