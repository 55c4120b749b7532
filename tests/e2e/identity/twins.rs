//! Known bytes that may be a new event: refused, and held for an operator.

use crate::queue::QUEUED;
use crate::support::*;

/// Event `n` for route `q`, under the sender's ID `id`.
fn hook(n: usize, id: &str) -> Hook {
    github("q", event(n), id)
}

fn held(guard: &Guard) -> Vec<Value> {
    Vec::from_iter(guard.deliveries("--held --limit 1000").iter().map(|row| row["id"].clone()))
}

#[track_caller]
fn is_held(guard: &Guard, hook: &Hook) -> bool {
    guard.send(hook).is(409, "replay").text.contains("deliveries retry")
}

#[test]
fn a_twin_is_refused_and_held_and_runs_once_when_an_operator_says_so() {
    let redis = Redis::start();
    for store in [String::new(), redis.store()] {
        let hermes = Mock::start();
        let guard = Guard::start(&hermes, &format!("{QUEUED}{store}"));
        guard.send(&hook(1, "a")).is(200, "queued");
        for id in ["b", "c", "b"] {
            let answer = guard.send(&hook(1, id));
            assert_has(&answer.is(409, "replay").text, "trust_from");
            assert_has(&answer.text, "deliveries retry");
        }
        guard.await_state("a", "delivered");
        guard.kill();
        guard.run();
        assert_eq!(held(&guard), ["b", "c"]);
        assert_eq!(guard.cli("deliveries show q b --body").exits(0).stdout.trim(), event(1));

        guard.cli("deliveries retry q b").exits(0);
        let by_guards_id = guard.await_state("c", "held")["guard_id"].as_str().unwrap().to_owned();
        guard.cli(&format!("deliveries retry q {by_guards_id}")).exits(0);
        guard.await_state("c", "delivered");
        for id in ["a", "b", "c"] {
            guard.send(&hook(1, id)).is(200, "duplicate");
        }
        guard.cli("deliveries retry --held").says("queued 0 events");
        assert_eq!(guard.status()["queues"][0]["held"], 0);
        assert_eq!(hermes.await_runs(3), [1, 1, 1]);
    }
}

#[test]
fn an_operator_is_told_of_a_held_event_until_it_is_forgotten() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, QUEUED);
    guard.send(&hook(1, "a")).is(200, "queued");
    assert!(is_held(&guard, &hook(1, "b")) && is_held(&guard, &hook(1, "b")));
    guard.cli("status").says("1 HELD").says("deliveries list q --held");
    assert_eq!(guard.status()["concerns"][0]["key"], "held:q");
    assert_eq!(guard.metric("queue_held route=q"), Some(1.0));
    assert_eq!(guard.outcomes("--outcome held"), ["held"]);
    guard.cli("history show b").exits(0).says("held");

    guard.cli("deliveries forget q b").exits(0);
    assert_eq!(guard.status()["concerns"], json!([]));
    assert!(held(&guard).is_empty());
    guard.send(&hook(1, "a")).is(200, "duplicate");
    assert_eq!(hermes.await_runs(1), [1]);
}

#[test]
fn a_retry_by_time_leaves_held_events_alone() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, QUEUED);
    guard.send(&hook(1, "a")).is(200, "queued");
    guard.await_state("a", "delivered");
    assert!(is_held(&guard, &hook(1, "b")));
    guard.cli("deliveries retry q --since 1h").says("queued 1 event again");
    assert_eq!(held(&guard), ["b"]);
}

#[test]
fn a_twin_of_another_type_runs_as_that_type() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("{QUEUED}events = ['push', 'create']"));
    guard.send(&hook(1, "a")).is(200, "queued");
    assert!(is_held(&guard, &hook(1, "b").with("X-GitHub-Event", "create")));
    assert!(!is_held(&guard, &hook(1, "c").with("X-GitHub-Event", "star")), "the filter would drop it");
    guard.cli("deliveries retry q b").exits(0);
    hermes.await_runs(2);
    assert_eq!(hermes.runs()[1].header("X-GitHub-Event"), Some("create"));
}

#[test]
fn with_no_id_and_no_timestamp_a_repeat_is_never_called_a_duplicate() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.q]\nscheme = 'grafana'\ndelivery = 'queued'");
    let alert = Sender::new("grafana").sign("q", event(1));
    guard.send(&alert).is(200, "queued");
    for _ in 0..2 {
        assert!(is_held(&guard, &alert) && is_held(&guard, &alert));
        guard.cli("deliveries retry --held").says("queued 1 event again");
    }
    assert_eq!(hermes.await_runs(3), [1, 1, 1]);
}

