//! One event, one run; and no 2xx for an event that is lost: whatever senders, strangers, the
//! network and Hermes do, in whatever order.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::Door;
use super::hermes::{Hermes, Mood};
use crate::config::{Config, Delivery, Route};
use crate::delivery::{Attempt, State};
use crate::hermes::webhook::Verdict;
use crate::queue::{self, Step};
use crate::scheme::{Draft, Place};
use crate::time::Time;
use crate::webhook::admission::Admission;
use crate::webhook::event::Event;

/// Every way in which a sender may name and sign its events, and whether it gives them IDs.
const SENDERS: [(&str, bool); 9] = [
    ("hermes-v2", true),
    ("hermes-v1", false),
    ("github", true),
    ("gitlab", true),
    ("gitlab-token", true),
    ("stripe", true),
    ("linear", true),
    ("meta", false),
    ("zoom", false),
];

const EVENTS: usize = 4;
/// The route's filter drops this event.
const UNWANTED: usize = 2;
/// A careless sender gives this event the ID of event 0.
const TWIN: usize = 3;
const LEASE: Duration = Duration::from_secs(10);

static ROUTES: LazyLock<Vec<(Arc<Route>, bool)>> = LazyLock::new(|| {
    let route = |(scheme, has_ids), delivery| {
        let limits = format!(
            "rate = '12/min'\nburst = 4\nqueue = {{ max_events = 2, max_age = '4d' }}\nexclude.n = {UNWANTED}"
        );
        let config = Config::with_route(&format!("scheme = '{scheme}'\ndelivery = '{delivery}'\n{limits}"));
        (config.routes["r"].clone(), has_ids)
    };
    SENDERS.into_iter().flat_map(|sender| [route(sender, "direct"), route(sender, "queued")]).collect()
});

#[derive(Clone, Debug)]
enum Action {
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
}

/// What becomes of an attempt, if the action leads to one.
type Fate = (Mood, Mishap);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    None,
    /// The guard gives up on a request that may yet arrive.
    SlowRequest,
    SlowAnswer,
    LostAnswer,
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
    began: Time,
    /// The request that waits for the answer, and `doubtful_body`. A worker's flight has none.
    request: Option<(Arc<Event>, bool)>,
}

struct World {
    door: Door,
    has_ids: bool,
    hermes: Hermes,
    captured: Vec<(usize, Draft)>,
    held: Vec<Held>,
    /// The events that were answered 2xx on the strength of the queue.
    promised: BTreeSet<usize>,
    /// The deliveries that a worker has taken up, each with its event.
    taken_up: Vec<(usize, String)>,
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_event_runs_at_most_once_and_a_2xx_is_never_for_one_that_is_lost(
        route in 0..2 * SENDERS.len(),
        actions in prop::collection::vec(action(), 1..40),
    ) {
        let mut world = World::new(&ROUTES[route]);
        actions.into_iter().for_each(|action| world.act(action));
        world.recover();
    }
}

fn action() -> impl Strategy<Value = Action> {
    use Verdict::{Crashed, Ignored, Limited, Undelivered, Unreachable};
    let mood = prop_oneof![
        Just(Mood::Well),
        select(&[Unreachable, Limited, Ignored, Crashed]).prop_map(Mood::TurnsAway),
        select(&[Undelivered, Crashed]).prop_map(Mood::Fails),
    ];
    let mishaps = &[
        Mishap::SlowRequest,
        Mishap::SlowAnswer,
        Mishap::LostAnswer,
        Mishap::KilledBeforeSending,
        Mishap::KilledAfterSending,
    ];
    let fate = (mood, prop_oneof![Just(Mishap::None), select(mishaps)]).boxed();
    let replay = (any::<Index>(), prop::option::of(0..=EVENTS), prop::bool::weighted(0.2), fate.clone());
    prop_oneof![
        6 => (select(&[0, 0, 0, 1, UNWANTED, TWIN, TWIN]), fate.clone()).prop_map(|(n, fate)| Action::Send(n, fate)),
        3 => replay.prop_map(|(request, id, relabel, fate)| Action::Replay { request, id, relabel, fate }),
        3 => fate.prop_map(Action::Work),
        2 => any::<Index>().prop_map(Action::Arrive),
        4 => select(&[1, 11, 11, 61, 300, 3600]).prop_map(Action::Wait),
        1 => Just(Action::RestartHermes),
    ]
}

impl World {
    fn new((route, has_ids): &(Arc<Route>, bool)) -> Self {
        Self {
            door: Door::new(route.clone()),
            has_ids: *has_ids,
            hermes: Hermes::default(),
            captured: Vec::new(),
            held: Vec::new(),
            promised: BTreeSet::new(),
            taken_up: Vec::new(),
        }
    }

