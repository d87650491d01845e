//! Counter values, as `read(2)` and samples give them.

use super::{Fields, ReadFormat, Words};

/// The values of one event, or of its whole group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters<'a> {
    format: ReadFormat,
    pub(super) words: Words<'a>,
}

/// One event's value. A field that the format does not select is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counter {
    /// The count so far.
    pub value: u64,
    /// Nanoseconds for which the event was enabled.
    pub enabled: u64,
    /// Nanoseconds for which it had a counter.
    pub running: u64,
    /// The event's id.
    pub id: u64,
    /// Samples lost so far.
    pub lost: u64,
}

const TIMES: ReadFormat = ReadFormat::TOTAL_TIME_ENABLED.union(ReadFormat::TOTAL_TIME_RUNNING);
const EXTRAS: ReadFormat = ReadFormat::ID.union(ReadFormat::LOST);

impl<'a> Counters<'a> {
    /// Reads values laid out as `format` says.
    #[inline]
    pub fn read(fields: &mut Fields<'a>, format: ReadFormat) -> Option<Self> {
        let is_group = format.contains(ReadFormat::GROUP);
        let count = if is_group { fields.clone().read()? } else { 1 };
        let shared = (format & (TIMES | ReadFormat::GROUP)).bits().count_ones();
        let each = u64::from((format & EXTRAS).bits().count_ones()) + 1;
        let words = fields.words(each.checked_mul(count)?.checked_add(shared.into())?)?;
        Some(Self { format, words })
    }

    /// Each event's value, the leader's first.
    pub fn iter(&self) -> impl Iterator<Item = Counter> + use<'a> {
        let (format, mut words) = (self.format, self.words.iter());
        // One event's value stands where a group has its number of members.
        let mut single = words.next().filter(|_| !format.contains(ReadFormat::GROUP));
        let mut take = move |field| if format.contains(field) { words.next() } else { Some(0) };
        let enabled = take(ReadFormat::TOTAL_TIME_ENABLED);
        let running = take(ReadFormat::TOTAL_TIME_RUNNING);
        core::iter::from_fn(move || {
            let value = single.take().or_else(|| take(ReadFormat::empty()))?;
            let (id, lost) = (take(ReadFormat::ID)?, take(ReadFormat::LOST)?);
            Some(Counter { value, enabled: enabled?, running: running?, id, lost })
        })
    }
}
