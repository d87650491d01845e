//! A recording's trace for `decode` and `dump`, which also take raw dumps.

use std::collections::VecDeque;
use std::io::{self, Read};

use anyhow::{Context, Result};
use ptdec_core::Cause;

use super::{Itrace, Kind, Ring, Settings, Traces};
use crate::diagnostics::Diagnostics;
use crate::machine::Scope;
use crate::perfdata::read::Bytes;
use crate::sample::{Flow, Recording, Sample, Sink};
use crate::trace::raw::Source;
use crate::trace::{Totals, View, Work};

fn settings(recording: &Recording) -> Result<Settings> {
    let name = &recording.header().name;
    Settings::read(recording.reader()).with_context(|| {
        format!(
            "{name} holds no Intel PT or BTS trace\n  for its samples, run: ptdec report -i {name}"
        )
    })
}

/// Decodes all rings into `view`, in time order, and gives its parts to `consume`.
pub fn decode<V: View>(
    recording: &mut Recording,
    work: Work,
    diagnostics: &Diagnostics,
    view: V,
    consume: impl FnMut(V::Part) -> Result<()>,
) -> Result<Totals> {
    let mut viewer = Viewer { view, consume, is_bts: settings(recording)?.kind == Kind::Bts };
    recording.decode_traces(
        Some(Itrace { flow: true, shard: Some(work.shard), ..Itrace::default() }),
        work.jobs,
    );
    let replayed = recording.replay(diagnostics, &mut viewer)?;
    viewer.view.finish();
    (viewer.consume)(viewer.view.take())?;
    Ok(replayed.totals.trace)
}

struct Viewer<V, F> {
    view: V,
    consume: F,
    is_bts: bool,
}

impl<V: View, F: FnMut(V::Part) -> Result<()>> Sink for Viewer<V, F> {
    fn sample(&mut self, _: &Sample<'_>) -> Result<()> {
        Ok(())
    }

    fn needs_order(&self) -> bool {
        V::NEEDS_ORDER
    }

    fn prints(&self) -> bool {
        V::NEEDS_ORDER
    }

    fn flow(&mut self, scope: &Scope<'_>, _: Option<u32>, flow: Flow<'_>) -> Result<()> {
        let view = &mut self.view;
        let (blocks, times) = match flow {
            Flow::Blocks(blocks) => (blocks, 1),
            Flow::Repeated(block, times) => (std::slice::from_ref(block), times),
            _ => (&[][..], 0),
        };
        match flow {
            Flow::Record(branch) if branch.from != 0 && branch.to != 0 => {
                view.branch(branch, 1, scope)
            }
            Flow::Event(event) => view.event(event, scope),
            // Missing code costs BTS branches only their kinds.
            Flow::Gap(gap) => {
                let matters = |cause| V::NEEDS_BLOCKS || !self.is_bts || cause != Cause::NoMemory;
                gap.cause
                    .iter()
                    .filter(|error| matters(error.cause))
                    .for_each(|error| view.error(error));
            }
            _ => {}
        }
        for block in blocks {
            view.block(block, times, scope);
            if let Some(branch) = block.branch().filter(|_| !self.is_bts) {
                view.branch(&branch, times, scope);
            }
            if view.is_full() {
                (self.consume)(view.take())?;
            }
        }
        if view.is_full() { (self.consume)(view.take()) } else { Ok(()) }
    }
}

impl Traces {
    /// The trace in `recording`; an error if there is none.
    pub fn of(recording: &Recording, diagnostics: &Diagnostics) -> Result<Self> {
        Self::survey(recording, settings(recording)?, diagnostics)
    }

    /// Each stretch of `ring` as a raw dump, whose offsets are places in the ring. A stretch of PT
    /// without a PSB is left out, with a warning.
    pub fn sources(&self, name: &str, ring: &Ring, diagnostics: &Diagnostics) -> Vec<Source> {
        let name = format!("{name}, {ring}");
        let sources = ring.stretches.iter().filter_map(|stretch| {
            let (range, pieces) =
                (stretch.range(), stretch.pieces.iter().map(|piece| &piece.bytes));
            if self.settings.kind == Kind::Pt
                && pieces.clone().all(|bytes| ptdec_pt::find_psb(bytes).is_none())
            {
                let size = range.end - range.start;
                diagnostics.gap(format!(
                    "{name}: {size} bytes at offset {:#x} have no PSB, and are skipped",
                    range.start
                ));
                return None;
            }
            Some(Source::stream(&name, range.start, Box::new(Joined(pieces.cloned().collect()))))
        });
        sources.collect()
    }
}

impl std::fmt::Display for Ring {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.cpu {
            Some(cpu) => write!(out, "cpu {cpu}"),
            None => write!(out, "thread {}", self.tid),
        }
    }
}

struct Joined(VecDeque<Bytes>);

impl Read for Joined {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.0.front().is_some_and(|bytes| bytes.is_empty()) {
            self.0.pop_front();
        }
        let Some(bytes) = self.0.front_mut() else { return Ok(0) };
        let count = (&bytes[..]).read(buffer)?;
        *bytes = bytes.part(&bytes[count..]);
        Ok(count)
    }
}
