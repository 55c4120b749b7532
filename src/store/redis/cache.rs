//! What Redis probably holds, by what this guard last read or wrote. It is only ever a guess, which a
//! commit checks, so a stale entry costs a round trip and nothing else.

use bytes::Bytes;
use lru::LruCache;

use crate::time::Time;

const MAX_SIZE: usize = 4 << 20;
/// What an entry takes beside its key and value.
const OVERHEAD: usize = 128;

pub(super) struct Cache {
    entries: LruCache<String, (Bytes, Time)>,
    size: usize,
}

impl Cache {
    pub(super) fn new() -> Self {
        Self { entries: LruCache::unbounded(), size: 0 }
    }

    pub(super) fn get(&mut self, key: &str, now: Time) -> Option<Bytes> {
        self.entries.get(key).filter(|(_, expires)| now < *expires).map(|(value, _)| value.clone())
    }

    pub(super) fn put(&mut self, key: &str, value: Bytes, expires: Time) {
        self.remove(key);
        self.size = self.size.saturating_add(size_of_entry(key, &value));
        self.entries.put(key.to_owned(), (value, expires));
        while self.size > MAX_SIZE
            && let Some((key, (value, _))) = self.entries.pop_lru()
        {
            self.size = self.size.saturating_sub(size_of_entry(&key, &value));
        }
    }

    pub(super) fn remove(&mut self, key: &str) {
        if let Some((value, _)) = self.entries.pop(key) {
            self.size = self.size.saturating_sub(size_of_entry(key, &value));
        }
    }

    /// Redis does not say when a value expires, so what is known of that is kept.
    pub(super) fn note_read(&mut self, key: &str, value: Option<&Bytes>, now: Time) {
        match value {
            None => self.remove(key),
            Some(value) if self.get(key, now).as_ref() == Some(value) => {}
            Some(value) => self.put(key, value.clone(), Time::NEVER),
        }
    }
}

fn size_of_entry(key: &str, value: &Bytes) -> usize {
    key.len().saturating_add(value.len()).saturating_add(OVERHEAD)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_its_size_the_entry_that_was_used_least_recently_goes() {
        let (mut cache, now) = (Cache::new(), Time::default());
        let third = Bytes::from(vec![0; MAX_SIZE / 3]);
        cache.put("a", third.clone(), Time::NEVER);
        cache.put("b", third.clone(), Time::NEVER);
        cache.get("a", now);
        cache.put("c", third, Time::NEVER);
        assert_eq!(["a", "b", "c"].map(|key| cache.get(key, now).is_some()), [true, false, true]);
    }
}
