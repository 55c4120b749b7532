//! The journal's part in memory: each party's open segment, and those that wait to be written.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashMap};
use prometheus::IntCounter;

use super::segment::{Encoded, SPAN, Summary};
use crate::fingerprint::Fingerprint;
use crate::history::Settings;
use crate::history::entry::{Class, Entry, EntryId, Step};
use crate::history::party::{ByParty, Party};
use crate::history::throttle::Throttle;
use crate::time::Time;

const SEGMENT_ENTRIES: usize = 256;
const SEGMENT_SIZE: usize = 32 << 10;
/// Over all parties. Past it every segment is closed, which also bounds what one flush writes again.
const MAX_OPEN_SIZE: usize = 1 << 20;
/// Past it the party that has most waiting loses its oldest.
const MAX_WAITING_SIZE: u64 = 8 << 20;
/// Copies of different known events that are listed one by one, before they are only counted.
const COPIES_BURST: u64 = 1000;
const MANY_COPIES: &str = "too many copies of known events to list one by one, so these are only counted";

pub(super) struct Unwritten {
    pub settings: Settings,
    parties: ByParty<Lane>,
    waiting: Waiting,
    open_size: usize,
    last_id: EntryId,
    hasher: DefaultHashBuilder,
}

#[derive(Default)]
struct Lane {
    open: Option<Open>,
    /// Whoever has captured requests can send them again without end.
    copies: Throttle<COPIES_BURST>,
}

struct Open {
    summary: Summary,
    entries: Vec<Entry>,
    /// Where the entry is that a repeat is counted in.
    repeats: HashMap<u64, usize>,
    size: usize,
    is_changed: bool,
}

struct Waiting {
    segments: BTreeMap<EntryId, Encoded>,
    size: u64,
    dropped: IntCounter,
}

impl Unwritten {
    pub(super) fn new(dropped: IntCounter) -> Self {
        Self {
            settings: Settings::default(),
            parties: ByParty::default(),
            waiting: Waiting { segments: BTreeMap::new(), size: 0, dropped },
            open_size: 0,
            last_id: EntryId::default(),
            hasher: DefaultHashBuilder::default(),
        }
    }

    pub(super) fn append(
        &mut self,
        party: Party,
        mut entry: Entry,
        mut content: Option<Fingerprint>,
        now: Time,
    ) {
        let id = self.last_id.advance(now);
        self.parties.insert_if_absent(party);
        let Some(lane) = self.parties.get_mut(party) else { return };
        if is_copy(&entry) && !lane.copies.take(now) {
            let Entry { step, outcome, class, .. } = entry;
            entry = Entry { step, outcome, class, ..Entry::default() }.with_detail(MANY_COPIES);
            content = None;
        }
        if let Some(full) = lane.open.take_if(|open| !open.has_room(id)) {
            self.open_size = self.open_size.saturating_sub(full.size);
            self.waiting.add_if_changed(&full);
        }
        let open = lane.open.get_or_insert_with(|| Open::new(party, id));
        let key = may_repeat(&entry).then(|| {
            // Whoever has captured a signed request can send it under any ID, but a token's holder is its sender.
            let event = match (&entry.guard_id, content) {
                (Some(_), _) => (&entry.guard_id, None),
                (None, Some(content)) => (&None, Some(content)),
                (None, None) => (&entry.delivery_id, None),
            };
            self.hasher.hash_one((entry.step, &entry.outcome, &entry.detail, &entry.path, event))
        });
        self.open_size = self.open_size.saturating_add(open.add(id, entry, key));
        if self.open_size > MAX_OPEN_SIZE {
            for open in self.parties.iter_mut().filter_map(|(_, lane)| lane.open.take()) {
                self.waiting.add_if_changed(&open);
            }
            self.open_size = 0;
        }
    }

