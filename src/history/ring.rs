//! Samples of what strangers send, in memory only.
//!
//! Each route has a fixed share of the memory, and in it a lane for each outcome. A lane takes a burst
//! and then one sample a second. The rest of a flood is only counted.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method};
use parking_lot::Mutex;

use super::entry::{Class, Entry, EntryId, Step};
use super::party::{ByParty, Party, share};
use super::query::Newest;
use super::throttle::Throttle;
use super::traffic::{Minute, Traffic};
use crate::time::Time;
use crate::tls::PeerChain;

const TOTAL: usize = 16 << 20;
const PER_PARTY: usize = 4 << 20;
const PER_LANE: usize = 500;
const BURST: u64 = 100;
/// What a sample, and each header in it, takes beside its text.
const SAMPLE_OVERHEAD: usize = 640;
const HEADER_OVERHEAD: usize = 128;
/// A week's.
const MAX_MINUTES: usize = 7 * 24 * 60;
const UNSAMPLED: &str = "too many to keep one by one, so these are only counted";

#[derive(Default)]
pub(crate) struct Ring(Mutex<State>);

#[derive(Default)]
struct State {
    lanes: ByParty<Vec<Lane>>,
    /// The bytes that each party may take.
    share: usize,
    max_age: Duration,
    last_id: EntryId,
    /// Those in which anything came, oldest first.
    minutes: VecDeque<Minute>,
}

struct Lane {
    outcome: &'static str,
    throttle: Throttle<BURST>,
    /// Oldest first.
    samples: VecDeque<Sample>,
    size: usize,
    /// Stands for all that the throttle has held back since it was last full.
    unsampled: Option<Entry>,
}

#[derive(Clone)]
pub(crate) struct Sample {
    /// With its credentials masked.
    pub entry: Entry,
    /// `None` where there was no HTTP header to read.
    pub request: Option<Arc<StrangerRequest>>,
}

/// As it came, with nothing masked.
pub(crate) struct StrangerRequest {
    pub method: Method,
    pub headers: HeaderMap,
    pub capture: Option<Capture>,
}

/// All else that it takes to verify a request again.
pub(crate) struct Capture {
    pub host: String,
    /// Its path and query.
    pub target: String,
    pub body: Bytes,
    pub source: std::net::IpAddr,
    pub chain: Option<Arc<PeerChain>>,
    pub arrived: Time,
    /// As found under the configuration with this number.
    pub diagnosis: Mutex<Option<(u64, Diagnosis)>>,
    /// Held while it is being rechecked, and true once that has delivered it.
    pub is_delivered: tokio::sync::Mutex<bool>,
}

#[derive(Clone)]
pub(crate) struct Diagnosis {
    pub is_authentic_now: bool,
    /// Why its signature fails, or else what a recheck would make of it.
    pub text: String,
}

impl Ring {
    /// `None` keeps nothing.
    pub(super) fn configure(&self, parties: Option<&[Party]>, max_age: Duration) {
        let nobody = [Party::NONE, Party::client(Party::NONE.name)];
        let all =
            Vec::from_iter(parties.into_iter().flat_map(|parties| parties.iter().chain(&nobody)).copied());
        let mut state = self.0.lock();
        let share = share(TOTAL, PER_PARTY, all.len());
        (state.share, state.max_age) = (share, max_age);
        state.lanes.set_parties(all);
        state.lanes.iter_mut().for_each(|(_, lanes)| trim(lanes, share));
    }

