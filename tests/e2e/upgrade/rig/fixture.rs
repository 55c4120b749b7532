//! What is in `tests/fixtures/format-1`, and how a test tells that all of it is there.

use std::fs;
use std::path::PathBuf;

use super::{Engine, Hermes, Rig, call};
use crate::support::*;

pub const CLIENTS: &str = "
    hermes.api_key = { value = 'the-key-that-only-hermes-and-the-guard-hold' }
    [clients]
    owner = { key = { value = 'the-key-of-the-client-owner' } }
    other = { key = { value = 'the-key-of-the-client-other' } }
    spent = { key = { value = 'the-key-of-the-client-spent' }, rate = '1/day' }
";

pub const ROUTES: &str = "
    [defaults]
    scheme = 'github'
    [routes]
    orders = { delivery = 'queued', events = ['push'] }
    flaky = { delivery = 'queued' }
    paced = { delivery = 'queued', rate = '1/hour' }
    direct = {}
    limited = { rate = '1/day' }
";

/// An event, by its route and its number.
#[derive(Clone, Copy, Debug)]
pub struct Event(pub &'static str, pub u64);

// `orders` is paused.
pub const DELIVERED: Event = Event("orders", 1);
pub const IGNORED: Event = Event("orders", 2);
/// It came as a `star`.
pub const FILTERED: Event = Event("orders", 3);
/// Hermes failed on it five times.
pub const PARKED: Event = Event("orders", 4);
/// It was on its way to Hermes when the guard was killed.
pub const SENDING: Event = Event("orders", 5);
/// The second has a body of several pages. On SQLite, the third is only in the `-wal` file.
pub const WAITING: [Event; 3] = [Event("orders", 6), Event("orders", 7), Event("orders", 8)];
/// It waits on a paused route, after four failures.
pub const FAILING: Event = Event("flaky", 10);
/// The first was delivered, and the second waits for the rate.
pub const PACED: [Event; 2] = [Event("paced", 20), Event("paced", 21)];
pub const DIRECT_DELIVERED: Event = Event("direct", 30);
pub const DIRECT_FAILED: Event = Event("direct", 31);
/// Hermes's answer was lost.
pub const DIRECT_UNKNOWN: Event = Event("direct", 32);
/// It was on its way to Hermes when the guard was killed.
pub const DIRECT_SENDING: Event = Event("direct", 33);
/// The first was delivered, and the second refused for the rate.
pub const LIMITED: [Event; 2] = [Event("limited", 40), Event("limited", 41)];

/// The events whose bodies are kept.
pub const WITH_BODIES: [Event; 10] =
    [DELIVERED, IGNORED, PARKED, SENDING, WAITING[0], WAITING[1], WAITING[2], FAILING, PACED[0], PACED[1]];

/// IDs and bodies are padded, so that one event's can take the place of another's in a record.
impl Event {
    pub fn id(self) -> String {
        format!("event-{:08}", self.1)
    }

    /// Parsing it and writing it again would change it.
    pub fn body(self) -> String {
        let repeats = if self.1 == WAITING[1].1 { 500 } else { 1 };
        format!("{{\"n\": {:<8},\t\"text\": \"{}\"}}\r\n", self.1, "\\u00e9 é ".repeat(repeats))
    }

    pub fn hook(self) -> Hook {
        github(self.0, self.body(), &self.id())
    }

    /// The same signed bytes, under another ID.
    pub fn replay(self) -> Hook {
        self.hook().with("X-GitHub-Delivery", "another-id")
    }

    /// The route and the ID, as a command takes them.
    pub fn arguments(self) -> String {
        format!("{} {}", self.0, self.id())
    }
}

pub fn answered_call() -> Hook {
    call("owner", "Summarise order 1042", "answered")
}

/// It was on its way to Hermes when the guard was killed.
pub fn cut_off_call() -> Hook {
    call("owner", Hermes::NO_ANSWER, "cut-off")
}

pub fn path(engine: Engine, name: &str) -> PathBuf {
    let folder = match engine {
        Engine::Sqlite => "sqlite",
        Engine::Redis => "redis",
    };
    project("tests/fixtures/format-1").join(folder).join(name)
}

/// What the release printed for `deliveries list --json`.
pub fn list(engine: Engine) -> Vec<Value> {
    serde_json::from_slice(&fs::read(path(engine, "deliveries.json")).unwrap()).unwrap()
}

/// One field of the release's row for `event`.
pub fn listed(engine: Engine, event: Event, field: &str) -> String {
    let row = list(engine).into_iter().find(|row| row["id"] == event.id()).unwrap();
    row[field].as_str().unwrap().into()
}

/// What the release answered to [`answered_call`].
pub fn answer(engine: Engine) -> String {
    fs::read_to_string(path(engine, "answer.json")).unwrap()
}

/// Asserts that `rows` say all that the release's did. They may have more fields.
#[track_caller]
pub fn assert_same_rows(rows: &[Value], released: &[Value]) {
    let ids = |rows: &[Value]| Vec::from_iter(rows.iter().map(|row| row["id"].clone()));
    assert_eq!(ids(rows), ids(released));
    for (row, released) in rows.iter().zip(released) {
        for (field, value) in released.as_object().unwrap() {
            assert_eq!(&row[field], value, "{field} of {released}");
        }
    }
}

/// Each of these leaves the deliveries as they are. All but the first two need a running guard.
impl Rig {
    pub fn assert_lists_as_the_release_did(&self) {
        assert_same_rows(&self.guard.deliveries(""), &list(self.engine));
    }

    pub fn assert_has_bodies(&self, events: &[Event]) {
        for event in events {
            let shown = self.guard.cli(&format!("deliveries show {} --body", event.arguments()));
            assert_eq!(shown.exits(0).stdout, event.body(), "{event:?}");
        }
    }

    pub fn assert_refuses_duplicates_and_replays(&self) {
        for event in [DELIVERED, PARKED, SENDING, FAILING, DIRECT_DELIVERED].into_iter().chain(WAITING) {
            self.guard.send(&event.hook()).is(200, "duplicate");
            self.guard.send(&event.replay()).is(409, "replay");
            let another_body = github(event.0, json!({"not": event.1}).to_string(), &event.id());
            self.guard.send(&another_body).is(409, "id_conflict");
        }
    }

    pub fn assert_rates_are_spent(&self) {
        let answer = self.guard.send(&call("spent", "More", "more"));
        assert_eq!((answer.status, &answer.json()["error"]["code"]), (429, &json!("rate_limited")));
        // Each was a day from its next unit, a few minutes ago.
        for answer in [&answer, self.guard.send(&LIMITED[1].hook()).is(429, "rate_limited")] {
            assert!((85_000..86_400).contains(&answer.retry_after()), "{}", answer.retry_after());
        }
    }

    pub fn assert_replays_the_kept_answer(&self) {
        let again = self.guard.send(&answered_call());
        assert_eq!((again.status, &again.text), (200, &answer(self.engine)));
        assert_eq!(again.header("Idempotency-Replayed"), Some("true"));
        assert_eq!(again.header("Content-Type"), Some("application/json"));
    }

    pub fn assert_response_is_only_its_owners(&self) {
        let answer: Value = serde_json::from_str(&answer(self.engine)).unwrap();
        let url = format!("{}/v1/responses/{}", self.guard.url(), answer["id"].as_str().unwrap());
        let http = self.guard.client_builder().build().unwrap();
        let get = |client| Answer::to(http.get(&url).bearer_auth(format!("the-key-of-the-client-{client}")));
        assert_eq!(["other", "owner"].map(|client| get(client).unwrap().status), [404, 200]);
    }

    pub fn assert_reports_no_loss(&self) {
        let status = self.guard.cli("status").exits(0).stdout;
        assert!(!status.contains("LOST"), "{status}");
        assert!(!self.guard.log().contains("lost its records"), "{}", self.guard.log());
    }
}