    /// All that has changed since the last time, oldest first.
    pub(super) fn take(&mut self, now: Time) -> Vec<Encoded> {
        // An open segment's expiry is put off by each write, so it is closed well within `max_age`.
        let max_open = self.settings.max_age.div_f64(4.0);
        self.parties.retain(|lane| {
            if let Some(open) = &mut lane.open {
                self.waiting.add_if_changed(open);
                open.is_changed = false;
            }
            let is_old = |open: &mut Open| now.distance(open.summary.first.time()) >= max_open.min(SPAN);
            if let Some(old) = lane.open.take_if(is_old) {
                self.open_size = self.open_size.saturating_sub(old.size);
            }
            lane.open.is_some() || !lane.copies.is_full(now)
        });
        self.waiting.size = 0;
        std::mem::take(&mut self.waiting.segments).into_values().collect()
    }

    /// Takes back segments that could not be written, unless a newer version of one is waiting already.
    pub(super) fn put_back(&mut self, segments: Vec<Encoded>) {
        for segment in segments {
            if !self.waiting.segments.contains_key(&segment.summary.first) {
                self.waiting.add(segment);
            }
        }
    }
}

/// Each run and act, and each attempt or call that went through, stands alone. A poll of the API has no duration.
fn may_repeat(entry: &Entry) -> bool {
    match entry.step {
        Step::Request | Step::Tls => true,
        Step::Attempt | Step::Callback => entry.class != Class::Ok,
        Step::Call => entry.class == Class::Refused || entry.duration_ms.is_none(),
        Step::Parked | Step::Run | Step::Operator => false,
    }
}

/// Whether it is a known event that was turned away again. Only those need a throttle, since the route's
/// rate bounds what goes on to Hermes.
fn is_copy(entry: &Entry) -> bool {
    let is_turned_away_again = entry.may_be_copy && matches!(entry.class, Class::Skipped | Class::Refused);
    entry.step == Step::Request
        && (is_turned_away_again || matches!(&*entry.outcome, "duplicate" | "replay" | "id_conflict"))
}

impl Open {
    fn new(party: Party, id: EntryId) -> Self {
        let summary = Summary::new(party, id);
        Self { summary, entries: Vec::new(), repeats: HashMap::new(), size: 0, is_changed: false }
    }

    fn has_room(&self, id: EntryId) -> bool {
        let is_in_span = self.summary.last < id && id.time().since(self.summary.first.time()) < SPAN;
        is_in_span && self.entries.len() < SEGMENT_ENTRIES && self.size < SEGMENT_SIZE
    }

    /// Returns by how much it has grown.
    fn add(&mut self, id: EntryId, entry: Entry, key: Option<u64>) -> usize {
        self.is_changed = true;
        self.summary.count(id, &entry);
        let next = self.entries.len();
        let index = key.map_or(next, |key| *self.repeats.entry(key).or_insert(next));
        if let Some(earlier) = self.entries.get_mut(index) {
            earlier.repeat(id);
            return 0;
        }
        let size = entry.size();
        self.size = self.size.saturating_add(size);
        self.entries.push(entry.numbered(id));
        size
    }
}

impl Waiting {
    fn add_if_changed(&mut self, open: &Open) {
        if open.is_changed {
            self.add(Encoded::new(&open.summary, &open.entries));
        }
    }

    fn add(&mut self, segment: Encoded) {
        self.size = self.size.saturating_add(segment.summary.size);
        if let Some(earlier) = self.segments.insert(segment.summary.first, segment) {
            self.size = self.size.saturating_sub(earlier.summary.size);
        }
        while self.size > MAX_WAITING_SIZE
            && let Some(oldest) = self.take_oldest_of_largest()
        {
            self.size = self.size.saturating_sub(oldest.summary.size);
            self.dropped.inc_by(oldest.count as u64);
        }
    }

    fn take_oldest_of_largest(&mut self) -> Option<Encoded> {
        let mut parties = HashMap::new();
        for Encoded { summary, .. } in self.segments.values() {
            let (size, _oldest) = parties.entry(summary.party()).or_insert((0_u64, summary.first));
            *size = size.saturating_add(summary.size);
        }
        let (_, oldest) = parties.into_values().max()?;
        self.segments.remove(&oldest)
    }
}
