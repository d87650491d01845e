//! Puts records in time order.
//!
//! A recorder copies one ring after another, so a file is a series of runs that are each in
//! order. The queue holds a cursor for each run and merges them: its size follows the number of
//! runs, not of records, which is what lets a file without FINISHED_ROUND be ordered exactly.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result};
use ptdec_core::perf::{AttrFlags, Record};

use super::split::RELEASE_STEP;
use super::{Bytes, Header, Stored};
use crate::diagnostics::Diagnostics;
use crate::sys::MappedFile;

/// With more runs than this waiting, the older half is delivered.
const MOST_RUNS: usize = 1 << 20;
/// What a round holds beyond this, of piped or decompressed records, waits in temporary files.
const MOST_HEAP: usize = 16 << 20;
const SPILL_SIZE: usize = 32 << 20;

/// Records that lie side by side, in time order.
struct Run {
    /// Of the next record.
    time: u64,
    /// Breaks ties: runs are numbered in file order.
    number: u64,
    /// Of the next record.
    offset: u64,
    at: usize,
    bytes: Bytes,
}

impl Ord for Run {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        (other.time, other.number).cmp(&(self.time, self.number))
    }
}

impl PartialOrd for Run {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl Eq for Run {}

pub struct Queue<'a> {
    header: &'a Header,
    diagnostics: &'a Diagnostics,
    is_timed: bool,
    waiting: BinaryHeap<Run>,
    /// The run that is still growing; its `bytes` are its whole chunk.
    open: Option<Run>,
    /// The address at which a record would continue that run, and the run's last time.
    open_end: (usize, u64),
    runs: u64,
    /// The greatest time so far, and what that was at the last FINISHED_ROUND.
    latest: u64,
    latest_at_round: u64,
    heap_bytes: usize,
    spill: Option<(File, Bytes, usize)>,
}

impl<'a> Queue<'a> {
    pub fn new(header: &'a Header, diagnostics: &'a Diagnostics) -> Self {
        Self {
            header,
            diagnostics,
            is_timed: is_timed(header),
            waiting: BinaryHeap::new(),
            open: None,
            open_end: (0, 0),
            runs: 0,
            latest: 0,
            latest_at_round: 0,
            heap_bytes: 0,
            spill: None,
        }
    }

    /// The time by which `record` is ordered.
    #[inline(always)]
    pub fn time(&self, record: &Record<'_>) -> Option<u64> {
        time(self.header, record).filter(|_| self.is_timed)
    }

    /// Adds `stored` to the open run, if it continues that.
    #[inline(always)]
    pub fn extend_run(&mut self, stored: Stored<'_>, time: u64) -> bool {
        let range = stored.record.as_bytes().as_ptr_range();
        let continues = range.start.addr() == self.open_end.0
            && time >= self.open_end.1
            && stored.holder.position(stored.record.as_bytes()) > 0;
        if continues {
            self.open_end = (range.end.addr(), time);
        }
        continues
    }

