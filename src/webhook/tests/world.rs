//! A guard's rules among senders, strangers, an operator, a store, a clock and a model of Hermes.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use proptest::sample::Index;

use super::hermes::{Hermes, Mood};
use super::{Door, finish};
use crate::config::Config;
use crate::delivery::tests::{Attempt, Delivery, DeliveryId, PendingVerdict, Queue, Step};
use crate::delivery::{self, Admission, Admitted, Operator};
use crate::hermes::plugin::Tracking;
use crate::hermes::webhook::{OutboundRequest, Verdict};
use crate::history::History;
use crate::scheme::{Draft, Place};
use crate::time::Time;

pub(super) const EVENTS: usize = 4;
/// The route's filter drops this event.
pub(super) const UNWANTED: usize = 2;
/// A careless sender gives this event the ID of event 0.
pub(super) const TWIN: usize = 3;
const LEASE: Duration = Duration::from_secs(10);
/// A clock that is wrong for much longer is believed.
const MAX_WRONG_CLOCK: Duration = Duration::from_mins(30);

#[derive(Clone, Debug)]
pub(super) enum Action {
    /// The sender signs an event afresh and sends it, whatever it has been told before.
    Send(usize, Fate),
    /// A stranger sends a request again, perhaps under some event's ID or as another event type.
    Replay {
        request: Index,
        id: Option<usize>,
        relabel: bool,
        fate: Fate,
    },
    Work(Fate),
    /// Something that was held up arrives.
    Arrive(Index),
    Wait(u64),
    RestartHermes,
    /// `kill -9`, and a new start.
    RestartGuard,
    StoreGoes,
    StoreReturns,
    /// The system's clock is this many seconds off from now on.
    SetClock(i64),
    Retry(Index),
    Forget(Index),
    Pause(bool),
}

/// What becomes of an attempt, if the action leads to one.
pub(super) type Fate = (Mood, Mishap);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mishap {
    None,
    /// The guard gives up on a request that may yet arrive.
    SlowRequest,
    /// Or the replica that has it is cut off from the store.
    SlowAnswer,
    /// A proxy gives this in its place.
    LostAnswer(Verdict),
    StoreGoes,
    KilledBeforeSending,
    KilledAfterSending,
}

enum Held {
    Request { call: usize, mood: Mood, sent: Time },
    Answer(Flight),
}

struct Flight {
    call: usize,
    attempt: Attempt,
    /// When its lease ends.
    until: Time,
    /// `doubtful_body`, if a sender waits for the answer.
    request: Option<bool>,
}

pub(super) struct World {
    door: Door,
    config: Arc<Config>,
    history: History,
    has_ids: bool,
    hermes: Hermes,
    /// Takes out the guard's care for a 502 that the store could not take.
    pub drops_502s: bool,
    captured: Vec<(usize, Draft)>,
    held: Vec<Held>,
    /// The verdicts that wait for the store, each with its call.
    unrecorded: Vec<(usize, Attempt, Verdict)>,
    /// The events that were answered 2xx on the strength of the queue.
    promised: BTreeSet<usize>,
    /// The deliveries that have been sent, each with its event.
    sent: Vec<(usize, DeliveryId)>,
    has_forgotten: bool,
    clock_wrong_since: Option<Time>,
}

impl World {
    pub(super) fn new(config: Arc<Config>, has_ids: bool, is_deliver_only: bool) -> Self {
        Self {
            door: Door::new(config.routes["r"].clone()),
            config,
            history: History::in_memory(),
            has_ids,
            hermes: Hermes { is_deliver_only, ..Hermes::default() },
            drops_502s: false,
            captured: Vec::new(),
            held: Vec::new(),
            unrecorded: Vec::new(),
            promised: BTreeSet::new(),
            sent: Vec::new(),
            has_forgotten: false,
            clock_wrong_since: None,
        }
    }

