//! A cache of bounded size, for what a sink works out about an address.

use std::hash::Hash;

use rustc_hash::FxHashMap;

const MOST_ENTRIES: usize = 400_000;

/// A map that starts afresh when it is full. Key it with [`Scope::version`](crate::machine::Scope::version).
pub struct Memo<K, V>(FxHashMap<K, V>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Hash + Eq, V: Copy> Memo<K, V> {
    /// What `make` gave for `key` before, or gives now. Without a key, nothing is kept.
    #[inline]
    pub fn get(&mut self, key: Option<K>, make: impl FnOnce() -> V) -> V {
        match key.as_ref().and_then(|key| self.0.get(key)) {
            Some(value) => *value,
            None => self.add(key, make),
        }
    }

    #[cold]
    fn add(&mut self, key: Option<K>, make: impl FnOnce() -> V) -> V {
        if self.0.len() >= MOST_ENTRIES {
            self.clear();
        }
        let value = make();
        self.0.extend(key.map(|key| (key, value)));
        value
    }

    /// Forgets everything.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}