    fn act(&mut self, action: Action) {
        let now = self.door.now();
        match action {
            Action::Send(n, fate) => {
                let id = self.has_ids.then(|| self.id(n));
                let draft = self.door.sign(id.as_deref(), &format!("{{\"n\":{n}}}"));
                self.request(n, &draft, fate);
                self.captured.push((n, draft));
            }
            // Whoever has seen a token needs no replay.
            Action::Replay { .. } if self.captured.is_empty() || self.door.route.scheme().is_token() => {}
            Action::Replay { request, id, relabel, fate } => {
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
            Action::Work(fate) => {
                if let Step::Send(delivery, attempt, parcel) = self.door.transact(queue::step) {
                    let n = serde_json::from_slice::<serde_json::Value>(&parcel.body).unwrap()["n"].as_u64();
                    self.taken_up.push((n.unwrap() as usize, delivery.key));
                    self.fly(n.unwrap() as usize, attempt, None, fate);
                }
            }
            Action::Arrive(_) if self.held.is_empty() => {}
            Action::Arrive(which) => match self.held.remove(which.index(self.held.len())) {
                // Hermes checks the guard's timestamp.
                Held::Request { sent, .. } if now.since(sent) > Duration::from_mins(5) => {}
                Held::Request { call, mood, .. } => self.hermes.receive(call, mood, now),
                Held::Answer(flight) => self.land(flight, true),
            },
            Action::Wait(seconds) => self.door.wait(seconds),
            Action::RestartHermes => {
                self.hermes.restart(now);
                self.held.retain(|held| matches!(held, Held::Answer(_)));
            }
        }
    }

    /// Only where no signature covers the ID can the guard tell two events under one apart.
    fn id(&self, n: usize) -> String {
        let scheme = self.door.route.scheme();
        let careless = scheme.id.iter().any(|place| !scheme.covers(place)) && !scheme.retries_change_body;
        format!("evt_{}", if careless && n == TWIN { 0 } else { n })
    }

    fn request(&mut self, n: usize, draft: &Draft, fate: Fate) {
        let Some(event) = self.door.receive(draft) else { return };
        match self.door.admit(&event) {
            Admission::Forward { attempt, doubtful_body } => {
                self.fly(n, attempt, Some((event, doubtful_body)), fate)
            }
            Admission::Ignored(_) => assert!(self.is_ignored(n), "no rule ignored event {n}"),
            Admission::Queued => _ = self.promised.insert(n),
            Admission::Duplicate if self.door.route.delivery == Delivery::Queued => {
                assert!(self.promised.contains(&n), "event {n} is a duplicate of nothing")
            }
            Admission::Duplicate => self.assert_taken(n),
            Admission::InFlight | Admission::Refused(_) => {}
        }
    }

    fn fly(&mut self, n: usize, attempt: Attempt, request: Option<(Arc<Event>, bool)>, (mood, mishap): Fate) {
        assert_ne!(n, UNWANTED, "it got past the filter");
        let (call, now) = (self.hermes.expect(n, &attempt.upstream_id), self.door.now());
        let flight = Flight { call, attempt, began: now, request };
        match mishap {
            Mishap::KilledBeforeSending => {}
            Mishap::SlowRequest => self.held.push(Held::Request { call, mood, sent: now }),
            _ => self.hermes.receive(call, mood, now),
        }
        match mishap {
            Mishap::None => self.land(flight, true),
            Mishap::SlowRequest | Mishap::LostAnswer => self.land(flight, false),
            Mishap::SlowAnswer => self.held.push(Held::Answer(flight)),
            Mishap::KilledBeforeSending | Mishap::KilledAfterSending => {}
        }
    }

    fn land(&mut self, Flight { call, attempt, began, request }: Flight, answered: bool) {
        let begun = self.hermes.calls.len();
        let call = &mut self.hermes.calls[call];
        let (n, verdict) = (call.event, if answered { call.verdict } else { Verdict::Unknown });
        // Past its lease an answer is as good as lost, unless it says that a direct forward ran.
        let in_time = self.door.now().since(began) < LEASE;
        let heard = answered && (in_time || (request.is_some() && verdict == Verdict::Accepted));
        call.heard = heard.then_some(begun);

        let Some((event, doubtful_body)) = request else { return self.door.settle_queued(&attempt, verdict) };
        self.door.settle(&event, &attempt, verdict);
        if verdict == Verdict::Duplicate && !doubtful_body {
            self.assert_taken(n);
        }
    }

    /// All is well from here on. The queue keeps its promises, and no replay has spoilt an ID.
    fn recover(&mut self) {
        let well = (Mood::Well, Mishap::None);
        self.held.clear();
        for action in [Action::Wait(61), Action::Work(well)].iter().cycle().take(2 * EVENTS) {
            self.act(action.clone());
        }
        for &n in &self.promised {
            if !self.is_ignored(n) && !self.is_parked(n) {
                self.assert_taken(n);
            }
        }
        if !self.taken_up.iter().any(|&(n, _)| self.is_parked(n)) {
            for action in [Action::Wait(61), Action::Send(1, well), Action::Work(well)] {
                self.act(action);
            }
            self.assert_taken(1);
        }
    }

    fn assert_taken(&self, n: usize) {
        assert!(self.hermes.has_taken(n), "event {n} is lost: {:#?}", self.hermes.calls);
    }

    fn is_ignored(&self, n: usize) -> bool {
        n == UNWANTED || self.hermes.said(n, Verdict::Ignored).next().is_some()
    }

    fn is_parked(&self, n: usize) -> bool {
        self.taken_up.iter().filter(|(event, _)| *event == n).cloned().any(|(_, key)| {
            let delivery = self.door.transact(move |txn, _| txn.get::<crate::delivery::Delivery>(&key));
            delivery.is_some_and(|delivery| delivery.state == State::Parked)
        })
    }
}