    pub(super) fn act(&mut self, action: Action) {
        let now = self.door.now();
        match action {
            Action::Send(n, fate) => {
                let id = self.has_ids.then(|| self.id(n));
                let draft = self.door.sign(id.as_deref(), &format!("{{\"n\":{n}}}"));
                if self.request(n, &draft, fate) {
                    self.captured.push((n, draft));
                }
            }
            // Whoever has seen a token needs no replay, and what is forgotten can be replayed.
            Action::Replay { .. }
                if self.captured.is_empty() || self.door.route.scheme().is_token() || self.has_forgotten => {}
            Action::Replay { request, id, relabel, fate } => self.replay(request, id, relabel, fate),
            Action::Work(fate) => self.work(fate),
            Action::Arrive(_) if self.held.is_empty() => self.record_unrecorded(),
            Action::Arrive(which) => match self.held.remove(which.index(self.held.len())) {
                // Hermes checks the guard's timestamp.
                Held::Request { sent, .. } if now.since(sent) > Duration::from_mins(5) => {}
                Held::Request { call, mood, .. } => self.hermes.receive(call, mood, now),
                Held::Answer(flight) => self.land(flight, None),
            },
            Action::Wait(seconds) => {
                self.record_unrecorded();
                let then = now + Duration::from_secs(seconds);
                if self.clock_wrong_since.is_some_and(|since| then.since(since) > MAX_WRONG_CLOCK) {
                    self.act(Action::StoreReturns);
                    self.act(Action::SetClock(0));
                }
                self.door.wait(seconds);
            }
            Action::RestartHermes => {
                self.hermes.restart(now);
                self.held.retain(|held| matches!(held, Held::Answer(_)));
            }
            Action::RestartGuard => {
                self.held.retain(|held| matches!(held, Held::Request { .. }));
                for (_, attempt, verdict) in &mut self.unrecorded {
                    let name = PendingVerdict::new(Path::new(""), "r", attempt, *verdict).name();
                    *attempt = PendingVerdict::parse(Path::new(""), &name).unwrap().attempt;
                }
                self.door.store = self.door.store.restarted();
                self.record_unrecorded();
            }
            Action::StoreGoes => self.door.machine.lock().is_store_away = true,
            Action::StoreReturns => self.door.machine.lock().is_store_away = false,
            Action::SetClock(offset) => self.set_clock(offset),
            Action::Retry(_) | Action::Forget(_) if self.sent.is_empty() => {}
            Action::Retry(which) => self.retry(which),
            Action::Forget(which) => self.forget(which),
            Action::Pause(paused) => drop(finish(self.operator().pause(None, paused))),
        }
    }

    /// All is well from here on. The queue keeps its promises, and no replay has spoilt an ID.
    pub(super) fn recover(&mut self) {
        let well = (Mood::Well, Mishap::None);
        self.held.retain(|held| matches!(held, Held::Answer(_)));
        self.act(Action::StoreReturns);
        self.act(Action::Pause(false));
        // The slow answers come only when others have taken over.
        for _ in 0..2 {
            for action in [Action::Wait(61), Action::Work(well)].iter().cycle().take(4 * EVENTS) {
                self.act(action.clone());
            }
            for held in std::mem::take(&mut self.held) {
                if let Held::Answer(flight) = held {
                    self.land(flight, None);
                }
            }
        }
        for &n in &self.promised {
            if !self.is_ignored(n) && !self.is_parked(n) {
                self.assert_taken(n);
            }
        }
        let ids = BTreeSet::from_iter(self.sent.iter().map(|&(_, id)| id));
        let parked =
            ids.into_iter().filter_map(|id| self.delivery(id)).filter(|it| it.state().is_parked()).count();
        let queue = self.door.transact(|txn, _| Queue::load(txn));
        assert_eq!((queue.waiting, queue.parked), (0, parked as u64));

        // Hermes holds the ID of an unconfirmed event for an hour.
        if parked == 0 {
            for action in [Action::SetClock(0), Action::Wait(3600), Action::Send(1, well)] {
                self.act(action);
            }
            self.work(well);
            self.assert_taken(1);
        }
    }

    /// Only where no signature covers the ID can the guard tell two events under one apart.
    fn id(&self, n: usize) -> String {
        let scheme = self.door.route.scheme();
        let careless = scheme.id.iter().any(|place| !scheme.covers(place)) && !scheme.retries_change_body;
        format!("evt_{}", if careless && n == TWIN { 0 } else { n })
    }

