//! Decodes the parts of all rings on several threads, and hands each ring's back in order.
//!
//! A part whose predecessor is still being decoded starts from a guess: a fresh decoder that has
//! run up to it from an earlier PSB. If the guess turns out to differ from the true state, the
//! part is decoded again. So the result never depends on the number of threads.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Mutex, PoisonError};

use ptdec_pt::{Memo, find_psb};

use super::cursor::{Cursor, Place};
use super::ring::BTS_RECORD;
use super::{Collector, Kind, Traces};

/// Less trace than this is not worth starting threads for.
const LEAST_FOR_THREADS: u64 = 64 << 10;
/// A guess starts at the first PSB within so many bytes before its part. The clock needs a few.
const RUN_UP: u64 = 48 << 10;
const RELEASE_STEP: u64 = 4 << 20;

/// How much a collector makes of a byte of trace, which decides how the trace is cut up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Something for each branch. Parts are small, and each ring is one part ahead of its reader.
    Dense,
    /// Something for some branches.
    Sparse,
    /// Only totals.
    Totals,
}

struct Task<'a, C> {
    place: Place<'a>,
    range: Range<u64>,
    /// The cursor at the start of the range, or else a collector to guess with.
    start: Result<Cursor<'a, C>, C>,
}

struct Done<'a, C: Collector<'a>> {
    output: C::Output,
    guess: Option<Cursor<'a, C>>,
    end: Cursor<'a, C>,
}

type Job<'a, C> = (Task<'a, C>, Sender<Done<'a, C>>);

impl<'a, C: Collector<'a>> Task<'a, C> {
    fn run(self, memo: &mut Memo<'_>) -> Done<'a, C> {
        let Self { place, range, start } = self;
        let is_guess = start.is_err();
        let mut end = start.unwrap_or_else(|collector| {
            let earliest = range.start.saturating_sub(RUN_UP).max(place.stretch.range().start);
            let psb = place
                .stretch
                .slices(earliest..range.start)
                .find_map(|(at, bytes)| Some(at + find_psb(bytes)? as u64));
            let from = psb.filter(|_| place.traces.settings.kind == Kind::Pt).unwrap_or(earliest);
            let mut cursor = Cursor::new(place, from, collector);
            cursor.decode(from..range.start, memo);
            cursor
        });
        let guess = is_guess.then(|| end.clone());
        Done { output: end.decode(range, memo), guess, end }
    }
}

/// One ring's progress.
struct Lane<'a, C: Collector<'a>> {
    /// The stretch and offset of the first part that has not been started.
    next: (usize, u64),
    started: VecDeque<(Place<'a>, Range<u64>, Receiver<Done<'a, C>>)>,
    /// The cursor after the last part that was handed back.
    cursor: Option<Cursor<'a, C>>,
}

/// The decoded parts of each ring.
pub struct Lanes<'a, 'w, C: Collector<'a>> {
    traces: &'a Traces,
    prototypes: Vec<C>,
    quick: u8,
    lanes: Vec<Lane<'a, C>>,
    part_size: u64,
    /// How many parts of one ring may be under way.
    ahead: usize,
    workers: Option<Sender<Job<'a, C>>>,
    memo: Memo<'w>,
    /// Bytes of trace that have been handed back.
    pub position: u64,
}

