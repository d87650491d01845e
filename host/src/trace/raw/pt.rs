//! Decodes a raw PT dump into a view.

use anyhow::{Result, ensure};
use ptdec_core::{Block, Error, Event, EventKind, FlowSink};
use ptdec_pt::{Config, FlowDecoder, Memo};

use super::losses::{Losses, Problem};
use super::parallel::Plan;
use super::settings::Shard;
use super::source::Source;
use super::view::{Totals, View};
use crate::diagnostics::{Diagnostics, Usage};
use crate::image::ImageSet;
use crate::progress::Progress;
use crate::trace::Work;

/// A part is taken when it has this many problems, so that damage cannot fill the memory.
const MOST_PROBLEMS: usize = 4096;

/// Decodes `shard` of `source` on up to `jobs` threads, each with a view from `new_view`, and gives
/// the parts to `consume` in order. They join to the same result for any number of threads.
pub fn decode_pt<V: View>(
    source: &mut Source,
    images: &ImageSet,
    mut config: Config,
    Work { jobs, shard }: Work,
    diagnostics: &Diagnostics,
    new_view: impl Fn() -> V + Sync,
    mut consume: impl FnMut(V::Part) -> Result<()>,
) -> Result<Totals> {
    source.refuse_text()?;
    config.offset = source.offset;
    let mut losses = Losses::new(source, diagnostics);
    let mut packets = 0;
    let mut deliver = |output: Output<V>| {
        packets += output.packets;
        output.problems.into_iter().for_each(|problem| losses.add(problem));
        consume(output.part)
    };
    let mut storage = vec![0; Memo::HOST_WORDS];
    let mut worker = Worker::new(images, &mut storage, new_view());
    let mut decoder = FlowDecoder::new(config);
    let bytes = if let Some(trace) = source.bytes() {
        let part = shard.of(trace.len());
        let mut progress = Progress::new(Some(part.len() as u64), V::NEEDS_ORDER);
        let plan = Plan { trace, config, images, jobs: if V::HAS_MEMORY { 1 } else { jobs } };
        decoder = plan.decode(part.clone(), &mut worker, &new_view, &mut deliver, |done| {
            progress.set((done.end - part.start) as u64);
            source.release(&trace[done]);
        })?;
        part.len() as u64
    } else {
        ensure!(shard == Shard::ALL, Usage("--shard needs a binary file, not a stream".into()));
        source.for_each_chunk(V::NEEDS_ORDER, |chunk| {
            worker.feed(&mut decoder, chunk, &mut deliver)?;
            if V::NEEDS_ORDER { deliver(worker.take()) } else { Ok(()) }
        })?
    };
    if shard.index == shard.count {
        worker.finish(&mut decoder, &mut deliver)?;
    }
    worker.sink.view.finish();
    deliver(worker.take())?;
    losses.finish(bytes, packets)
}

/// What a stretch of trace gave.
pub(super) struct Output<V: View> {
    part: V::Part,
    problems: Vec<Problem>,
    packets: u64,
}

/// One thread's memo and view.
pub(super) struct Worker<'a, V> {
    memo: Memo<'a>,
    sink: ViewSink<'a, V>,
    packets: u64,
}

impl<'a, V: View> Worker<'a, V> {
    pub fn new(images: &'a ImageSet, storage: &'a mut [u64], view: V) -> Self {
        let sink = ViewSink { view, images, problems: Vec::new() };
        Self { memo: Memo::new(storage), sink, packets: 0 }
    }

    /// Decodes `chunk`, giving `deliver` the output each time that the view is full.
    pub fn feed(
        &mut self,
        decoder: &mut FlowDecoder,
        mut chunk: &[u8],
        deliver: &mut impl FnMut(Output<V>) -> Result<()>,
    ) -> Result<()> {
        loop {
            let (before, mut images) = (decoder.packets(), self.sink.images);
            chunk = &chunk[decoder.feed(chunk, &mut images, &mut self.memo, &mut self.sink)..];
            self.packets += decoder.packets() - before;
            if !self.sink.wants_pause() {
                return Ok(());
            }
            deliver(self.take())?;
        }
    }

    /// Decodes `chunk` only for the state that it leaves.
    pub fn skim(&mut self, decoder: &mut FlowDecoder, chunk: &[u8]) {
        struct Discard;
        impl FlowSink for Discard {
            fn block(&mut self, _: &Block) {}
            fn error(&mut self, _: &Error) {}
        }
        decoder.feed(chunk, &mut { self.sink.images }, &mut self.memo, &mut Discard);
    }

    fn finish(
        &mut self,
        decoder: &mut FlowDecoder,
        deliver: &mut impl FnMut(Output<V>) -> Result<()>,
    ) -> Result<()> {
        let (before, mut images) = (decoder.packets(), self.sink.images);
        while !decoder.finish(&mut images, &mut self.memo, &mut self.sink) {
            deliver(self.take())?;
        }
        self.packets += decoder.packets() - before;
        Ok(())
    }

    /// The output since the last call.
    pub fn take(&mut self) -> Output<V> {
        self.memo.flush(&mut self.sink);
        Output {
            part: self.sink.view.take(),
            problems: std::mem::take(&mut self.sink.problems),
            packets: std::mem::take(&mut self.packets),
        }
    }
}

struct ViewSink<'a, V> {
    view: V,
    images: &'a ImageSet,
    problems: Vec<Problem>,
}

impl<V: View> FlowSink for ViewSink<'_, V> {
    #[inline]
    fn block(&mut self, block: &Block) {
        self.repeated(block, 1);
    }

    #[inline]
    fn repeated(&mut self, block: &Block, times: u64) {
        self.view.block(block, times, self.images);
        if let Some(branch) = block.branch() {
            self.view.branch(&branch, times, self.images);
        }
    }

    #[inline(always)]
    fn event(&mut self, event: &Event) {
        match event.kind {
            EventKind::Overflow => self.problems.push(Problem::Overflow { offset: event.offset }),
            EventKind::EndOfTrace => self.problems.push(Problem::EndsTracing),
            _ => {}
        }
        self.view.event(event, self.images);
    }

    fn error(&mut self, error: &Error) {
        self.problems.push(Problem::Error(*error));
        self.view.error(error);
    }

    fn skipped(&mut self, offset: u64, bytes: u64) {
        self.problems.push(Problem::Skipped { offset, bytes });
    }

    #[inline]
    fn wants_pause(&self) -> bool {
        self.view.is_full() || self.problems.len() >= MOST_PROBLEMS
    }

    #[inline]
    fn needs_order(&self) -> bool {
        V::NEEDS_ORDER
    }
}
