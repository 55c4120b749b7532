//! What has happened to each request, for an operator to look into.
//!
//! Authentic requests and their later steps go in the [`journal`]. Strangers' are only sampled, into
//! the [`ring`]. Neither can fail or delay a request: recording takes a lock, and never waits for a disk.

mod entry;
mod journal;
mod party;
mod payloads;
mod query;
mod ring;
mod streaks;
#[cfg(test)]
mod tests;
mod throttle;
mod traffic;

use std::time::Duration;

use bytes::Bytes;

pub(crate) use self::entry::{Class, Entry, EntryId, Step};
pub(crate) use self::journal::{Journal, JournalStore};
pub(crate) use self::party::Party;
use self::payloads::RecentPayloads;
pub(crate) use self::query::{Found, Newest, Query};
pub(crate) use self::ring::{Capture, Diagnosis, Ring, Sample, StrangerRequest};
pub(crate) use self::streaks::{Streak, Streaks};
pub(crate) use self::traffic::Traffic;
use crate::fingerprint::Fingerprint;
use crate::store::Result;
use crate::time::Time;

/// `[history]`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub is_enabled: bool,
    pub max_age: Duration,
    /// Of the journal, in bytes.
    pub max_size: u64,
}

/// It keeps nothing until it is configured.
pub(crate) struct History {
    pub journal: Journal,
    pub ring: Ring,
    pub payloads: RecentPayloads,
    pub streaks: Streaks,
}

impl History {
    pub(crate) fn new(store: JournalStore) -> Self {
        Self {
            journal: Journal::new(store),
            ring: Ring::default(),
            payloads: RecentPayloads::default(),
            streaks: Streaks::default(),
        }
    }

    #[cfg(test)]
    pub(crate) fn in_memory() -> Self {
        let settings = crate::store::Settings::Memory { max_size: usize::MAX };
        let counter = || prometheus::IntCounter::new("test", "Test.").unwrap();
        let events = crate::store::Store::open(&settings, "".as_ref(), counter()).unwrap();
        Self::new(JournalStore::new(&settings, "".as_ref(), events, counter()))
    }

    /// `parties` are the routes and clients that are configured.
    pub(crate) fn configure(&self, settings: Settings, parties: &[Party]) {
        let sharing = if settings.is_enabled { Some(parties) } else { None };
        self.journal.configure(settings);
        self.ring.configure(sharing, settings.max_age);
        self.payloads.configure(sharing);
        self.streaks.configure(parties);
    }

    /// Records a step that follows an authentic request, or an operator's act.
    pub(crate) fn record(&self, party: Party, entry: Entry) {
        self.record_request(party, entry, None, None);
    }

    /// `content` tells a repeat from a new request where there is no delivery to go by. `payload` is
    /// shown for as long as is given, if there is room.
    pub(crate) fn record_request(
        &self,
        party: Party,
        entry: Entry,
        content: Option<Fingerprint>,
        payload: Option<(&Bytes, Duration)>,
    ) {
        self.streaks.note(party, &entry);
        if let Some((guard_id, (body, keep))) = entry.guard_id.as_ref().zip(payload) {
            self.payloads.keep(party, guard_id, body, keep);
        }
        self.journal.append(party, entry, content);
    }

    /// The newest `query.limit` entries that match, newest first. With an error of the journal's, they are
    /// only those that could be read.
    pub(crate) async fn find(&self, query: &Query) -> (Vec<Found>, Result<()>) {
        let mut newest = Newest::new(query);
        self.ring.find(&mut newest);
        let journal = self.journal.find(&mut newest).await;
        (newest.into_found(), journal)
    }

    pub(crate) async fn traffic(&self, since: Time, buckets: usize) -> Result<Traffic> {
        let mut traffic = Traffic::new(since, Time::now(), buckets);
        self.ring.add_traffic(&mut traffic);
        self.journal.add_traffic(&mut traffic).await?;
        Ok(traffic)
    }
}