#[test]
fn a_held_id_takes_nothing_from_the_event_that_later_comes_under_it() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, QUEUED);
    guard.send(&hook(1, "1")).is(200, "queued");
    assert!(is_held(&guard, &hook(1, "2")) && is_held(&guard, &hook(1, "3")));
    guard.cli("deliveries retry q 3").exits(0);
    for n in [2, 3] {
        guard.send(&hook(n, &n.to_string())).is(200, "queued");
        guard.send(&hook(n, &n.to_string())).is(200, "duplicate");
    }
    assert_eq!(guard.cli("deliveries show q 2 --body").stdout.trim(), event(2));
    assert_eq!(hermes.await_runs(4), [1, 1, 2, 3]);

    assert!(is_held(&guard, &hook(1, "9")) && is_held(&guard, &hook(2, "9")));
    guard.cli("deliveries retry q 9").exits(1).says("the guard's ID");
}

#[test]
fn a_twin_that_its_sender_signs_again_runs_once_whoever_is_first() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.q]\ndelivery = 'queued'");
    let start = now();
    let signed = |after: i64, id| Sender::new("hermes-v2").at(start + after).sign("q", event(1)).id(id);
    guard.send(&signed(0, "a")).is(200, "queued");
    assert!(is_held(&guard, &signed(0, "b")) && is_held(&guard, &signed(0, "c")));
    guard.send(&signed(1, "b")).is(200, "queued");
    assert_eq!(held(&guard), ["c"]);
    guard.cli("deliveries retry q c").exits(0);
    for hook in [signed(2, "c"), signed(2, "c"), signed(0, "b"), signed(0, "c")] {
        guard.send(&hook).is(200, "duplicate");
    }
    assert!(!is_held(&guard, &signed(1, "a")), "that ID has run with this body");
    assert_eq!(hermes.await_runs(3), [1, 1, 1]);
}

#[test]
fn nothing_is_held_where_a_twin_cannot_be_or_cannot_be_kept() {
    let hermes = Mock::start();
    let config = "routes.signed = { scheme = 'gitlab', delivery = 'queued' }
                  routes.direct.scheme = 'github'";
    let guard = Guard::start(&hermes, &format!("{config}\n{QUEUED}"));
    let signed_id = Sender::new("gitlab").sign("signed", event(1));
    guard.send(&signed_id.with("X-Gitlab-Event", "Push Hook")).is(200, "queued");
    assert!(!is_held(&guard, &signed_id.with("X-Gitlab-Event", "Tag Push Hook")));
    guard.send(&github("direct", event(1), "a")).is(202, "accepted");
    assert_has(&guard.send(&github("direct", event(1), "b")).is(409, "replay").text, "trust_from");
    guard.send(&hook(1, "a")).is(200, "queued");
    assert!(!is_held(&guard, &hook(1, "selftest").with("X-Hermes-Guard-Test", 1)));
    assert!(held(&guard).is_empty());
}

#[test]
fn a_flood_of_replays_takes_only_its_own_share_and_then_writes_nothing() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let guard = Guard::start(
        &hermes,
        &format!("history.enabled = false\n{QUEUED}queue.max_events = 1\n{}", redis.store()),
    );
    let deliver = |n: usize| {
        guard.send(&hook(n, &format!("real{n}"))).is(200, "queued");
        guard.await_metric("queue_depth", 0);
    };
    let flood = |n, ids: std::ops::Range<usize>| {
        ids.filter(|id| is_held(&guard, &hook(n, &format!("{n}-{id}")))).count()
    };
    for n in 0..16 {
        deliver(n);
        assert_eq!(flood(n, 0..17), 16);
    }
    deliver(16);
    guard.await_state("real16", "delivered");
    let keys = || redis.query::<Vec<String>>("KEYS *{q}*").len();
    let before = keys();
    assert_eq!((flood(0, 17..40), flood(16, 0..20), keys()), (0, 0, before));
    guard.send(&hook(16, "real16")).is(200, "duplicate");
    assert_eq!(guard.metric("requests_unrecorded_total"), Some(0.0));

    guard.cli("deliveries forget q 0-0").exits(0);
    assert_eq!(flood(16, 0..2), 1);
}

