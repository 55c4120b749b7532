//! The identity rules, from a signed request to Hermes's answer, on a simulated clock.

mod hermes;
mod simulation;
mod world;

use std::net::Ipv4Addr;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;

use super::event::describe;
use crate::config::{Config, Route};
use crate::delivery::tests::{Attempt, Settled, Step, step};
use crate::delivery::{self, Admission, Event, settle};
use crate::hermes::health::Readiness;
use crate::hermes::plugin::Tracking;
use crate::hermes::webhook::{Reply, Verdict};
use crate::outcome::Outcome;
use crate::payload::Payload;
use crate::scheme::Draft;
use crate::store::tests::simulated::Machine;
use crate::store::{Durability, ErrorKind, Result, Store, Txn};
use crate::time::Time;

/// One route of a guard, less its sockets.
struct Door {
    route: Arc<Route>,
    store: Store,
    machine: Arc<Mutex<Machine>>,
}

impl Door {
    fn new(route: Arc<Route>) -> Self {
        let machine = Arc::<Mutex<Machine>>::default();
        Self { route, store: Store::simulated(machine.clone()), machine }
    }

    fn with(keys: &str) -> Self {
        Self::new(Config::with_route(keys).routes["r"].clone())
    }

    fn now(&self) -> Time {
        self.machine.lock().now()
    }

    fn wait(&self, seconds: u64) {
        self.machine.lock().wait(Duration::from_secs(seconds));
    }

    /// As the route's sender would, now.
    fn sign(&self, id: Option<&str>, body: &str) -> Draft {
        let mut draft = Draft::new("", body.to_owned());
        for (places, text) in [(&self.route.id, id), (&self.route.event, Some("push"))] {
            if let Some((place, text)) = places.first().zip(text) {
                draft.put(place, text).unwrap();
            }
        }
        self.route.scheme().sign(&self.route.verifier.credentials[0], draft, self.now()).unwrap()
    }

    fn receive(&self, draft: &Draft) -> Option<Arc<Event>> {
        let verified =
            self.route.verifier.check(&draft.request(), &draft.body, self.machine.lock().wall()).ok()?;
        let payload = Payload::read(verified.body.clone(), &draft.headers, false).unwrap();
        Some(describe(&self.route, &draft.headers, Ipv4Addr::LOCALHOST.into(), &verified, payload).into())
    }

    fn event(&self, id: &str, body: &str) -> Arc<Event> {
        self.receive(&self.sign(Some(id), body)).unwrap()
    }

    fn admit(&self, event: &Arc<Event>) -> Admission {
        let event = event.clone();
        self.transact(move |txn, route| delivery::admit(txn, route, &event, Tracking::Absent))
            .admission
            .expect("no copy is in flight")
    }

    fn step(&self) -> Result<Step> {
        self.try_transact(|txn, route| step(txn, route, &Readiness::READY))
    }

    fn try_settle(&self, attempt: &Attempt, verdict: Verdict) -> Result<Settled> {
        let (attempt, reply) = (attempt.clone(), Reply::of(verdict));
        self.try_transact(move |txn, route| settle(txn, route, &attempt, &reply))
    }

    /// Returns the ID that Hermes saw.
    #[track_caller]
    fn forward(&self, event: &Arc<Event>, verdict: Verdict) -> String {
        let Admission::Forward { attempt, .. } = self.admit(event) else { panic!("it was not forwarded") };
        self.try_settle(&attempt, verdict).unwrap();
        attempt.upstream_id
    }

    #[track_caller]
    fn send_queued(&self, verdict: Verdict) {
        let Ok(Step::Send(_, attempt)) = self.step() else { panic!("nothing is due") };
        self.try_settle(&attempt, verdict).unwrap();
    }

    fn refusal(&self, event: &Arc<Event>) -> Option<Outcome> {
        if let Admission::Refused(refusal) = self.admit(event) { Some(refusal.outcome) } else { None }
    }

    fn transact<T: Send + 'static>(
        &self,
        work: impl Fn(&mut Txn, &Route) -> Result<T> + Send + Sync + 'static,
    ) -> T {
        self.try_transact(work).unwrap()
    }

    fn try_transact<T: Send + 'static>(
        &self,
        work: impl Fn(&mut Txn, &Route) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let route = self.route.clone();
        let result = finish(self.store.transact("r", Durability::ProcessCrash, move |txn| work(txn, &route)));
        // Any other error, such as a move that a state does not allow, is a fault in the rules.
        result.inspect_err(|error| assert_eq!(error.kind, ErrorKind::Unavailable, "{error}"))
    }
}

fn finish<T>(call: impl Future<Output = T>) -> T {
    let Poll::Ready(result) = pin!(call).poll(&mut Context::from_waker(Waker::noop())) else {
        panic!("a simulated store does not wait")
    };
    result
}

const A: &str = r#"{"n":1}"#;
const B: &str = r#"{"n":2}"#;