    #[inline(never)]
    pub fn start_run(
        &mut self,
        stored: Stored<'_>,
        time: u64,
        visit: &mut impl FnMut(Stored<'_>, Option<u64>) -> Result<()>,
    ) -> Result<()> {
        self.close_run()?;
        if self.waiting.len() > MOST_RUNS {
            self.diagnostics.gap(format!(
                "{}: over {MOST_RUNS} records are out of order before offset {:#x}\n  \
                 all are used, but some may come too early",
                self.header.name, stored.offset
            ));
            let mut times: Vec<_> = self.waiting.iter().map(|run| run.time).collect();
            self.deliver_until(*times.select_nth_unstable(MOST_RUNS / 2).1, visit)?;
        }
        let (record, bytes) = (stored.record.as_bytes(), stored.holder.clone());
        self.runs += 1;
        self.open_end = (record.as_ptr_range().end.addr(), time);
        let at = bytes.position(record);
        self.open = Some(Run { time, number: self.runs, offset: stored.offset, at, bytes });
        Ok(())
    }

    fn close_run(&mut self) -> Result<()> {
        let Some(run) = self.open.take() else { return Ok(()) };
        let (end, last_time) = std::mem::take(&mut self.open_end);
        let mut bytes = run.bytes.part(&run.bytes[run.at..end - run.bytes.as_ptr().addr()]);
        if bytes.is_on_heap() {
            self.heap_bytes += bytes.len();
            if self.heap_bytes > MOST_HEAP {
                let advice =
                    "cannot keep records in a temporary file; set TMPDIR to a folder with room";
                bytes = self.spill(&bytes).context(advice)?;
            }
        }
        self.latest = self.latest.max(last_time);
        self.waiting.push(Run { at: 0, bytes, ..run });
        Ok(())
    }

    /// A copy of `bytes` in a temporary file.
    fn spill(&mut self, bytes: &[u8]) -> std::io::Result<Bytes> {
        self.spill.take_if(|(_, map, used)| *used + bytes.len() > map.len());
        let (file, map, used) = match &mut self.spill {
            Some(spill) => spill,
            empty => {
                let file = tempfile::tempfile()?;
                file.set_len(SPILL_SIZE.max(bytes.len()) as u64)?;
                let map = MappedFile::new(&file, "a temporary file")?.into();
                empty.insert((file, map, 0))
            }
        };
        file.write_all(bytes)?;
        *used += bytes.len();
        Ok(map.part(&map[*used - bytes.len()..*used]))
    }

    /// Every ring has been read once more, so nothing older than the last round's end can come.
    pub fn finish_round(
        &mut self,
        visit: &mut impl FnMut(Stored<'_>, Option<u64>) -> Result<()>,
    ) -> Result<()> {
        self.deliver_until(self.latest_at_round, visit)?;
        (self.latest_at_round, self.heap_bytes) = (self.latest, 0);
        Ok(())
    }

    #[inline(never)]
    pub fn deliver_until(
        &mut self,
        limit: u64,
        visit: &mut impl FnMut(Stored<'_>, Option<u64>) -> Result<()>,
    ) -> Result<()> {
        self.close_run()?;
        let header = self.header;
        while let Some(mut first) = self.waiting.peek_mut().filter(|run| run.time <= limit) {
            let run = &mut *first;
            let bytes: &[u8] = &run.bytes;
            // The run was checked when it was made, but a mapped file can change.
            let mut next = None;
            if let Ok(record) = Record::parse(&bytes[run.at..], header.order) {
                let stored =
                    Stored { record, offset: run.offset, payload: &bytes[..0], holder: &run.bytes };
                visit(stored, Some(run.time))?;
                let size = record.as_bytes().len();
                (run.at, run.offset) = (run.at + size, run.offset + size as u64);
                if run.at % RELEASE_STEP < size {
                    run.bytes.release(&bytes[run.at - RELEASE_STEP..run.at]);
                }
                next = Record::parse(&bytes[run.at..], header.order).ok();
            }
            match next.and_then(|record| time(header, &record)) {
                Some(time) => run.time = time,
                None => drop(PeekMut::pop(first)),
            }
        }
        Ok(())
    }
}

/// Without times on maps and names, samples must stay among them.
pub fn is_timed(header: &Header) -> bool {
    header.events[0].attr.flags.contains(AttrFlags::SAMPLE_ID_ALL)
}

/// The records that perf makes up have a time of 0.
#[inline]
pub fn is_real(time: &u64) -> bool {
    !matches!(*time, 0 | u64::MAX)
}

#[inline(always)]
pub fn time(header: &Header, record: &Record<'_>) -> Option<u64> {
    let event = header.events.of(record).filter(|_| record.kind().is_from_kernel())?;
    record.time(&event.attr).filter(is_real)
}