#[test]
fn a_held_event_waits_for_room_in_the_queue() {
    let hermes = Mock::stopped();
    let guard = Guard::start(&hermes, &format!("{QUEUED}queue.max_events = 1"));
    guard.send(&hook(1, "a")).is(200, "queued");
    assert!(is_held(&guard, &hook(1, "b")));
    guard.cli("deliveries retry q b").exits(1).says("the queue is full");
    assert_eq!(held(&guard), ["b"]);
}

#[test]
fn three_like_edits_of_a_wiki_page_make_three_runs_of_the_real_hermes() {
    let hermes = RealHermes::shared();
    let guard = Guard::start(hermes, "[routes.r]\nscheme = 'gitea'\ndelivery = 'queued'");
    let edit = Sender::new("gitea").sign("r", r#"{"action":"edited","page":"<twin-wiki>"}"#);
    let edits = ["a", "b", "c"].map(|id| edit.with("X-Gitea-Event", "wiki").with("X-Gitea-Delivery", id));
    assert_eq!(edits.each_ref().map(|edit| guard.send(edit).status), [200, 409, 409]);
    guard.cli("deliveries retry r --held").says("queued 2 events");
    assert!(edits.iter().all(|edit| guard.send(edit).word() == "duplicate"));
    hermes.assert_runs([("<twin-wiki>", 3)]);
}

#[test]
fn a_twin_that_gets_in_ahead_of_a_refused_event_does_not_make_that_a_duplicate() {
    let hermes = Mock::stopped();
    let guard = Guard::start(&hermes, &format!("{QUEUED}queue.max_events = 1"));
    guard.send(&hook(0, "full")).is(200, "queued");
    guard.send(&hook(1, "a")).is(503, "queue_full");
    guard.send(&hook(1, "b")).is(503, "queue_full");
    guard.reconfigure(QUEUED);
    guard.send(&hook(1, "b")).is(200, "queued");
    guard.send(&hook(1, "b")).is(200, "duplicate");
    assert!(is_held(&guard, &hook(1, "a")));
    assert_eq!(guard.cli("deliveries show q b --body").exits(0).stdout.trim(), event(1));
    // The ID may have been a stranger's guess.
    guard.send(&hook(2, "b")).is(200, "queued");
    guard.cli("deliveries retry q a").exits(0);
    hermes.run();
    assert_eq!(hermes.await_runs(4), [0, 1, 2, 1]);
}

#[test]
fn an_operator_is_told_when_no_more_can_be_held() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, QUEUED);
    let is_told = || guard.cli("status").text().contains("more are refused and not kept");
    guard.send(&hook(1, "a")).is(200, "queued");
    assert!((1..16).all(|id| is_held(&guard, &hook(1, &id.to_string()))) && !is_told());
    assert!(is_held(&guard, &hook(1, "16")) && is_told());
    guard.cli("deliveries forget q 1").exits(0);
    assert!(!is_told());
}

#[test]
fn a_409_names_its_cause_and_points_to_trust_from_only_where_that_would_help() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "routes = { m.scheme = 'mailgun', g.scheme = 'gitlab' }");
    let at = now();
    let signature = hex::encode(sign::sha256(SECRET, format!("{at}token")));
    let proof = json!({"timestamp": at.to_string(), "token": "token", "signature": signature});
    let mailgun = |id| Hook::unsigned("m", json!({"signature": proof, "event-data": {"id": id}}).to_string());
    let gitlab = |kind| Sender::new("gitlab").at(at).sign("g", event(1)).with("X-Gitlab-Event", kind);
    for (first, altered, cause) in [
        (mailgun("a"), mailgun("b"), "with another body"),
        (gitlab("Push Hook"), gitlab("Note Hook"), "as another event type"),
    ] {
        assert!(guard.send(&first).is_success());
        let answer = guard.send(&altered);
        assert_has(&answer.is(409, "replay").text, cause);
        assert!(!answer.text.contains("trust_from"), "{answer:?}");
    }
}

#[test]
fn a_preset_that_auto_has_guessed_is_not_trusted_to_have_unique_bodies() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "routes = { guessed.scheme = 'auto', named.scheme = 'redmine' }");
    let [guessed, named] = ["guessed", "named"].map(|route| Sender::new("redmine").sign(route, event(1)));
    guard.send(&guessed).is(200, "queued");
    assert!(is_held(&guard, &guessed));
    guard.send(&named).is(202, "accepted");
    guard.send(&named).is(200, "duplicate");
}