#[test]
fn the_upstream_id_changes_after_a_5xx_unless_an_earlier_attempt_may_have_run() {
    use Verdict::{Crashed, Limited, Rejected, TooLarge, Undelivered, Unknown, Unparsable, Unreachable};
    let cases: [(&[Verdict], bool); 7] = [
        (&[Unreachable, Limited, Rejected, TooLarge, Unparsable, Unknown], false),
        (&[Crashed], true),
        (&[Undelivered], true),
        (&[Unreachable, Crashed], true),
        (&[Unknown, Crashed], false),
        (&[Unknown, Unreachable, Crashed, Crashed], false),
        (&[Unknown, Undelivered], true),
    ];
    for (verdicts, changes) in cases {
        let door = Door::with("scheme = 'github'");
        let event = door.event("1", A);
        let ids: Vec<_> = verdicts.iter().map(|&verdict| door.forward(&event, verdict)).collect();
        assert!(ids.iter().all(|id| *id == ids[0]), "{verdicts:?}");
        assert_eq!(door.forward(&event, Verdict::Accepted) != ids[0], changes, "{verdicts:?}");
    }
}

#[test]
fn a_request_that_dawdles_until_its_record_has_expired_is_stale() {
    let door = Door::with("scheme = 'hermes-v2'\ndedupe_window = '1s'");
    let event = door.event("1", A);
    door.forward(&event, Verdict::Accepted);
    door.wait(300);
    assert!(matches!(door.admit(&event), Admission::Duplicate(_)));
    door.wait(100);
    assert_eq!(door.refusal(&event), Some(Outcome::StaleTimestamp));
}

#[test]
fn what_hermes_ignored_is_put_to_it_again_after_a_minute() {
    let door = Door::with("scheme = 'github'");
    let event = door.event("1", A);
    door.forward(&event, Verdict::Ignored);
    door.wait(59);
    assert!(matches!(door.admit(&event), Admission::Ignored(_)));
    door.wait(1);
    door.forward(&event, Verdict::Accepted);
}

#[test]
fn another_body_is_not_ignored_for_sharing_the_id_of_one_that_was() {
    let door = Door::with("scheme = 'github'");
    door.forward(&door.event("1", A), Verdict::Ignored);
    assert!(matches!(door.admit(&door.event("1", B)), Admission::Forward { .. }));
}

#[test]
fn another_body_is_not_queued_under_an_id_that_hermes_may_have_run() {
    let door = Door::with("scheme = 'github'\ndelivery = 'queued'");
    door.admit(&door.event("1", A));
    for verdict in [Verdict::Unknown, Verdict::Ignored] {
        door.send_queued(verdict);
        door.wait(61);
    }
    assert_eq!(door.refusal(&door.event("1", B)), Some(Outcome::IdConflict));
    assert!(matches!(door.admit(&door.event("1", A)), Admission::Queued(_)));
}

#[test]
fn an_event_that_a_replay_put_in_the_queue_is_known_by_its_own_id_while_it_waits() {
    let door =
        Door::with("scheme = 'hermes-v2'\ndelivery = 'queued'\ndedupe_window = '1m'\nqueue.max_events = 1");
    door.admit(&door.event("first", B));
    assert_eq!(door.refusal(&door.event("own", A)), Some(Outcome::QueueFull));
    door.send_queued(Verdict::Accepted);
    assert!(matches!(door.admit(&door.event("a stranger's", A)), Admission::Queued(_)));
    door.wait(3600);
    assert!(matches!(door.admit(&door.event("own", A)), Admission::Duplicate(_)));
}

#[test]
fn what_is_held_is_bounded_in_bytes_and_makes_room_when_it_expires() {
    let door = Door::with("scheme = 'github'\ndelivery = 'queued'\ndedupe_window = '1h'");
    let is_held = |event: Event| {
        door.transact(move |txn, route| delivery::admit(txn, route, &event, Tracking::Absent)).is_held
    };
    // The size that counts is the request's, so the signed body can stay small.
    let padding = bytes::Bytes::from(vec![b' '; 3 << 20]);
    let twins_held = |n: usize, round: usize| {
        let body = format!(r#"{{"n":{n}}}"#);
        door.admit(&door.event(&n.to_string(), &body));
        let twin = |id| {
            let mut twin = Event::clone(&door.event(&format!("{n}-{round}-{id}"), &body));
            twin.request.body = padding.clone();
            twin
        };
        (0..3).filter(|&id| is_held(twin(id))).count()
    };
    assert_eq!(Vec::from_iter((0..12).map(|n| twins_held(n, 0))), [2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 0]);
    door.wait(3601);
    assert_eq!(twins_held(0, 1), 2);
}

#[test]
fn a_trusted_twin_is_known_for_its_own_replay_window() {
    let door = Door::with(
        "scheme = 'github'\ntrust_from = ['127.0.0.1']\ndedupe_window = '1m'\nreplay_window = '1h'",
    );
    door.forward(&door.event("1", A), Verdict::Accepted);
    door.wait(3000);
    door.forward(&door.event("2", A), Verdict::Accepted);
    door.wait(300);
    assert!(matches!(door.admit(&door.event("1", A)), Admission::Duplicate(_)));
    door.wait(3000);
    let mut strangers = Event::clone(&door.event("3", A));
    Arc::make_mut(&mut strangers.identity).is_trusted = false;
    assert_eq!(door.refusal(&strangers.into()), Some(Outcome::Replay));
}