impl Traces {
    /// Calls `read` with the lanes of all rings, which `jobs` threads fill. `prototypes` has a
    /// collector for each ring. `quick` is as in [`Itrace`](super::Itrace).
    pub fn decode<'a, C: Collector<'a>, T>(
        &'a self,
        prototypes: Vec<C>,
        (pace, quick, jobs): (Pace, u8, usize),
        read: impl FnOnce(&mut Lanes<'a, '_, C>) -> T,
    ) -> T {
        let size = self.size();
        let worker_count = if jobs == 1 || size < LEAST_FOR_THREADS {
            0
        } else {
            jobs.min((size / LEAST_FOR_THREADS) as usize)
        };
        let part_size = match pace {
            Pace::Dense if self.settings.kind == Kind::Bts => 1 << 20,
            Pace::Dense => 8 << 10,
            Pace::Sparse => 512 << 10,
            Pace::Totals => (size / (4 * jobs as u64)).clamp(256 << 10, 4 << 20),
        };
        let is_serial = pace == Pace::Dense || quick > 0 || worker_count == 0;
        let (sender, receiver) = channel();
        let receiver = Mutex::new(receiver);
        let mut storage = vec![0; Memo::HOST_WORDS];
        std::thread::scope(|scope| {
            let worker_count =
                if is_serial { worker_count.min(self.rings.len()) } else { worker_count };
            let spawn = |_: &usize| {
                std::thread::Builder::new().spawn_scoped(scope, || work(&receiver)).is_ok()
            };
            let has_workers = (0..worker_count).take_while(spawn).count() > 0;
            let lane = |_| Lane { next: (0, 0), started: VecDeque::new(), cursor: None };
            read(&mut Lanes {
                traces: self,
                prototypes,
                quick,
                lanes: self.rings.iter().map(lane).collect(),
                part_size: part_size - part_size % BTS_RECORD as u64,
                ahead: if is_serial { 1 } else { 2 * jobs },
                workers: has_workers.then_some(sender),
                memo: Memo::new(&mut storage),
                position: 0,
            })
        })
    }
}

fn work<'a, C: Collector<'a>>(jobs: &Mutex<Receiver<Job<'a, C>>>) {
    let mut storage = vec![0; Memo::HOST_WORDS];
    let mut memo = Memo::new(&mut storage);
    let next = || jobs.lock().unwrap_or_else(PoisonError::into_inner).recv();
    while let Ok((task, reply)) = next() {
        // The reader may have stopped early.
        let _ = reply.send(task.run(&mut memo));
    }
}

impl<'a, C: Collector<'a>> Lanes<'a, '_, C> {
    /// Starts the first part of every ring, for a reader that will take turns between them.
    pub fn start_all(&mut self) {
        self.ahead = self.ahead.div_ceil(self.lanes.len().max(1));
        (0..self.lanes.len()).for_each(|ring| self.start_more(ring));
    }

    /// The next part of ring `ring`, and whether it is the first of its stretch.
    pub fn next(&mut self, ring: usize) -> Option<(C::Output, bool)> {
        self.start_more(ring);
        let (place, range, done) = match self.lanes[ring].started.pop_front() {
            Some((place, range, receiver)) => {
                (place, range, receiver.recv().expect("a decoding thread has panicked"))
            }
            None => {
                let task = self.next_task(ring)?;
                (task.place, task.range.clone(), task.run(&mut self.memo))
            }
        };
        let done = match (&done.guess, self.lanes[ring].cursor.take()) {
            (Some(guess), Some(truth)) if !truth.agrees_with(guess) => {
                Task { place, range: range.clone(), start: Ok(truth) }.run(&mut self.memo)
            }
            _ => done,
        };
        self.lanes[ring].cursor = Some(done.end);
        self.start_more(ring);
        self.position += range.end - range.start;
        if range.start / RELEASE_STEP != range.end / RELEASE_STEP {
            place.stretch.release(range.start.saturating_sub(RELEASE_STEP)..range.end);
        }
        Some((done.output, range.start == place.stretch.range().start))
    }

    fn start_more(&mut self, ring: usize) {
        while let Some(workers) = self.workers.clone()
            && self.lanes[ring].started.len() < self.ahead
            && let Some(task) = self.next_task(ring)
        {
            let (reply, receiver) = channel();
            self.lanes[ring].started.push_back((task.place, task.range.clone(), receiver));
            let _ = workers.send((task, reply));
        }
    }

    fn next_task(&mut self, index: usize) -> Option<Task<'a, C>> {
        let (lane, ring) = (&mut self.lanes[index], &self.traces.rings[index]);
        let (number, offset) = lane.next;
        let place = Place {
            traces: self.traces,
            ring,
            stretch: ring.stretches.get(number)?,
            quick: self.quick,
        };
        let whole = place.stretch.range();
        let range = offset..whole.end.min(offset + self.part_size);
        lane.next = (number + usize::from(range.end == whole.end), range.end);
        let collector = self.prototypes[index].clone();
        let start = match offset == whole.start {
            true => Ok(Cursor::new(place, offset, collector)),
            false => lane.cursor.take_if(|_| lane.started.is_empty()).ok_or(collector),
        };
        Some(Task { place, range, start })
    }
}
