//! Decodes one trace on several threads, to exactly what one thread gives.
//!
//! The trace is cut into segments at arbitrary bytes. A thread starts a new decoder some PSBs
//! before its segment and discards the output up to the cut. If that decoder then agrees with the
//! one that ended the segment before, its output is used. If not, which takes damage or a long
//! sleep at the cut, the segment is decoded again from the true state.

use std::ops::Range;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use anyhow::{Result, anyhow};
use ptdec_pt::{Config, FlowDecoder, Memo, find_psb};

use super::pt::{Output, Worker};
use super::view::View;
use crate::image::ImageSet;

/// Text is a hundred times larger than its trace, and waits in memory for its turn.
const TEXT_SEGMENT: usize = 128 << 10;
const COUNTED_SEGMENT: usize = 4 << 20;

/// How far a thread may be ahead of the output, in parts.
const WAITING_PARTS: usize = 48;

/// The least trace before a cut that a decoder sees, so that its clock can settle.
const RUN_UP: usize = 8 << 10;

pub struct Plan<'a> {
    pub trace: &'a [u8],
    pub config: Config,
    pub images: &'a ImageSet,
    pub jobs: usize,
}

enum Message<V: View> {
    /// The decoder at the start of a segment; `None` if there is no PSB near enough to start from.
    Start(Option<Box<FlowDecoder>>),
    Output(Output<V>),
    End(Box<FlowDecoder>),
}

impl Plan<'_> {
    /// Decodes `part` of the trace, and returns the decoder at its end. `passed` is told of each
    /// segment that is done.
    pub(super) fn decode<V: View>(
        &self,
        part: Range<usize>,
        worker: &mut Worker<'_, V>,
        new_view: &(impl Fn() -> V + Sync),
        deliver: &mut impl FnMut(Output<V>) -> Result<()>,
        mut passed: impl FnMut(Range<usize>),
    ) -> Result<FlowDecoder> {
        let size = if V::NEEDS_ORDER { TEXT_SEGMENT } else { COUNTED_SEGMENT };
        let segments = part.clone().step_by(size).map(|start| start..part.end.min(start + size));
        let threads = self.jobs.min(part.len() / size);
        let run_up = self.run_up(part.start, usize::MAX).unwrap_or(0);
        let mut decoder = self.decoder_at(run_up..part.start, worker);
        std::thread::scope(|scope| {
            let spawn = |index| {
                let (sender, receiver) = sync_channel(WAITING_PARTS);
                let mine = segments.clone().skip(index).step_by(threads);
                // A thread fails only when the receiver has gone, which knows why.
                scope.spawn(move || self.work(mine, new_view(), &sender).ok());
                receiver
            };
            let receivers: Vec<_> = (0..threads).filter(|_| threads > 1).map(spawn).collect();
            let mut turns = receivers.iter().cycle();
            for segment in segments.clone() {
                let joined = turns.next().map(|turn| join(turn, &decoder, worker, deliver));
                match joined.transpose()?.flatten() {
                    Some(later) => decoder = later,
                    None => worker.feed(&mut decoder, &self.trace[segment.clone()], deliver)?,
                }
                passed(segment);
            }
            Ok(decoder)
        })
    }

    fn work<V: View>(
        &self,
        segments: impl Iterator<Item = Range<usize>>,
        view: V,
        sender: &SyncSender<Message<V>>,
    ) -> Result<()> {
        let send = |message| sender.send(message).map_err(|_| anyhow!("the output has ended"));
        let mut storage = vec![0; Memo::HOST_WORDS];
        let mut worker = Worker::new(self.images, &mut storage, view);
        for segment in segments {
            let Some(run_up) = self.run_up(segment.start, segment.len().max(TEXT_SEGMENT) * 4)
            else {
                send(Message::Start(None))?;
                continue;
            };
            let mut decoder = self.decoder_at(run_up..segment.start, &mut worker);
            send(Message::Start(Some(Box::new(decoder.clone()))))?;
            worker.feed(&mut decoder, &self.trace[segment], &mut |output| {
                send(Message::Output(output))
            })?;
            send(Message::Output(worker.take()))?;
            send(Message::End(Box::new(decoder)))?;
        }
        Ok(())
    }

    /// Where to start decoding for a cut at `cut`, looking back at most `reach` bytes.
    fn run_up(&self, cut: usize, reach: usize) -> Option<usize> {
        let mut distance = 2 * RUN_UP;
        while distance < cut {
            if let Some(found) = find_psb(&self.trace[cut - distance..cut - RUN_UP]) {
                return Some(cut - distance + found);
            }
            distance = Some(distance * 2).filter(|&next| next <= reach)?;
        }
        Some(0)
    }

    fn decoder_at<V: View>(&self, run_up: Range<usize>, worker: &mut Worker<'_, V>) -> FlowDecoder {
        let mut config = self.config;
        config.offset += run_up.start as u64;
        let mut decoder = FlowDecoder::new(config);
        worker.skim(&mut decoder, &self.trace[run_up]);
        decoder
    }
}

/// Delivers a thread's next segment if it follows on from `decoder`, and returns the decoder at
/// its end.
fn join<V: View>(
    receiver: &Receiver<Message<V>>,
    decoder: &FlowDecoder,
    worker: &mut Worker<'_, V>,
    deliver: &mut impl FnMut(Output<V>) -> Result<()>,
) -> Result<Option<FlowDecoder>> {
    let mut agrees = false;
    loop {
        match receiver.recv()? {
            Message::Start(None) => return Ok(None),
            Message::Start(Some(start)) => {
                agrees = start.agrees_with(decoder);
                deliver(worker.take())?;
            }
            Message::Output(output) if agrees => deliver(output)?,
            Message::Output(_) => {}
            Message::End(end) => return Ok(agrees.then_some(*end)),
        }
    }
}
