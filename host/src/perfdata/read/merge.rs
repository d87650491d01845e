//! Merges runs of records by time.

use anyhow::Result;
use ptdec_core::perf::Record;

use super::Header;
use super::batch::{Outlet, Ticket};
use super::order::{Run, time};
use super::split::RELEASE_STEP;

/// The time of a run that has no more records.
const ENDED: u64 = u64::MAX;

/// Finds the earliest of some times. Which run comes next cannot be predicted, so unlike a heap it
/// has no branch that depends on them.
struct Tournament(Vec<u128>);

impl Tournament {
    fn new(times: impl ExactSizeIterator<Item = u64>) -> Self {
        let count = times.len();
        let mut tree = vec![u128::MAX; count];
        tree.extend(times.enumerate().map(|(place, time)| key(time, place)));
        (1..count).rev().for_each(|node| tree[node] = tree[2 * node].min(tree[2 * node + 1]));
        Self(tree)
    }

    /// The earliest time and, of those that have it, the first place.
    fn first(&self) -> (u64, usize) {
        self.0.get(1).map_or((ENDED, 0), |&key| split(key))
    }

    /// Changes one time, and returns what is then [`first`](Self::first).
    #[inline(always)]
    fn replace(&mut self, place: usize, time: u64) -> (u64, usize) {
        let (mut node, mut winner) = (self.0.len() / 2 + place, key(time, place));
        while node > 1 {
            self.0[node] = winner;
            let other = self.0[node ^ 1];
            winner = std::hint::select_unpredictable(other < winner, other, winner);
            node /= 2;
        }
        split(winner)
    }
}

#[inline(always)]
fn key(time: u64, place: usize) -> u128 {
    u128::from(time) << 64 | place as u128
}

#[inline(always)]
fn split(key: u128) -> (u64, usize) {
    ((key >> 64) as u64, key as usize)
}

/// How far a run has come.
struct Cursor<'a> {
    run: &'a Run,
    bytes: &'a [u8],
    ticket: Ticket,
    at: usize,
    current: Glance,
    /// Read early, so that choosing the next run does not wait for it.
    next: Glance,
}

/// What merging needs of a record.
#[derive(Clone, Copy)]
struct Glance {
    time: u64,
    size: usize,
}

/// A run was checked when it was made, but a mapped file can change.
#[inline(always)]
fn glance(header: &Header, bytes: &[u8]) -> Glance {
    match Record::parse(bytes, header.order) {
        Ok(record) => {
            Glance { time: time(header, &record).unwrap_or(ENDED), size: record.as_bytes().len() }
        }
        Err(_) => Glance { time: ENDED, size: 0 },
    }
}

/// Delivers the records up to the time `limit`; of equal times, those of earlier `runs` first.
/// Each run is left at its next record, or with a time that no record has.
pub fn merge(header: &Header, runs: &mut [Run], limit: u64, outlet: &mut Outlet<'_>) -> Result<()> {
    if let [run] = runs {
        return deliver(header, run, limit, outlet);
    }
    let cursors = runs.iter().map(|run| {
        let (bytes, ticket) = (&run.bytes[..], Ticket::default());
        let current = glance(header, &bytes[run.at..]);
        let next = glance(header, &bytes[run.at + current.size..]);
        Cursor { run, bytes, ticket, at: run.at, current, next }
    });
    let mut cursors: Vec<_> = cursors.collect();
    let mut tournament = Tournament::new(cursors.iter().map(|cursor| cursor.current.time));
    let (mut time, mut place) = tournament.first();
    while time <= limit.min(ENDED - 1) {
        let cursor = &mut cursors[place];
        let Cursor { run, at, current: Glance { size, .. }, next, .. } = *cursor;
        (time, place) = tournament.replace(place, next.time);
        cursor.at = pass(run, &mut cursor.ticket, (at, size), outlet)?;
        (cursor.current, cursor.next) =
            (next, glance(header, &cursor.bytes[cursor.at + next.size..]));
    }
    let ends: Vec<_> = cursors.into_iter().map(|cursor| (cursor.current.time, cursor.at)).collect();
    runs.iter_mut().zip(ends).for_each(|(run, end)| (run.time, run.at) = end);
    Ok(())
}

/// What [`merge`] does, for one run.
#[inline(never)]
fn deliver(header: &Header, run: &mut Run, limit: u64, outlet: &mut Outlet<'_>) -> Result<()> {
    let (bytes, mut at, mut ticket) = (&run.bytes[..], run.at, Ticket::default());
    loop {
        let Glance { time, size } = glance(header, &bytes[at..]);
        if time > limit.min(ENDED - 1) {
            (run.time, run.at) = (time, at);
            return Ok(());
        }
        at = pass(run, &mut ticket, (at, size), outlet)?;
    }
}

/// Delivers one record, and returns where the next is.
#[inline(always)]
fn pass(
    run: &Run,
    ticket: &mut Ticket,
    (at, size): (usize, usize),
    outlet: &mut Outlet<'_>,
) -> Result<usize> {
    outlet.add((&run.bytes, run.offset), ticket, (at, size))?;
    let end = at + size;
    if end % RELEASE_STEP < size {
        outlet.release(run.bytes.part(&run.bytes[end - RELEASE_STEP..end]));
    }
    Ok(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tournament_agrees_with_a_search_for_any_number_of_runs() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in 1..20 {
            let mut times: Vec<_> = (0..count).map(|_| random.u64(..10)).collect();
            let mut tournament = Tournament::new(times.iter().copied());
            let mut first = tournament.first();
            for _ in 0..200 {
                assert_eq!(Some(first), times.iter().copied().zip(0..).min());
                times[first.1] += random.u64(..10);
                first = tournament.replace(first.1, times[first.1]);
            }
        }
    }
}
