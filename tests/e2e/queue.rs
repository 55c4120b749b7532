//! Queued delivery: no event lost while Hermes is down, busy or restarting.

use std::time::{Duration, Instant};

use crate::support::*;

/// A route `q`, to which more keys may be added.
pub const QUEUED: &str = "[routes.q]\nscheme = 'github'\ndelivery = 'queued'\n";

/// Event `n` for route `q`, with the ID `e{n}`.
pub fn hook(n: usize) -> Hook {
    github("q", event(n), &format!("e{n}"))
}

#[track_caller]
pub fn enqueue(guard: &Guard, numbers: impl IntoIterator<Item = usize>) {
    for n in numbers {
        guard.send(&hook(n)).is(200, "queued");
    }
}

#[test]
fn events_wait_through_a_crash_and_run_in_order_when_hermes_returns() {
    let hermes = Mock::stopped();
    let guard = Guard::start(&hermes, QUEUED);
    let answer = guard.send(&hook(0));
    assert_eq!(answer.json(), json!({"status": "queued", "delivery_id": "e0"}));
    enqueue(&guard, 1..20);
    guard.kill();
    guard.run();
    guard.await_metric("queue_depth route=q", 20);
    guard.send(&hook(3)).is(200, "duplicate");
    hermes.run();
    assert_eq!(hermes.await_runs(20), Vec::from_iter(0..20));
    guard.await_metric("queue_depth route=q", 0);
    guard.send(&hook(3)).is(200, "duplicate");
    assert_eq!(hermes.requests().len(), 20);
}

#[test]
fn fifty_concurrent_copies_are_queued_once() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, QUEUED);
    let answers = at_once(50, |_| guard.send(&hook(0)));
    assert_eq!((count(&answers, "queued"), count(&answers, "duplicate")), (1, 49));
    enqueue(&guard, [1]);
    assert_eq!(hermes.await_runs(2), [0, 1]);
}

#[test]
fn a_queued_event_is_filtered_on_arrival_and_signed_when_it_is_sent() {
    let hermes = Mock::stopped();
    let rules = "events = ['push']\nkeep = ['n']\npass_headers = ['X-Team']";
    let guard = Guard::start(&hermes, &format!("{QUEUED}{rules}"));
    guard.send(&hook(0).with("X-GitHub-Event", "star")).is(200, "ignored");
    let private = github("q", r#"{"n":1,"email":"private"}"#, "e1");
    guard.send(&private.with("x-team", "core").with("User-Agent", "Hookshot")).is(200, "queued");
    let_pass(2.0);
    let back_at = now();
    hermes.run();
    let received = hermes.await_requests(1).remove(0);
    assert_eq!(received.json(), json!({"n": 1}));
    let names = ["X-GitHub-Event", "X-Team", "User-Agent", "X-Forwarded-For"];
    assert_eq!(names.map(|n| received.header(n).unwrap()), ["push", "core", "Hookshot", "127.0.0.1"]);
    let signed_at: i64 = received.header("X-Webhook-Timestamp").unwrap().parse().unwrap();
    assert!(signed_at >= back_at - 1);
}

#[test]
fn the_rate_paces_a_queue_instead_of_refusing() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("{QUEUED}rate = '5/s'\nburst = 1"));
    let start = Instant::now();
    enqueue(&guard, 0..11);
    assert_eq!(hermes.await_runs(11), Vec::from_iter(0..11));
    assert!(start.elapsed() >= Duration::from_millis(1900));
}

#[test]
fn a_stuck_route_does_not_hold_up_another() {
    let hermes = Mock::start();
    let stuck = QUEUED.replace("routes.q", "routes.stuck");
    let guard = Guard::start(&hermes, &format!("hermes.timeout = '5m'\n{QUEUED}{stuck}"));
    hermes.script([Act::Stall]);
    for n in [100, 101] {
        guard.send(&github("stuck", event(n), &n.to_string())).is(200, "queued");
    }
    hermes.await_requests(1);
    enqueue(&guard, 0..3);
    assert_eq!(hermes.await_runs(4), [100, 0, 1, 2]);
    hermes.release();
    assert_eq!(hermes.await_runs(5), [100, 0, 1, 2, 101]);
}

