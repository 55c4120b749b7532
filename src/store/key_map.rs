//! The keys of one transaction: nearly always a few, but thousands for a batch.

use std::collections::BTreeMap;

use super::key::Key;

/// So many are found faster by a scan than by an index, and with no allocation for one.
const SCANNED: usize = 16;

/// In the order of their insertion.
pub(super) struct KeyMap<T> {
    entries: Vec<(Key, T)>,
    /// The positions of those past the first [`SCANNED`].
    index: BTreeMap<Key, usize>,
}

impl<T> KeyMap<T> {
    pub(super) fn with_capacity(capacity: usize) -> Self {
        Self { entries: Vec::with_capacity(capacity), index: BTreeMap::new() }
    }

    pub(super) fn get(&self, key: &Key) -> Option<&T> {
        self.entries.get(self.position(key)?).map(|(_, value)| value)
    }

    pub(super) fn get_mut(&mut self, key: &Key) -> Option<&mut T> {
        let position = self.position(key)?;
        self.entries.get_mut(position).map(|(_, value)| value)
    }

    /// Of a key that is there already, the first value is still the one found.
    pub(super) fn push(&mut self, key: Key, value: T) {
        if self.entries.len() >= SCANNED {
            self.index.entry(key.clone()).or_insert(self.entries.len());
        }
        self.entries.push((key, value));
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&Key) -> bool) {
        self.entries.retain(|(key, _)| keep(key));
        let keys = self.entries.iter().map(|(key, _)| key.clone());
        self.index = keys.zip(0..).skip(SCANNED).collect();
    }

    pub(super) fn entries(&self) -> &[(Key, T)] {
        &self.entries
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.iter_mut().map(|(_, value)| value)
    }

    pub(super) fn into_entries(self) -> Vec<(Key, T)> {
        self.entries
    }

    fn position(&self, key: &Key) -> Option<usize> {
        let scanned = self.entries.iter().take(SCANNED).position(|(known, _)| known == key);
        scanned.or_else(|| self.index.get(key).copied())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Kind;

    #[test]
    fn each_key_finds_its_value_before_and_after_others_are_taken_out() {
        let key = |n: u64| Key::new(Kind::QUEUE_SLOT, &n);
        let mut map = KeyMap::with_capacity(0);
        (0..100).for_each(|n| map.push(key(n), n));
        assert!((0..101).all(|n| map.get(&key(n)).copied() == (n < 100).then_some(n)));
        map.retain(|key| key.bytes()[8] % 2 == 1);
        assert!((0..100).all(|n| map.get(&key(n)).copied() == (n % 2 == 1).then_some(n)));
    }
}
