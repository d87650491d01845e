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
use super::items::{Part, Wishes};
use super::ring::BTS_RECORD;
use super::{Ring, Traces};
use crate::trace::raw::Shard;

/// Less trace than this is not worth starting threads for.
const LEAST_FOR_THREADS: u64 = 64 << 10;
/// A guess starts about this far before its part, so that its clock can settle.
const RUN_UP: u64 = 24 << 10;
const MOST_RUN_UP: u64 = 1 << 20;
const RELEASE_STEP: u64 = 4 << 20;

/// How many items a byte of trace gives, which decides how the trace is cut up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Something for each branch. Parts are small, and each ring is one part ahead of its reader.
    Dense,
    /// Something for some branches.
    Sparse,
    /// Only totals.
    Totals,
}

struct Task<'a> {
    place: Place<'a>,
    range: Range<u64>,
    start: Start<'a>,
}

#[allow(clippy::large_enum_variant, reason = "there is one for each part")]
enum Start<'a> {
    From(Cursor<'a>),
    Guess,
    /// A guess that nothing will check, so it goes back as far as it must to find a PSB.
    OfShard,
}

struct Done<'a> {
    output: Part<'a>,
    guess: Option<Cursor<'a>>,
    end: Cursor<'a>,
}

type Job<'a> = (Task<'a>, Sender<Done<'a>>);

impl<'a> Task<'a> {
    fn run(self, memo: &mut Memo<'_>) -> Done<'a> {
        let (guess, mut end) = match self.start {
            Start::From(cursor) => (None, cursor),
            Start::Guess => {
                let cursor = self.run_up(MOST_RUN_UP, memo);
                (Some(cursor.clone()), cursor)
            }
            Start::OfShard => (None, self.run_up(u64::MAX, memo).announced()),
        };
        Done { output: end.decode(self.range, memo), guess, end }
    }

    /// A cursor that has come to the range's start from a PSB at most `reach` bytes before it.
    fn run_up(&self, reach: u64, memo: &mut Memo<'_>) -> Cursor<'a> {
        let (stretch, cut) = (self.place.stretch, self.range.start);
        let back = |distance: u64| cut.saturating_sub(distance).max(stretch.range().start);
        let psb = |distance| {
            let mut slices = stretch.slices(back(distance)..back(RUN_UP / 2));
            slices.find_map(|(at, bytes)| Some(at + find_psb(bytes)? as u64))
        };
        let distances = std::iter::successors(Some(RUN_UP), |distance| distance.checked_mul(2));
        let mut distances = distances.take_while(|&distance| distance <= reach && distance <= cut);
        let from = if self.place.wishes.is_bts {
            cut
        } else {
            distances.find_map(psb).unwrap_or(back(reach))
        };
        let mut cursor = Cursor::new(self.place, from);
        cursor.decode(from..cut, memo);
        cursor
    }
}

/// One ring's progress.
struct Lane<'a> {
    /// What has not been started.
    left: Range<u64>,
    started: VecDeque<(Place<'a>, Range<u64>, Receiver<Done<'a>>)>,
    /// The cursor after the last part that was handed back.
    cursor: Option<Cursor<'a>>,
}

/// The decoded parts of each ring.
pub struct Lanes<'a, 'w> {
    traces: &'a Traces,
    wishes: Wishes,
    lanes: Vec<Lane<'a>>,
    part_size: u64,
    /// How many parts of one ring may be under way.
    ahead: usize,
    workers: Option<Sender<Job<'a>>>,
    memo: Memo<'w>,
    /// Bytes of trace that have been handed back, of `size` in all.
    pub position: u64,
    pub size: u64,
}

impl Traces {
    /// Calls `read` with the lanes of all rings, which `jobs` threads fill.
    pub(super) fn decode<'a, T>(
        &'a self,
        (wishes, pace): (Wishes, Pace),
        (shard, jobs): (Shard, usize),
        read: impl FnOnce(&mut Lanes<'a, '_>) -> T,
    ) -> T {
        let lanes: Vec<_> = self.rings.iter().map(|ring| Lane::new(ring, shard)).collect();
        let size: u64 = lanes.iter().map(|lane| lane.left.end - lane.left.start).sum();
        let part_size = match pace {
            Pace::Dense if wishes.is_bts => 1 << 20,
            Pace::Dense => 8 << 10,
            Pace::Sparse => 512 << 10,
            Pace::Totals => (size / 4 / jobs as u64).clamp(256 << 10, 4 << 20),
        };
        let is_serial = pace == Pace::Dense || wishes.quick > 0;
        let useful =
            (size / LEAST_FOR_THREADS).min(if is_serial { lanes.len() as u64 } else { u64::MAX });
        let worker_count = if jobs == 1 { 0 } else { jobs.min(useful as usize) };
        let (sender, receiver) = channel();
        let receiver = Mutex::new(receiver);
        let mut storage = vec![0; Memo::HOST_WORDS];
        std::thread::scope(|scope| {
            let spawn = |_: &usize| {
                std::thread::Builder::new().spawn_scoped(scope, || work(&receiver)).is_ok()
            };
            let has_workers = (0..worker_count).take_while(spawn).count() > 0;
            read(&mut Lanes {
                traces: self,
                wishes,
                lanes,
                part_size: whole_records(part_size),
                ahead: if is_serial { 1 } else { 2 * worker_count },
                workers: has_workers.then_some(sender),
                memo: Memo::new(&mut storage),
                position: 0,
                size,
            })
        })
    }
}