#[test]
fn what_is_not_the_events_fault_never_parks_it_and_keeps_the_order() {
    let acts = [Act::Status(429), Act::Status(401), Act::Status(404)];
    at_once(acts.len(), |n| {
        let hermes = Mock::start();
        let guard = Guard::start(&hermes, QUEUED);
        hermes.script([acts[n]; 6]);
        enqueue(&guard, 0..3);
        assert_eq!(hermes.await_runs(3), [0, 1, 2], "{:?}", acts[n]);
        guard.await_metric("queue_attempts_total route=q", 9);
    });
}

#[test]
fn events_outlast_a_secret_that_hermes_does_not_share() {
    let hermes = Mock::start();
    hermes.set_secret("what Hermes holds by mistake");
    let guard = Guard::start(&hermes, QUEUED);
    enqueue(&guard, 0..2);
    guard.await_log(&["hermes_refused"]);
    hermes.set_secret(HERMES_SECRET);
    assert_eq!(hermes.await_runs(2), [0, 1]);
}

#[test]
fn a_lost_answer_is_asked_for_again_under_the_same_id() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("hermes.timeout = '1s'\n{QUEUED}"));
    hermes.script([Act::LoseAnswer, Act::Status(500), Act::Accept, Act::Stall]);
    enqueue(&guard, 0..3);
    assert_eq!(hermes.await_runs(3), [0, 1, 2]);
    guard.await_state("e0", "delivered");
}

#[test]
fn an_event_that_hermes_keeps_failing_is_parked_so_that_the_rest_move() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, QUEUED);
    hermes.rule(|request| match request.json()["n"].as_u64() {
        Some(0) => Act::FailDelivery,
        Some(1) => Act::Status(413),
        _ => Act::Accept,
    });
    enqueue(&guard, 0..3);
    assert_eq!(hermes.await_runs(1), [2]);
    assert_eq!(guard.await_state("e0", "parked")["attempts"], 5);
    assert_eq!(guard.await_state("e1", "parked")["attempts"], 1);

    guard.stop();
    guard.run();
    guard.await_metric("queue_parked route=q", 2);
    guard.send(&hook(0)).is(200, "duplicate");
    assert_eq!(hermes.requests().len(), 7);
}

#[test]
fn an_event_older_than_max_age_is_parked_rather_than_run_late() {
    let hermes = Mock::stopped();
    let guard = Guard::start(&hermes, &format!("{QUEUED}queue.max_age = '1s'"));
    enqueue(&guard, [0]);
    let_pass(2.0);
    hermes.run();
    guard.await_state("e0", "parked");
    assert!(hermes.requests().is_empty());
}

#[test]
fn a_waiting_event_is_known_for_longer_than_its_windows() {
    let hermes = Mock::stopped();
    let guard = Guard::start(&hermes, &format!("{QUEUED}dedupe_window = '1s'\nreplay_window = '1s'"));
    enqueue(&guard, [0]);
    eventually("the event to age", || guard.metric("queue_oldest_age_seconds route=q") >= Some(2.0));
    guard.send(&hook(0)).is(200, "duplicate");
    guard.send(&hook(0).with("X-GitHub-Delivery", "new"));
    assert_eq!(guard.deliveries("--state waiting").len(), 1);
}

#[test]
fn a_full_queue_is_503_and_the_same_request_runs_once_when_there_is_room() {
    for bound in ["max_events = 3", "max_size = '35KB'"] {
        let hermes = Mock::stopped();
        let guard = Guard::start(&hermes, &format!("{QUEUED}queue.{bound}"));
        let large = |n| github("q", event(n) + &" ".repeat(10_000), &format!("e{n}"));
        for n in 0..3 {
            guard.send(&large(n)).is(200, "queued");
        }
        guard.send(&large(3)).is(503, "queue_full");
        guard.send(&large(3)).is(503, "queue_full");
        guard.send(&large(0)).is(200, "duplicate");
        hermes.run();
        guard.await_state("e2", "delivered");
        guard.send(&large(3)).is(200, "queued");
        guard.send(&large(3)).is(200, "duplicate");
        assert_eq!(hermes.await_runs(4), [0, 1, 2, 3]);
    }
}

