//! A hash table in lent storage.
//!
//! Entries stay where they were added, and a sparse index of small slots points at them. Only as
//! much of the index is used as the entries need, so a short trace touches little memory and the
//! table is cleared quickly.

/// The slots that an empty table uses.
const FIRST_SLOTS: usize = 1 << 13;

/// The index has at least this many slots for each entry, so that few look-ups need a second.
pub const SLOTS_PER_ENTRY: usize = 4;

/// After this many slots a look-up gives up, and an insertion takes the last one over.
const LONGEST_PROBE: usize = 8;

pub trait Entry: Copy {
    /// An entry that matches no key. It stands at index 0, to which empty slots point.
    const VACANT: Self;

    fn hash(&self) -> usize;
}

pub struct Table<'a, T> {
    pub entries: &'a mut [T],
    len: usize,
    slots: &'a mut [u32],
    mask: usize,
}

impl<'a, T: Entry> Table<'a, T> {
    /// The length of `slots` is a power of two, or zero.
    pub fn new(entries: &'a mut [T], slots: &'a mut [u32]) -> Self {
        let mut table = Self { entries, len: 0, slots, mask: 0 };
        table.clear();
        table
    }

    pub fn clear(&mut self) {
        if let Some(first) = self.entries.first_mut() {
            *first = T::VACANT;
        }
        self.len = 1;
        self.use_slots(FIRST_SLOTS);
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.len >= self.entries.len()
    }

    /// The index that the next entry will get.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The entry in the first slot for `hash`, which is usually the one wanted.
    #[inline(always)]
    pub fn first_guess(&mut self, hash: usize) -> Option<&mut T> {
        self.entries.get_mut(*self.slots.get(hash & self.mask)? as usize)
    }

    #[inline(always)]
    pub fn find(&self, hash: usize, matches: impl Fn(&T) -> bool) -> Option<(u32, &T)> {
        for probe in 0..LONGEST_PROBE {
            let index = *self.slots.get(hash.wrapping_add(probe) & self.mask)?;
            let entry = self.entries.get(index as usize).filter(|_| index != 0)?;
            if matches(entry) {
                return Some((index, entry));
            }
        }
        None
    }

    /// Adds `entry` and returns its index, unless the table is full.
    #[inline]
    pub fn insert(&mut self, entry: T) -> Option<u32> {
        let index = self.len as u32;
        *self.entries.get_mut(self.len)? = entry;
        self.len = self.len.wrapping_add(1);
        self.link(entry.hash(), index);
        if self.len > self.mask / SLOTS_PER_ENTRY && self.mask < self.slots.len().wrapping_sub(1) {
            self.grow();
        }
        Some(index)
    }

    #[inline]
    fn link(&mut self, hash: usize, index: u32) {
        for probe in 0..LONGEST_PROBE {
            let Some(slot) = self.slots.get_mut(hash.wrapping_add(probe) & self.mask) else {
                return;
            };
            if *slot == 0 || probe == LONGEST_PROBE - 1 {
                *slot = index;
                return;
            }
        }
    }

    #[inline(never)]
    fn grow(&mut self) {
        self.use_slots(self.mask.wrapping_add(1).saturating_mul(4));
        for index in 1..self.len {
            let Some(hash) = self.entries.get(index).map(T::hash) else { return };
            self.link(hash, index as u32);
        }
    }

    fn use_slots(&mut self, count: usize) {
        let count = count.min(self.slots.len());
        self.slots.iter_mut().take(count).for_each(|slot| *slot = 0);
        self.mask = count.saturating_sub(1);
    }
}