    fn replay(&mut self, request: Index, id: Option<usize>, relabel: bool, fate: Fate) {
        let (n, mut draft) = request.get(&self.captured).clone();
        if let Some((place @ Place::Header(_), id)) = self.door.route.id.first().zip(id) {
            draft.put(place, &self.id(id)).unwrap();
        }
        let calls = self.hermes.calls.len();
        let label = self.door.route.event.first().filter(|place| matches!(place, Place::Header(_)));
        let relabelled = label.filter(|_| relabel).map(|place| draft.put(place, "other")).is_some();
        self.request(n, &draft, fate);
        assert!(!relabelled || self.hermes.calls.len() == calls, "a stranger chose the event type");
    }

    /// Returns whether the store saw it.
    fn request(&mut self, n: usize, draft: &Draft, fate: Fate) -> bool {
        let Some(event) = self.door.receive(draft) else { return false };
        let Ok(Admitted { admission, .. }) =
            self.door.try_transact(move |txn, route| delivery::admit(txn, route, &event, Tracking::Absent))
        else {
            return false;
        };
        let Some(admission) = admission else { return true };
        match admission {
            Admission::Forward { attempt, doubtful_body, .. } => {
                self.fly(n, attempt, Some(doubtful_body), fate)
            }
            Admission::Ignored(_) => assert!(self.is_ignored(n), "no rule ignored event {n}"),
            Admission::Queued(_) => _ = self.promised.insert(n),
            Admission::Duplicate(_) if self.door.route.is_queued() => {
                assert!(
                    self.promised.contains(&n) || self.has_forgotten,
                    "event {n} is a duplicate of nothing"
                );
            }
            Admission::Duplicate(_) => self.assert_taken(n),
            Admission::Refused(_) => {}
        }
        true
    }

    fn work(&mut self, fate: Fate) {
        match self.door.step() {
            Ok(Step::Send(delivery, attempt)) => {
                let request: OutboundRequest =
                    finish(self.door.store.load("r", &delivery.id)).unwrap().unwrap();
                let n = serde_json::from_slice::<serde_json::Value>(&request.body).unwrap()["n"].as_u64();
                self.fly(n.unwrap() as usize, attempt, None, fate);
            }
            Ok(Step::Parked(delivery)) => {
                assert!(!delivery.detail.contains("max_age"), "the clock parked it")
            }
            Ok(Step::Gap) => panic!("the queue has lost a place"),
            Ok(Step::Idle | Step::Wait(_) | Step::BudgetSpent(_)) | Err(_) => {}
        }
    }

    fn fly(&mut self, n: usize, attempt: Attempt, request: Option<bool>, (mood, mishap): Fate) {
        assert_ne!(n, UNWANTED, "it got past the filter");
        self.sent.push((n, attempt.delivery));
        let (call, now) = (self.hermes.expect(n, &attempt.upstream_id), self.door.now());
        let flight = Flight { call, attempt, until: now + LEASE, request };
        match mishap {
            Mishap::KilledBeforeSending => {}
            Mishap::SlowRequest => self.held.push(Held::Request { call, mood, sent: now }),
            _ => self.hermes.receive(call, mood, now),
        }
        match mishap {
            Mishap::None => self.land(flight, None),
            Mishap::StoreGoes => {
                self.act(Action::StoreGoes);
                self.land(flight, None);
            }
            Mishap::SlowRequest => self.land(flight, Some(Verdict::Unknown)),
            Mishap::LostAnswer(instead) => self.land(flight, Some(instead)),
            Mishap::SlowAnswer => self.held.push(Held::Answer(flight)),
            Mishap::KilledBeforeSending | Mishap::KilledAfterSending => self.act(Action::RestartGuard),
        }
    }

