//! Raw dumps. PT is indexed where it lies; BTS goes on a tape.

use std::ops::Range;

use anyhow::Result;
use ptdec_bts::Layout;
use ptdec_core::{Block, Error, Event, EventKind, FlowSink};
use ptdec_pt::{Checkpoint, Config, Cursor, History, Index, Memo};
use rustc_hash::FxHashSet;

use super::program::{Module, Program};
use super::tape::Tape;
use super::{Replay, Step, Track};
use crate::diagnostics::Diagnostics;
use crate::image::ImageSet;
use crate::machine::Code;
use crate::trace::raw::{self, Losses, Problem, Source};
use crate::trace::{Shard, View};

const PAGE: u64 = 4096;

impl History for &ImageSet {}

impl<H: History> Track for (Cursor<'_, '_, H>, u64) {
    fn instructions(&self) -> u64 {
        self.1
    }

    fn step(&mut self, number: u64) -> Option<Step> {
        let place = self.0.seek(number)?;
        Some(Step { ip: place.ip, bits: place.mode.bits(), follows_gap: place.follows_gap })
    }

    fn find(&mut self, numbers: Range<u64>, addresses: &[u64], is_backward: bool) -> Option<u64> {
        let wanted = |ip| addresses.contains(&ip);
        if is_backward { self.0.rfind(numbers, wanted) } else { self.0.find(numbers, wanted) }
    }
}

struct Images<'a> {
    images: &'a ImageSet,
    /// The pages in which instructions ran. A core file or a raw image holds data too.
    pages: FxHashSet<u64>,
    last_page: Option<u64>,
}

impl<'a> Images<'a> {
    fn new(images: &'a ImageSet) -> Self {
        Self { images, pages: FxHashSet::default(), last_page: None }
    }

    #[inline]
    fn ran(&mut self, block: &Block) {
        for page in [block.first() / PAGE, block.end().wrapping_sub(1) / PAGE] {
            if self.last_page.replace(page) != Some(page) {
                self.pages.insert(page);
            }
        }
    }
}

impl Program for Images<'_> {
    fn code(&self, _: u64, address: u64) -> &[u8] {
        let segment = self.images.binary(address).and_then(|(it, at)| it.elf().segment_at(at));
        let is_code =
            self.pages.contains(&(address / PAGE)) || segment.is_some_and(|it| it.is_executable);
        let bytes = if is_code { self.images.code(address) } else { &[] };
        &bytes[..bytes.len().min((PAGE - address % PAGE) as usize)]
    }

    fn modules(&self, _: u64) -> Vec<Module> {
        self.images
            .binaries()
            .filter_map(|(binary, bias)| Module::new(binary.elf(), bias))
            .collect()
    }
}

struct Survey<'a> {
    images: Images<'a>,
    losses: Losses<'a>,
    has_synced: bool,
}

impl FlowSink for Survey<'_> {
    #[inline]
    fn block(&mut self, block: &Block) {
        self.images.ran(block);
    }

    fn event(&mut self, event: &Event) {
        self.has_synced = true;
        match event.kind {
            EventKind::Overflow => self.losses.add(Problem::Overflow { offset: event.offset }),
            EventKind::EndOfTrace => self.losses.add(Problem::EndsTracing),
            _ => {}
        }
    }

    fn error(&mut self, error: &Error) {
        self.losses.add(Problem::Error(*error));
    }

    fn skipped(&mut self, offset: u64, bytes: u64) {
        self.losses.add(Problem::Skipped { offset, bytes });
    }
}

/// Gives `body` the replay of a raw PT dump.
pub fn with_pt(
    source: &mut Source,
    images: &ImageSet,
    mut config: Config,
    diagnostics: &Diagnostics,
    body: impl FnOnce(Replay<'_>) -> Result<()>,
) -> Result<()> {
    if images.is_empty() {
        return raw::explain_missing_code(source, config, diagnostics).map(drop);
    }
    let mut copy = Vec::new();
    if source.bytes().is_none() {
        source.for_each_chunk(false, |chunk| {
            copy.extend(chunk);
            Ok(())
        })?;
    }
    let trace = source.bytes().unwrap_or(&copy);
    config.offset = source.offset;

    let mut words = vec![0; Memo::HOST_WORDS];
    let mut memo = Memo::new(&mut words);
    // A dump of nothing but PSBs must not cost many times its size.
    let count = Index::checkpoints_for(trace).min(trace.len() / size_of::<Checkpoint>());
    let mut storage = vec![Checkpoint::default(); count];
    let losses = Losses::new(source, diagnostics);
    let mut survey = Survey { images: Images::new(images), losses, has_synced: false };
    let index = Index::build(config, trace, &mut { images }, &mut memo, &mut survey, &mut storage);
    survey.losses.finish(trace.len() as u64, survey.has_synced.into())?;

    let mut track = (Cursor::new(index, images, memo), index.instructions());
    body(Replay::new(&source.name, &mut track, &survey.images, diagnostics)?)
}

struct Taping<'a, 'images> {
    tape: &'a mut Tape,
    images: &'a mut Images<'images>,
}

impl View for Taping<'_, '_> {
    type Part = ();

    const NEEDS_ORDER: bool = true;

    fn block(&mut self, block: &Block, _: u64, _: &impl Code) {
        self.images.ran(block);
        self.tape.push(block);
    }

    fn error(&mut self, _: &Error) {
        self.tape.mark_gap();
    }

    fn take(&mut self) {}
}

/// Gives `body` the replay of a raw BTS dump.
pub fn with_bts(
    source: &mut Source,
    set: &ImageSet,
    layout: Layout,
    diagnostics: &Diagnostics,
    body: impl FnOnce(Replay<'_>) -> Result<()>,
) -> Result<()> {
    let (mut tape, mut images) = (Tape::default(), Images::new(set));
    let view = Taping { tape: &mut tape, images: &mut images };
    raw::decode_bts(source, set, layout, Shard::ALL, diagnostics, view, Ok)?;
    body(Replay::new(&source.name, &mut tape, &images, diagnostics)?)
}
