//! Decodes a raw BTS dump.

use anyhow::{Result, ensure};
use ptdec_bts::{Decoder, Layout, Walker};
use ptdec_core::x86::Mode;
use ptdec_core::{Block, Branch, Cause, Error, Event, FlowSink};

use super::losses::{Losses, Problem, SUPPLY_CODE};
use super::settings::Shard;
use super::source::Source;
use super::view::{Totals, View};
use crate::diagnostics::{Diagnostics, Usage};
use crate::image::ImageSet;

const CACHE_WORDS: usize = 1 << 16;

/// Gives `visit` each record of `source` with its offset, and then the error of a cut-off one.
pub fn read_records(
    source: &mut Source,
    layout: Layout,
    losses: &mut Losses<'_>,
    mut visit: impl FnMut(Result<(u64, Branch), Error>, &mut Losses<'_>) -> Result<()>,
) -> Result<u64> {
    let (name, start, size) = (source.name.clone(), source.offset, layout.record_size() as u64);
    ensure!(
        !source.is_text,
        "{name} is text, not BTS records, and not hex bytes either\n  give the binary dump"
    );
    ensure!(
        start.is_multiple_of(size),
        Usage(format!("--range must start at a record: a multiple of {size}"))
    );
    let mut decoder = Decoder::new(layout, start);
    let mut check = Plausibility::default();
    let bytes = source.for_each_chunk(true, |chunk| {
        let mut result = Ok(());
        decoder.feed(chunk, &mut |offset, branch: Branch| {
            if result.is_ok() {
                result = check
                    .add(offset, &branch, &name)
                    .and_then(|()| visit(Ok((offset, branch)), losses));
            }
        });
        result
    })?;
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

/// Notices data that cannot be BTS records of the layout given.
#[derive(Default)]
struct Plausibility {
    seen: u64,
    impossible: u64,
}

impl Plausibility {
    /// The first so many records decide.
    const JUDGED: u64 = 64;

    fn add(&mut self, offset: u64, branch: &Branch, name: &str) -> Result<()> {
        // With five-level paging, addresses are sign-extended from 57 bits.
        let is_canonical = |address: u64| matches!(address >> 56, 0 | 0xff);
        self.seen += 1;
        self.impossible += u64::from(!is_canonical(branch.from) || !is_canonical(branch.to));
        ensure!(
            self.seen != Self::JUDGED || self.impossible < Self::JUDGED / 2,
            "{name}: at offset {offset:#x}: most records so far hold impossible addresses\n  \
             for 12-byte records give --bts=32; for a PT dump leave --bts out"
        );
        Ok(())
    }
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
         --show branches and --show edges work without it"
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