    /// The guard has Hermes's answer, or something `instead` of it.
    fn land(&mut self, Flight { call, attempt, until, request }: Flight, instead: Option<Verdict>) {
        let begun = self.hermes.calls.len();
        let truth = &mut self.hermes.calls[call];
        let (n, verdict) = (truth.event, instead.unwrap_or(truth.verdict));
        if instead.is_none() && verdict != Verdict::Foreign && self.door.now() < until {
            truth.heard = Some(begun);
        }
        match self.record(call, &attempt, verdict) {
            Some(true) if verdict == Verdict::Duplicate && request == Some(false) => self.assert_taken(n),
            None if self.drops_502s && verdict == Verdict::Undelivered => {}
            None => self.unrecorded.push((call, attempt, verdict)),
            _ => {}
        }
    }

    /// Returns whether the verdict stands as it is, or `None` while the store is away.
    fn record(&mut self, call: usize, attempt: &Attempt, verdict: Verdict) -> Option<bool> {
        let settled = self.door.try_settle(attempt, verdict).ok()?;
        // However late, a success or a 502 is acted on.
        if matches!(verdict, Verdict::Accepted | Verdict::Delivered | Verdict::Undelivered) {
            self.hermes.has_shown_itself |=
                self.hermes.is_deliver_only && self.delivery(attempt.delivery).is_some();
            let begun = self.hermes.calls.len();
            self.hermes.calls[call].heard.get_or_insert(begun);
        }
        Some(!settled.is_unconfirmed)
    }

    fn record_unrecorded(&mut self) {
        for (call, attempt, verdict) in std::mem::take(&mut self.unrecorded) {
            if self.record(call, &attempt, verdict).is_none() {
                self.unrecorded.push((call, attempt, verdict));
            }
        }
    }

    /// A step back ends every lease.
    fn set_clock(&mut self, offset: i64) {
        self.record_unrecorded();
        if !self.unrecorded.is_empty() {
            return;
        }
        for held in &mut self.held {
            if let Held::Answer(flight) = held {
                flight.until = Time::default();
            }
        }
        self.clock_wrong_since = (offset != 0).then(|| self.clock_wrong_since.unwrap_or(self.door.now()));
        self.door.machine.lock().clock_offset = offset;
        self.door.wait(0);
    }

    fn retry(&mut self, which: Index) {
        let key = which.get(&self.sent).1.to_string();
        // Of twins, the record holds the later.
        let last = self.hermes.calls.iter().rfind(|call| call.id.starts_with(&key)).unwrap();
        let (n, before) = (last.event, last.id.clone());
        if let Ok(row) = finish(self.operator().change(delivery::Action::Retry, "r", &key))
            && row.upstream_id != before
        {
            self.excuse(n);
        }
    }

    fn forget(&mut self, which: Index) {
        let &(n, id) = which.get(&self.sent);
        // A request that is still in flight would be answered from a record that is gone.
        let is_quiet = self.unrecorded.is_empty() && self.held.is_empty();
        if is_quiet && finish(self.operator().change(delivery::Action::Forget, "r", &id.to_string())).is_ok()
        {
            self.has_forgotten = true;
            // One record may have stood for both twins.
            for n in Vec::from_iter((0..EVENTS).filter(|&other| self.id(other) == self.id(n))) {
                self.excuse(n);
                self.promised.remove(&n);
            }
        }
    }

    fn excuse(&mut self, n: usize) {
        self.hermes.calls.iter_mut().filter(|call| call.event == n).for_each(|call| call.is_excused = true);
    }

    fn operator(&self) -> Operator<'_> {
        Operator { store: &self.door.store, config: &self.config, history: &self.history }
    }

    fn assert_taken(&self, n: usize) {
        assert!(self.hermes.has_taken(n), "event {n} is lost: {:#?}", self.hermes.calls);
    }

    fn is_ignored(&self, n: usize) -> bool {
        n == UNWANTED || self.hermes.said(n, Verdict::Ignored).next().is_some()
    }

    fn is_parked(&self, n: usize) -> bool {
        let sent = self.sent.iter().filter(|&&(event, _)| event == n);
        sent.filter_map(|&(_, id)| self.delivery(id)).any(|delivery| delivery.state().is_parked())
    }

    fn delivery(&self, id: DeliveryId) -> Option<Delivery> {
        self.door.transact(move |txn, _| txn.get(&id))
    }
}
