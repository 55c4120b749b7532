//! Choosing entries.

use std::collections::BTreeMap;

use super::entry::{Entry, EntryId};
use super::party::Party;
use crate::time::Time;

/// An entry must meet all that is set. Its time is that of its latest repeat.
#[derive(Clone, Debug, Default)]
pub(crate) struct Query {
    /// A route's name, or a client's.
    pub party: Option<String>,
    /// Outcomes or classes, of which any will do.
    pub outcomes: Vec<String>,
    pub since: Option<Time>,
    /// Exclusive.
    pub before: Option<EntryId>,
    /// ASCII letters match in either case.
    pub search: Option<String>,
    pub id: Option<EntryId>,
    pub guard_id: Option<String>,
    /// The sender's ID or the guard's.
    pub event_id: Option<String>,
    pub limit: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Found {
    pub party: String,
    pub is_client: bool,
    pub is_authentic: bool,
    pub entry: Entry,
}

/// The newest matches so far. It holds no more than the query's limit, however many are offered.
pub(crate) struct Newest<'a> {
    pub(super) query: &'a Query,
    /// The search, in lower case.
    needle: String,
    found: BTreeMap<(EntryId, EntryId), Found>,
}

impl<'a> Newest<'a> {
    pub(super) fn new(query: &'a Query) -> Self {
        let needle = query.search.as_deref().unwrap_or_default().to_ascii_lowercase();
        Self { query, needle, found: BTreeMap::new() }
    }

    /// Nothing below this can be among the results.
    pub(super) fn floor(&self) -> EntryId {
        let is_full = self.found.len() >= self.query.limit;
        let oldest = if is_full { self.found.keys().next().map(|&(latest, _)| latest) } else { None };
        oldest.max(self.query.since.map(EntryId::at)).max(self.query.id).unwrap_or_default()
    }

    pub(super) fn wants_party(&self, party: Party) -> bool {
        self.query.party.as_ref().is_none_or(|name| name == party.name)
    }

    pub(super) fn wants_outcome(&self, word: &str) -> bool {
        self.query.outcomes.is_empty() || self.query.outcomes.iter().any(|wanted| wanted == word)
    }

    /// Whether the search is for something in these bytes.
    pub(super) fn is_searched_for(&self, bytes: &[u8]) -> bool {
        self.needle.is_empty()
            || memchr::memmem::find(&bytes.to_ascii_lowercase(), self.needle.as_bytes()).is_some()
    }

    pub(super) fn offer(&mut self, party: Party, is_authentic: bool, entry: &Entry) {
        let query = self.query;
        let matches = entry.latest >= self.floor()
            && query.before.is_none_or(|before| entry.latest < before)
            && query.id.is_none_or(|id| id == entry.id)
            && (query.guard_id.is_none() || query.guard_id == entry.guard_id)
            && (query.event_id.is_none() || [&entry.delivery_id, &entry.guard_id].contains(&&query.event_id))
            && (self.wants_outcome(&entry.outcome) || self.wants_outcome(entry.class.into()))
            && entry.texts().chain([party.name]).any(|text| self.is_searched_for(text.as_bytes()));
        if !matches {
            return;
        }
        let found = Found {
            party: party.name.to_owned(),
            is_client: party.is_client,
            is_authentic,
            entry: entry.clone(),
        };
        self.found.insert((entry.latest, entry.id), found);
        if self.found.len() > query.limit {
            self.found.pop_first();
        }
    }

    pub(super) fn into_found(self) -> Vec<Found> {
        self.found.into_values().rev().collect()
    }
}

impl Found {
    pub(crate) fn party(&self) -> Party<'_> {
        Party { is_client: self.is_client, name: &self.party }
    }
}
