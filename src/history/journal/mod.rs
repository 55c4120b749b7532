//! The journal: entries gathered in memory, and written once a second.
//!
//! A party's entries go in segments of a few hundred, so that a million of them are a few thousand
//! records. A segment is written again as it grows. Only the process that began it writes it, so
//! replicas never conflict.

mod prune;
mod read;
mod segment;
mod storage;
mod unwritten;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use self::segment::{Encoded, SCOPE};
pub(crate) use self::storage::JournalStore;
use self::unwritten::Unwritten;
use super::Settings;
use super::entry::Entry;
use super::party::Party;
use crate::fingerprint::Fingerprint;
use crate::store::{Durability, Result, Txn};
use crate::time::Time;

const FLUSH_EVERY: Duration = Duration::from_secs(1);
const MAINTAIN_EVERY: Duration = Duration::from_secs(10);
/// In case other replicas have filled it, or its limits have been lowered.
const PRUNE_EVERY: Duration = Duration::from_mins(5);
const SEGMENTS_PER_COMMIT: usize = 16;

pub(crate) struct Journal {
    store: JournalStore,
    unwritten: Mutex<Unwritten>,
    /// Held while writing, so that an older state of a segment never lands on a newer one.
    writer: tokio::sync::Mutex<Writer>,
    /// Why the last write failed, until one succeeds.
    error: Mutex<Option<String>>,
}

#[derive(Default)]
struct Writer {
    /// What may still be written before the journal could be over its size.
    room: u64,
    /// `None` until the first pruning.
    pruned: Option<(Instant, u64)>,
}

impl Journal {
    pub(crate) fn new(store: JournalStore) -> Self {
        let unwritten = Mutex::new(Unwritten::new(store.dropped.clone()));
        Self { store, unwritten, writer: Default::default(), error: Mutex::default() }
    }

    pub(crate) fn configure(&self, settings: Settings) {
        self.unwritten.lock().settings = settings;
    }

    pub(crate) fn settings(&self) -> Settings {
        self.unwritten.lock().settings
    }

    pub(crate) fn error(&self) -> Option<String> {
        self.error.lock().clone()
    }

    pub(crate) fn append(&self, party: Party, entry: Entry, content: Option<Fingerprint>) {
        let mut unwritten = self.unwritten.lock();
        if unwritten.settings.is_enabled {
            unwritten.append(party, entry, content, Time::now());
        }
    }

    pub(crate) async fn write_forever(history: Arc<super::History>) {
        let (journal, mut maintain_at) = (&history.journal, Instant::now());
        loop {
            sleep(FLUSH_EVERY).await;
            journal.flush().await;
            if maintain_at <= Instant::now() {
                // The next write reports a store that is failing.
                let _ = journal.maintain().await;
                maintain_at = Instant::now() + MAINTAIN_EVERY;
            }
        }
    }

    /// What cannot be written now is kept for the next time. A failure is logged once.
    pub(crate) async fn flush(&self) {
        let mut writer = self.writer.lock().await;
        let mut segments = self.unwritten.lock().take(Time::now());
        if segments.is_empty() {
            return;
        }
        let error = self.write(&mut writer, &mut segments).await.err().map(|error| error.to_string());
        self.unwritten.lock().put_back(segments);
        match (std::mem::replace(&mut *self.error.lock(), error.clone()), error) {
            (None, Some(error)) => tracing::warn!(%error, "the history is not being written"),
            (Some(_), None) => tracing::info!("the history is written again"),
            _ => {}
        }
    }

    /// Leaves in `segments` those that it has not written.
    async fn write(&self, writer: &mut Writer, segments: &mut Vec<Encoded>) -> Result<()> {
        let (store, settings) = (self.store.for_writing().await?, self.settings());
        while !segments.is_empty() {
            let batch = Vec::from_iter(segments.iter().take(SEGMENTS_PER_COMMIT).cloned());
            let (count, size) = (batch.len(), batch.iter().map(|segment| segment.summary.size).sum());
            let save =
                move |txn: &mut Txn| batch.iter().try_for_each(|segment| segment.save(txn, settings.max_age));
            store.transact(SCOPE, Durability::ProcessCrash, save).await?;
            segments.drain(..count);
            writer.room = writer.room.saturating_sub(size);
        }
        if writer.room == 0 {
            writer.prune(store, settings).await?;
        }
        Ok(())
    }

    async fn maintain(&self) -> Result<()> {
        let Some(store) = self.store.for_reading().await? else { return Ok(()) };
        let (mut writer, settings) = (self.writer.lock().await, self.settings());
        let is_due =
            |(at, max_size): (Instant, u64)| at.elapsed() >= PRUNE_EVERY || max_size != settings.max_size;
        if settings.is_enabled && writer.pruned.is_none_or(is_due) {
            writer.prune(store, settings).await?;
        }
        if !self.store.expires_by_itself() {
            store.maintain().await?;
        }
        Ok(())
    }
}

impl Writer {
    async fn prune(&mut self, store: &crate::store::Store, settings: Settings) -> Result<()> {
        let size = prune::prune(store, settings).await?;
        // Other replicas write too, so it looks again long before its own writes could fill the rest.
        self.room = settings.max_size.saturating_sub(size).min(settings.max_size / 10);
        self.pruned = Some((Instant::now(), settings.max_size));
        Ok(())
    }
}
