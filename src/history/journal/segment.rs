//! A run of one party's entries, as two records: the entries, and a summary that spares reading them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::history::entry::{Class, Entry, EntryId, Step};
use crate::history::party::Party;
use crate::history::traffic::Minute;
use crate::store::{CHECKSUMMED, Kind, Record, Result, Txn};

/// No route can have this name.
pub(super) const SCOPE: &str = "_history";
/// No entry of a segment is this much later than its first. Readers rely on it, so it must never shrink.
pub(super) const SPAN: Duration = Duration::from_hours(6);
/// What a segment's keys, indexes and summary take in an engine, beside its entries and minutes.
const OVERHEAD: usize = 512;
const MINUTE_SIZE: usize = 12;

/// Stored by position.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::history) struct Summary {
    /// The name of both records.
    pub first: EntryId,
    pub last: EntryId,
    pub party: String,
    pub is_client: bool,
    /// Every outcome and class that occurs.
    pub outcomes: BTreeSet<String>,
    /// The lowest and the highest. They sort by time, so few segments span any one of them.
    pub guard_ids: Option<(String, String)>,
    pub minutes: Vec<Minute>,
    /// As it counts against `max_size`.
    pub size: u64,
}

/// Encoded once more inside their record, so that a search can rule them all out without decoding any.
#[derive(Serialize, Deserialize)]
pub(in crate::history) struct Entries(pub ByteBuf);

/// A segment that is ready to be written.
#[derive(Clone)]
pub(super) struct Encoded {
    pub summary: Summary,
    pub count: usize,
    entries: Arc<Entries>,
}

impl Summary {
    pub(super) fn new(party: Party, first: EntryId) -> Self {
        Self {
            first,
            last: first,
            party: party.name.to_owned(),
            is_client: party.is_client,
            ..Self::default()
        }
    }

    pub(super) fn party(&self) -> Party<'_> {
        Party { is_client: self.is_client, name: &self.party }
    }

    /// Counts one occurrence, whether or not it is a repeat.
    pub(super) fn count(&mut self, id: EntryId, entry: &Entry) {
        self.last = id;
        let current = Minute::of(id.time());
        if self.minutes.last().is_none_or(|last| last.number != current.number) {
            self.minutes.push(current);
        }
        let Some(minute) = self.minutes.last_mut() else { return };
        if entry.is_traffic() {
            minute.count(entry.class);
        } else if (entry.step, entry.class) == (Step::Run, Class::Failed) {
            minute.failed_runs = minute.failed_runs.saturating_add(1);
        }
        minute.tokens = minute.tokens.saturating_add(entry.tokens.unwrap_or(0));
        if let Some(cost) = entry.cost_usd {
            *minute.cost_usd.get_or_insert(0.0) += cost;
        }
    }

    pub(super) fn delete(&self, txn: &mut Txn) {
        txn.delete::<Self>(&self.first.0);
        txn.delete::<Entries>(&self.first.0);
    }
}

impl Encoded {
    pub(super) fn new(summary: &Summary, entries: &[Entry]) -> Self {
        #[expect(clippy::expect_used, reason = "only a sequence of unknown length fails to encode")]
        let encoded = postcard::to_stdvec(entries).expect("entries encode");
        let words =
            BTreeSet::from_iter(entries.iter().flat_map(|entry| [&*entry.outcome, entry.class.into()]));
        let guard_ids = || entries.iter().filter_map(|entry| entry.guard_id.as_ref());
        let minutes = summary.minutes.len().saturating_mul(MINUTE_SIZE);
        let summary = Summary {
            outcomes: words.into_iter().map(String::from).collect(),
            guard_ids: guard_ids().min().cloned().zip(guard_ids().max().cloned()),
            size: encoded.len().saturating_add(minutes).saturating_add(OVERHEAD) as u64,
            ..summary.clone()
        };
        Self { summary, count: entries.len(), entries: Arc::new(Entries(encoded.into())) }
    }

    pub(super) fn save(&self, txn: &mut Txn, max_age: Duration) -> Result<()> {
        let (name, expires) = (self.summary.first.0, txn.latest + max_age);
        txn.put(&name, &self.summary, expires)?;
        txn.put(&name, &*self.entries, expires)
    }
}

impl Entries {
    /// Their record has passed its checksum.
    pub(in crate::history) fn decode(&self) -> Vec<Entry> {
        postcard::from_bytes(&self.0).unwrap_or_default()
    }
}

impl Record for Summary {
    type Name = u64;

    const KIND: &'static Kind = Kind::HISTORY_SUMMARY;
    const DESCRIPTION: &'static str = "history summary";
    const VERSION: u8 = CHECKSUMMED;
}

impl Record for Entries {
    type Name = u64;

    const KIND: &'static Kind = Kind::HISTORY_ENTRIES;
    const DESCRIPTION: &'static str = "history";
    const VERSION: u8 = CHECKSUMMED;
}
