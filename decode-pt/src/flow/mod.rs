//! Packets and code to the instructions that ran.
//!
//! ```text
//! scanner -> queue (cues, look-ahead) -> tracker (on, off, events) -> walker (spans) -> sink
//! ```
//!
//! [`replay`] stands in front of all that. While nothing unusual is going on, it reads the packets
//! itself and repeats the steps that the memo holds for them.

mod cue;
mod events;
mod held;
mod iter;
mod lookahead;
mod queue;
mod replay;
pub(crate) mod restart;
pub(crate) mod returns;
pub(crate) mod rules;
mod tracker;
mod walker;

use ptdec_core::{FlowSink, Memory};

use crate::packet::scanner::{Carry, Input, Scanned, Scanner};
use crate::{Clock, Config, Erratum, Memo};
use cue::{Cue, CueKind};
pub use iter::{FlowItem, FlowItems};
use queue::Queue;
use tracker::{Paused, Tracker};
use walker::Context;

/// Turns a stream of trace, and the code that was traced, into blocks and events.
///
/// Its state has a fixed size, and a clone goes on from the same place.
#[derive(Clone, Debug)]
pub struct FlowDecoder {
    carry: Carry,
    scanner: Scanner,
    clock: Clock,
    queue: Queue,
    tracker: Tracker,
    packets: u64,
}

impl FlowDecoder {
    /// A decoder at the start of a trace.
    pub fn new(config: Config) -> Self {
        Self {
            carry: Carry::new(config.offset),
            scanner: Scanner::new(&config),
            clock: Clock::new(&config),
            queue: Queue::new(),
            tracker: Tracker::new(config),
            packets: 0,
        }
    }

    /// Decodes the next bytes of the trace, and returns how many it took: all of them, unless the
    /// sink asked for a pause. Then feed the rest again.
    ///
    /// After a request to pause, the sink may still be given what the current packet proves.
    pub fn feed(
        &mut self,
        chunk: &[u8],
        memory: &mut impl Memory,
        memo: &mut Memo<'_>,
        sink: &mut impl FlowSink,
    ) -> usize {
        let mut input = self.open(chunk, false, memory);
        let result = loop {
            match self.advance(&mut input, &mut Context { memory, memo, sink }, true) {
                Ok(Progress::Replayable) if memo.holds_steps() => {
                    replay::run(self, &mut input, memory, memo, sink);
                }
                result => break result,
            }
        };
        self.carry.close(&input, result.is_err())
    }

    /// Ends the trace, delivering all that the decoder and the memo held back. Returns false if
    /// the sink asked for a pause first; then call it again.
    pub fn finish(
        &mut self,
        memory: &mut impl Memory,
        memo: &mut Memo<'_>,
        sink: &mut impl FlowSink,
    ) -> bool {
        let is_done = self.finish_plainly(&mut Context { memory, memo, sink });
        memo.flush(sink);
        is_done
    }

    /// The flow of a whole trace, an item at a time. A sink is many times faster.
    pub fn iter<'a, 'storage, M: Memory>(
        config: Config,
        trace: &'a [u8],
        memory: M,
        memo: &'a mut Memo<'storage>,
    ) -> FlowItems<'a, 'storage, M> {
        FlowItems::new(Self::new(config), trace, memory, memo)
    }

    /// The number of packets read so far. Each PAD counts.
    pub fn packets(&self) -> u64 {
        self.packets
    }

    /// Whether both decoders will deliver the same from here on, given the same bytes.
    ///
    /// This makes decoding in parallel exact. Start a second decoder a few PSBs before a cut, and
    /// discard what it delivers up to the cut. If it then agrees with the first, which it nearly
    /// always does, the two outputs join. Only [`Config::offset`] may differ between them.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let mut tracker = other.tracker.clone();
        tracker.config.offset = self.tracker.config.offset;
        (self.carry, self.scanner) == (other.carry, other.scanner)
            && (&self.clock, &self.queue, &self.tracker) == (&other.clock, &other.queue, &tracker)
    }

    fn open<'a>(&mut self, chunk: &'a [u8], is_last: bool, memory: &dyn Memory) -> Input<'a> {
        let view = &mut self.tracker.walker.view;
        view.version = memory.version(view.space);
        self.carry.open(chunk, is_last)
    }

    /// As [`feed`](Self::feed), but pausing after any block.
    fn feed_plainly(&mut self, chunk: &[u8], context: &mut Context<'_, '_>) -> usize {
        let mut input = self.open(chunk, false, context.memory);
        let result = self.advance(&mut input, context, false);
        self.carry.close(&input, result.is_err())
    }

    fn finish_plainly(&mut self, context: &mut Context<'_, '_>) -> bool {
        let mut input = self.open(&[], true, context.memory);
        let result = self.advance(&mut input, context, false).and_then(|_| {
            self.queue.close();
            self.apply_cues(context, true)
        });
        self.carry.close(&input, result.is_err());
        if result.is_ok() {
            self.tracker.finish(input.start, context);
        }
        result.is_ok()
    }

    /// Decodes packet by packet. With `yields`, it stops after one that leaves a state in which
    /// replay can take over.
    #[inline(never)]
    fn advance(
        &mut self,
        input: &mut Input<'_>,
        context: &mut Context<'_, '_>,
        yields: bool,
    ) -> Result<Progress, Paused> {
        self.apply_cues(context, false)?;
        while let Some(scanned) = self.scanner.next(input) {
            self.enqueue(scanned);
            self.apply_cues(context, false)?;
            if yields && replay::can_run(self, input, context.memo) {
                return Ok(Progress::Replayable);
            }
        }
        Ok(Progress::NeedsInput)
    }

    fn enqueue(&mut self, scanned: Scanned) {
        let (offset, kind, suspect) = match scanned {
            Scanned::Packet { offset, packet, .. } => {
                self.packets = self.packets.wrapping_add(1);
                self.clock.update(&packet);
                (offset, CueKind::Packet(packet), self.scanner.parser.suspect)
            }
            Scanned::Error(error) => {
                let suspect = error.erratum.and_then(Erratum::from_name);
                (error.offset, CueKind::Fault(error.cause), suspect)
            }
            // The tracker counts these, with the packets that it cannot use.
            Scanned::Skipped { .. } => return,
        };
        self.queue.push(Cue { kind, offset, tsc: self.clock.tsc().into(), suspect });
    }

    fn apply_cues(&mut self, context: &mut Context<'_, '_>, is_last: bool) -> Result<(), Paused> {
        context.memo.make_room(context.sink);
        loop {
            self.tracker.use_bits(context)?;
            if context.sink.wants_pause() {
                return Err(Paused);
            }
            let Some(cue) = self.queue.first(&self.tracker.config, is_last) else { break };
            self.tracker.apply(cue, context)?;
            self.queue.pop();
        }
        if self.queue.is_empty() && self.queue.open_status.is_none() {
            self.tracker.set_time(self.clock.tsc(), context.sink);
        }
        Ok(())
    }
}

enum Progress {
    NeedsInput,
    Replayable,
}