#[test]
fn parked_events_count_toward_the_bounds() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("{QUEUED}queue.max_events = 1"));
    hermes.script([Act::Status(413)]);
    enqueue(&guard, [0]);
    guard.await_state("e0", "parked");
    guard.send(&hook(1)).is(503, "queue_full");
    guard.cli("deliveries forget q e0").exits(0);
    enqueue(&guard, [1]);
    assert_eq!(hermes.await_runs(1), [1]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_503_and_the_same_request_runs_once_when_there_is_room() {
    use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

    let hermes = Mock::stopped();
    let guard = Guard::start(&hermes, QUEUED);
    // A write past this limit raises XFSZ, which ends a process that does not handle it.
    let roomy = getrlimit(Resource::Fsize);
    let tight = Rlimit { current: Some(1 << 20), ..roomy };
    prlimit(Some(guard.pid()), Resource::Fsize, tight).unwrap();

    let large = |n| github("q", event(n) + &" ".repeat(100_000), &format!("e{n}"));
    let answers = (0..100).map(|n| (n, guard.send(&large(n))));
    let (refused, answer) = { answers }.find(|(_, a)| a.status != 200).expect("it never filled");
    answer.is(503, "store_unavailable");
    assert!(guard.metric("store_errors_total").unwrap() > 0.0);

    prlimit(Some(guard.pid()), Resource::Fsize, roomy).unwrap();
    guard.send(&large(refused)).is(200, "queued");
    hermes.run();
    assert_eq!(hermes.await_runs(refused + 1), Vec::from_iter(0..=refused as u64));
}

#[test]
fn a_route_switched_to_direct_still_delivers_what_was_waiting() {
    let hermes = Mock::stopped();
    let guard = Guard::start(&hermes, QUEUED);
    enqueue(&guard, 0..3);
    guard.stop();
    guard.configure(&QUEUED.replace("queued", "direct"));
    hermes.run();
    guard.run();
    assert_eq!(hermes.await_runs(3), [0, 1, 2]);
    guard.send(&hook(0)).is(200, "duplicate");
}

#[test]
fn a_removed_routes_events_wait_for_its_return() {
    let hermes = Mock::stopped();
    let guard = Guard::start(&hermes, QUEUED);
    enqueue(&guard, 0..3);
    guard.stop();
    guard.configure("[routes.other]");
    guard.run();
    assert_eq!(guard.deliveries("--route q").len(), 3);
    guard.stop();
    guard.configure(QUEUED);
    hermes.run();
    guard.run();
    assert_eq!(hermes.await_runs(3), [0, 1, 2]);
}

#[test]
fn no_event_is_lost_or_run_twice_while_the_guard_is_killed_at_random() {
    let hermes = Mock::start();
    let guards = [Guard::start(&hermes, crash::CONFIG)];
    crash::run(&hermes, &guards, 15, |_, _| {
        guards[0].kill();
        guards[0].run();
    });
}

#[test]
fn the_bodies_that_workers_hold_count_against_buffer_memory() {
    let hermes = Mock::stopped();
    let routes = String::from_iter((0..6).map(|n| QUEUED.replace("routes.q", &format!("routes.q{n}"))));
    let guard = Guard::start(&hermes, &format!("limits.buffer_memory = '4MiB'\n{routes}[routes.r]"));
    for n in 0..6 {
        guard.send(&github(&format!("q{n}"), event(n) + &" ".repeat(700_000), "a")).is(200, "queued");
    }
    hermes.script([Act::Stall; 2]);
    hermes.run();
    hermes.await_requests(2);
    assert!(guard.metric("buffer_bytes") > Some(1_400_000.0));
    guard.send(&v2("r", event(100))).is(202, "accepted");
    assert_eq!(hermes.run_count(), 3);
    hermes.release();
    let mut runs = hermes.await_runs(7);
    runs.sort_unstable();
    assert_eq!(runs, [0, 1, 2, 3, 4, 5, 100]);
}

#[test]
fn an_outage_leaves_the_rate_for_the_backlog() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("{QUEUED}rate = '2/day'"));
    hermes.script([Act::Drop, Act::Status(503), Act::Drop]);
    enqueue(&guard, 0..2);
    assert_eq!(hermes.await_runs(2), [0, 1]);
}