    /// Counts a refusal. Only if it is to be kept is `sample` called, with the most bytes that it may take.
    pub(crate) fn note(
        &self,
        party: Party,
        (step, outcome, class): (Step, &'static str, Class),
        sample: impl FnOnce(usize) -> Sample,
    ) {
        let mut state = self.0.lock();
        let State { lanes, share, last_id, minutes, .. } = &mut *state;
        let Some(lanes) = lanes.get_mut(party) else { return };
        let now = Time::now();
        let id = last_id.advance(now);
        if step != Step::Tls {
            count(minutes, now, class);
        }
        if !lanes.iter().any(|lane| lane.outcome == outcome) {
            lanes.push(Lane::new(outcome));
        }
        let Some(lane) = lanes.iter_mut().find(|lane| lane.outcome == outcome) else { return };
        if lane.throttle.is_full(now)
            && let Some(entry) = lane.unsampled.take()
        {
            lane.push(Sample { entry, request: None });
        }
        if lane.throttle.take(now) {
            let Sample { entry, request } = sample(*share / 2);
            lane.push_unless_repeat(Sample { entry: entry.numbered(id), request });
            trim(lanes, *share);
        } else if let Some(unsampled) = &mut lane.unsampled {
            unsampled.repeat(id);
        } else {
            lane.unsampled = Some(Entry::new(step, outcome, class).with_detail(UNSAMPLED).numbered(id));
        }
    }

    pub(super) fn find(&self, newest: &mut Newest) {
        let mut state = self.0.lock();
        let oldest = EntryId::at(Time::now() - state.max_age);
        for (party, lanes) in state.lanes.iter_mut() {
            if !newest.wants_party(party) {
                continue;
            }
            for lane in lanes {
                let entries = lane.samples.iter().rev().map(|sample| &sample.entry);
                for entry in lane.unsampled.iter().chain(entries).filter(|entry| entry.latest >= oldest) {
                    newest.offer(party, false, entry);
                }
            }
        }
    }

    pub(crate) fn request(&self, party: Party, id: EntryId) -> Option<Arc<StrangerRequest>> {
        let mut state = self.0.lock();
        let mut samples = state.lanes.get_mut(party)?.iter().flat_map(|lane| &lane.samples);
        samples.find(|sample| sample.entry.id == id)?.request.clone()
    }

    /// The requests that could be verified again, with their routes, oldest first.
    pub(crate) fn captured(&self) -> Vec<(String, Sample)> {
        let mut found = Vec::new();
        for (party, lanes) in self.0.lock().lanes.iter_mut() {
            let captured =
                lanes.iter().flat_map(|lane| &lane.samples).filter(|sample| sample.capture().is_some());
            found.extend(captured.map(|sample| (party.name.to_owned(), sample.clone())));
        }
        found.sort_by_key(|(_, sample)| sample.entry.id);
        found
    }

    /// Makes a sample part of a delivery's story, now that it has proved authentic. Its body goes,
    /// since from here on the route's settings say what is kept.
    pub(crate) fn link(&self, party: Party, id: EntryId, guard_id: Option<String>) {
        let mut state = self.0.lock();
        for lane in state.lanes.get_mut(party).into_iter().flatten() {
            if let Some(sample) = lane.samples.iter_mut().find(|sample| sample.entry.id == id) {
                sample.entry.guard_id.clone_from(&guard_id);
                sample.entry.detail = Some("saved by a recheck".into());
                sample.request = None;
                lane.size = lane.samples.iter().map(Sample::size).sum();
            }
        }
    }

    pub(super) fn add_traffic(&self, traffic: &mut Traffic) {
        self.0.lock().minutes.iter().for_each(|minute| traffic.add(minute));
    }
}

fn count(minutes: &mut VecDeque<Minute>, now: Time, class: Class) {
    let current = Minute::of(now);
    if minutes.back().is_none_or(|last| last.number != current.number) {
        if minutes.len() == MAX_MINUTES {
            minutes.pop_front();
        }
        minutes.push_back(current);
    }
    if let Some(minute) = minutes.back_mut() {
        minute.count(class);
    }
}

/// Takes from the largest lane, so that a flood of one outcome leaves the few of another.
fn trim(lanes: &mut [Lane], share: usize) {
    while lanes.iter().map(|lane| lane.size).sum::<usize>() > share {
        if let Some(largest) = lanes.iter_mut().max_by_key(|lane| lane.size) {
            largest.pop();
        }
    }
}

impl Lane {
    fn new(outcome: &'static str) -> Self {
        Self { outcome, throttle: Throttle::default(), samples: VecDeque::new(), size: 0, unsampled: None }
    }

    /// A capture is never a repeat, since each may be an event that can be saved.
    fn push_unless_repeat(&mut self, sample: Sample) {
        let is_repeat = |last: &&mut Sample| {
            last.capture().or(sample.capture()).is_none() && last.entry.texts().eq(sample.entry.texts())
        };
        match self.samples.back_mut().filter(is_repeat) {
            Some(last) => last.entry.repeat(sample.entry.id),
            None => self.push(sample),
        }
    }

    fn push(&mut self, sample: Sample) {
        if self.samples.len() == PER_LANE {
            self.pop();
        }
        self.size = self.size.saturating_add(sample.size());
        self.samples.push_back(sample);
    }

    fn pop(&mut self) {
        self.size = self.samples.pop_front().map_or(0, |oldest| self.size.saturating_sub(oldest.size()));
    }
}

impl Sample {
    pub(crate) fn capture(&self) -> Option<&Capture> {
        self.request.as_ref()?.capture.as_ref()
    }

    fn size(&self) -> usize {
        let request = self.request.as_ref().map_or(0, |request| request.size());
        request.saturating_add(self.entry.size()).saturating_add(SAMPLE_OVERHEAD)
    }
}

impl StrangerRequest {
    /// As much of it as fits in `room`: all, its header alone, or nothing. Every part is copied, since
    /// a slice would keep its whole read buffer alive.
    pub(crate) fn copy(
        method: &Method,
        headers: &HeaderMap,
        capture: Option<Capture>,
        room: usize,
    ) -> Option<Self> {
        let copy = |value: &HeaderValue| HeaderValue::from_bytes(value.as_bytes()).ok();
        let headers = headers.iter().filter_map(|(name, value)| Some((name.clone(), copy(value)?))).collect();
        let mut request = Self { method: method.clone(), headers, capture };
        if request.size() > room {
            request.capture = None;
        }
        if let Some(capture) = &mut request.capture {
            capture.body = Bytes::copy_from_slice(&capture.body);
        }
        (request.size() <= room).then_some(request)
    }

    fn size(&self) -> usize {
        let headers =
            self.headers.iter().flat_map(|(name, value)| [name.as_str().len(), value.len(), HEADER_OVERHEAD]);
        let capture = self
            .capture
            .iter()
            .flat_map(|capture| [capture.host.len(), capture.target.len(), capture.body.len()]);
        let chain = self.capture.iter().flat_map(|capture| &capture.chain).map(|chain| chain.size());
        headers.chain(capture).chain(chain).fold(self.method.as_str().len(), usize::saturating_add)
    }
}