/// BTS must be cut between records; PT can be cut anywhere.
fn whole_records(size: u64) -> u64 {
    size - size % BTS_RECORD as u64
}

impl Lane<'_> {
    fn new(ring: &Ring, shard: Shard) -> Self {
        let Range { start, end } = shard.of(ring.size() as usize);
        let cut =
            |at: usize| if at as u64 == ring.size() { at as u64 } else { whole_records(at as u64) };
        Self { left: cut(start)..cut(end), started: VecDeque::new(), cursor: None }
    }
}

fn work<'a>(jobs: &Mutex<Receiver<Job<'a>>>) {
    let mut storage = vec![0; Memo::HOST_WORDS];
    let mut memo = Memo::new(&mut storage);
    let next = || jobs.lock().unwrap_or_else(PoisonError::into_inner).recv();
    while let Ok((task, reply)) = next() {
        // The reader may have stopped early.
        let _ = reply.send(task.run(&mut memo));
    }
}

impl<'a> Lanes<'a, '_> {
    /// Starts the first part of every ring, for a reader that will take turns between them.
    pub fn start_all(&mut self) {
        self.ahead = self.ahead.div_ceil(self.lanes.len().max(1));
        (0..self.lanes.len()).for_each(|ring| self.start_more(ring));
    }

    /// The next part of ring `ring`, and whether it is the first of its stretch.
    pub fn next(&mut self, ring: usize) -> Option<(Part<'a>, bool)> {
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
                Task { place, range: range.clone(), start: Start::From(truth) }.run(&mut self.memo)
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

    fn next_task(&mut self, index: usize) -> Option<Task<'a>> {
        let (lane, ring) = (&mut self.lanes[index], &self.traces.rings[index]);
        let offset = lane.left.clone().next()?;
        let stretch = &ring.stretches
            [ring.stretches.partition_point(|stretch| stretch.range().end <= offset)];
        let place = Place { traces: self.traces, ring, stretch, wishes: self.wishes };
        lane.left.start = lane.left.end.min(stretch.range().end).min(offset + self.part_size);
        let start = match lane.started.is_empty() {
            _ if offset == stretch.range().start => Start::From(Cursor::new(place, offset)),
            true => lane.cursor.take().map_or(Start::OfShard, Start::From),
            false => Start::Guess,
        };
        Some(Task { place, range: offset..lane.left.start, start })
    }
}
