//! The operator's commands: `deliveries`, `pause` and `resume`.

use std::fs::{self, File};

use crate::clock::{on_a_fake_clock, set_clock, without_timers};
use crate::queue::{QUEUED, enqueue, hook};
use crate::support::*;

fn ids(rows: &[Value]) -> Vec<&str> {
    let mut ids = Vec::from_iter(rows.iter().map(|row| row["id"].as_str().unwrap()));
    ids.sort_unstable();
    ids
}

#[test]
fn the_list_gives_each_deliverys_state_with_the_guard_running_or_stopped() {
    let hermes = Mock::start();
    let config = "[routes.r]\nscheme = 'github'\nevents = ['push']\nrate = '4/hour'";
    let guard = Guard::start(&hermes, config);
    hermes.script([Act::Accept, Act::Ignore, Act::Status(500), Act::Drop]);
    let states = ["delivered", "ignored", "failed", "unknown", "refused", "filtered"];
    for (n, state) in states.into_iter().enumerate() {
        let kind = if state == "filtered" { "star" } else { "push" };
        guard.send(&github("r", event(n), state).with("X-GitHub-Event", kind));
    }
    let assert_states = || {
        for state in states {
            assert_eq!(ids(&guard.deliveries(&format!("--state {state}"))), [state]);
        }
    };
    assert_states();
    guard.stop();
    assert_states();

    let row = guard.await_state("delivered", "delivered");
    let fields = ["route", "event", "attempts"].map(|name| row[name].clone());
    assert_eq!(json!(fields), json!(["r", "push", 1]));
    assert_has(hermes.requests()[0].id(), row["guard_id"].as_str().unwrap());
    let received: jiff::Timestamp = row["received"].as_str().unwrap().parse().unwrap();
    assert!(received.as_second().abs_diff(now()) < 600);
    guard.cli("deliveries list").exits(0).says("filtered").says("push");
}

#[test]
fn the_list_is_narrowed_by_route_time_and_count() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.a]\n[routes.b]");
    guard.send(&v2("a", event(1)).id("early"));
    let_pass(1.1);
    let between = jiff::Timestamp::now();
    let_pass(1.1);
    guard.send(&v2("a", event(2)).id("late"));
    guard.send(&v2("b", event(3)).id("other"));
    let list = |arguments: &str| ids(&guard.deliveries(arguments)).join(" ");
    assert_eq!(list("--route a"), "early late");
    assert_eq!(list(&format!("--since {between}")), "late other");
    assert_eq!(list(&format!("--until {between}")), "early");
    assert_eq!(list("--since 2h"), "early late other");
    assert_eq!(list("--until 2h"), "");
    assert_eq!(guard.deliveries("--limit 2").len(), 2);
}

#[test]
fn show_finds_a_delivery_by_either_id_and_prints_its_body_only_when_asked() {
    let hermes = Mock::stopped();
    let guard = Guard::start(&hermes, QUEUED);
    let body = r#"{"text": "private words"}"#;
    guard.send(&github("q", body, "e1")).is(200, "queued");
    let guard_id = guard.deliveries("")[0]["guard_id"].as_str().unwrap().to_owned();
    for id in ["e1", &guard_id] {
        let shown = guard.cli(&format!("deliveries show q {id}")).exits(0).says("push");
        assert!(!shown.text().contains("private words"));
        guard.cli(&format!("deliveries show q {id} --body")).exits(0).says(body);
    }
    for command in ["show", "retry", "forget"] {
        guard.cli(&format!("deliveries {command} q absent")).exits(1).says("absent");
    }
}

#[test]
fn retry_runs_a_delivered_or_ignored_event_again() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, QUEUED);
    hermes.script([Act::Accept, Act::Ignore]);
    enqueue(&guard, 0..2);
    guard.await_state("e1", "ignored");
    guard.cli("deliveries retry q e0").exits(0);
    assert_eq!(hermes.await_runs(2), [0, 0]);
    guard.stop();
    guard.cli("deliveries retry q e1").exits(0);
    guard.run();
    assert_eq!(hermes.await_runs(3), [0, 0, 1]);
    guard.send(&hook(0)).is(200, "duplicate");
}

#[test]
fn retry_since_a_time_runs_those_events_again_in_order() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, QUEUED);
    enqueue(&guard, [0]);
    guard.await_state("e0", "delivered");
    let_pass(1.1);
    let since = jiff::Timestamp::now();
    let_pass(1.1);
    enqueue(&guard, 1..4);
    guard.await_state("e3", "delivered");
    guard.cli(&format!("deliveries retry --since {since} --dry-run")).exits(0).says("would queue 3 events");
    guard.cli(&format!("deliveries retry --since {since}")).exits(0);
    assert_eq!(hermes.await_runs(7), [0, 1, 2, 3, 1, 2, 3]);
}

#[test]
fn retry_parked_sends_only_what_was_parked() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, QUEUED);
    hermes.script([Act::Status(413), Act::Status(413)]);
    enqueue(&guard, 0..3);
    guard.await_state("e2", "delivered");
    guard.cli("deliveries retry q --parked").exits(0);
    assert_eq!(hermes.await_runs(3), [2, 0, 1]);
    guard.await_metric("queue_parked route=q", 0);
}

#[test]
fn retry_runs_an_event_that_was_parked_for_its_age() {
    let hermes = Mock::stopped();
    let guard = on_a_fake_clock(&hermes, &format!("{QUEUED}queue.max_age = '3m'"));
    enqueue(&guard, [0]);
    // A running guard would doubt the jump. Hermes tolerates a timestamp that is this far ahead.
    guard.stop();
    set_clock(&guard, "+200");
    guard.run();
    guard.await_state("e0", "parked");
    hermes.run();
    guard.cli("deliveries retry q e0").exits(0);
    assert_eq!(hermes.await_runs(1), [0]);
}

#[test]
fn forget_lets_a_senders_redelivery_run_on_a_direct_route() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\nscheme = 'github'");
    let hook = github("r", event(1), "a");
    guard.send(&hook).is(202, "accepted");
    guard.cli("deliveries retry r a").exits(1);
    guard.cli("deliveries forget r a").exits(0);
    guard.send(&hook).is(202, "accepted");
    guard.send(&hook).is(200, "duplicate");
}

#[test]
fn forget_takes_a_waiting_event_out_of_the_queue() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, QUEUED);
    guard.cli("pause").exits(0);
    enqueue(&guard, 0..3);
    guard.cli("deliveries forget q e1").exits(0);
    guard.cli("resume").exits(0);
    assert_eq!(hermes.await_runs(2), [0, 2]);
}

#[test]
fn a_body_is_erased_when_its_time_is_up_but_its_id_is_still_known() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("{QUEUED}queue.keep_delivered = '1s'"));
    let hook = github("q", r#"{"text":"private words"}"#, "e1");
    guard.send(&hook).is(200, "queued");
    guard.await_state("e1", "delivered");
    eventually("the body to go", || {
        !guard.cli("deliveries show q e1 --body").text().contains("private words")
    });
    guard.cli("deliveries retry q e1").exits(1);
    guard.send(&hook).is(200, "duplicate");
    eventually("the body to leave the disk", || {
        let files = fs::read_dir(guard.path("state")).unwrap();
        let mut contents = files.filter_map(|file| fs::read(file.unwrap().path()).ok());
        contents.all(|bytes| memchr::memmem::find(&bytes, b"private words").is_none())
    });
}

#[test]
fn a_paused_route_keeps_its_events_over_a_restart_while_others_move() {
    let hermes = Mock::start();
    let other = QUEUED.replace("routes.q", "routes.other");
    let guard = Guard::start(&hermes, &format!("{QUEUED}{other}"));
    guard.cli("pause q").exits(0);
    enqueue(&guard, 0..2);
    guard.kill();
    guard.run();
    guard.await_metric("queue_paused route=q", 1);
    guard.send(&github("other", event(100), "100")).is(200, "queued");
    guard.await_state("100", "delivered");
    assert_eq!(ids(&guard.deliveries("--state waiting")), ["e0", "e1"]);
    guard.cli("resume q").exits(0);
    assert_eq!(hermes.await_runs(3), [100, 0, 1]);
}

#[test]
fn pause_without_a_route_holds_every_queue_and_no_direct_route() {
    let hermes = Mock::start();
    let other = QUEUED.replace("routes.q", "routes.other");
    let guard = Guard::start(&hermes, &format!("{QUEUED}{other}[routes.direct]"));
    guard.stop();
    guard.cli("pause").exits(0);
    guard.run();
    guard.await_metric("queue_paused", 2);
    enqueue(&guard, [0]);
    guard.send(&v2("direct", event(100))).is(202, "accepted");
    guard.cli("pause direct").exits(1);
    guard.cli("pause absent").exits(1);
    guard.cli("resume").exits(0);
    assert_eq!(hermes.await_runs(2), [100, 0]);
}

#[test]
fn retry_keeps_within_the_queues_bounds() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("{QUEUED}queue.max_events = 1"));
    for n in 0..2 {
        enqueue(&guard, [n]);
        guard.await_state(&format!("e{n}"), "delivered");
    }
    guard.cli("pause").exits(0);
    guard
        .cli("deliveries retry --since 1h")
        .exits(0)
        .says("queued 1 event")
        .says("skipped 1: the queue is full");
}

#[test]
fn forgetting_the_first_in_a_paused_queue_does_not_hide_the_age_of_the_rest() {
    let guard = Guard::start(&Mock::stopped(), QUEUED);
    guard.cli("pause").exits(0);
    enqueue(&guard, 0..2);
    guard.cli("deliveries forget q e0").exits(0);
    eventually("the age to rise", || guard.metric("queue_oldest_age_seconds route=q") > Some(0.0));
}

#[test]
fn pause_says_why_there_is_nothing_to_pause() {
    let guard = Guard::start(&Mock::stopped(), "[routes.r]");
    guard.cli("pause").exits(1).says(r#"no route has delivery = "queued""#);
    guard.cli("pause r").exits(1).says(r#"the route r does not have delivery = "queued""#);
    for command in ["pause", "resume"] {
        guard.cli(&format!("{command} absent")).exits(1).says(r#"there is no route "absent"; there are: r"#);
    }
    guard.cli("resume").exits(0).says("there is no queue to resume");
}

#[test]
fn a_route_that_has_become_direct_can_be_paused_only_while_it_has_a_backlog() {
    let hermes = Mock::stopped();
    let guard = Guard::start(&hermes, QUEUED);
    enqueue(&guard, [0]);
    guard.configure(&QUEUED.replace("queued", "direct"));
    guard.cli("reload").exits(0);
    guard.cli("pause q").exits(0).says("paused: q");
    guard.await_metric("queue_paused route=q", 1);
    guard.cli("deliveries forget q e0").exits(0);
    guard.cli("pause q").exits(1).says("there is no queue to pause");

    // The earlier pause can still be lifted, or it would hold the route once that is queued again.
    guard.cli("resume q").exits(0).says("resumed: q");
    guard.configure(QUEUED);
    guard.cli("reload").exits(0);
    hermes.run();
    enqueue(&guard, [1]);
    assert_eq!(hermes.await_runs(1), [1]);
}

#[test]
fn a_bulk_retry_takes_only_finished_queued_events_that_have_their_bodies() {
    let hermes = Mock::start();
    let other = QUEUED.replace("routes.q", "routes.other");
    let brief = QUEUED.replace("routes.q", "routes.brief") + "queue.keep_delivered = '1s'\n";
    let guard = Guard::start(&hermes, &format!("{other}{brief}[routes.direct]\n{QUEUED}events = ['push']"));
    guard.send(&v2("direct", event(100))).is(202, "accepted");
    for (route, n) in [("brief", 101), ("other", 102)] {
        guard.send(&github(route, event(n), route)).is(200, "queued");
        guard.await_state(route, "delivered");
    }
    hermes.script([Act::Accept, Act::Ignore, Act::Status(413)]);
    enqueue(&guard, 0..3);
    guard.await_state("e2", "parked");
    guard.cli("pause").exits(0);
    enqueue(&guard, [3]);
    guard.send(&hook(4).with("X-GitHub-Event", "star")).is(200, "ignored");
    eventually("the body to go", || guard.cli("deliveries show brief brief").text().contains("not kept"));

    let retry = |arguments: &str| guard.cli(&format!("deliveries retry --since 1h {arguments}"));
    retry("--dry-run").exits(0).says("would queue 4 events").says("skipped 1: its body is not kept");
    retry("absent").exits(1).says("there is no route");
    assert_eq!(retry("direct").exits(0).stdout, "queued 0 events again\n");
    retry("brief").exits(0).says("queued 0 events").says("skipped 1: its body is not kept");
    assert_eq!(ids(&guard.deliveries("--state waiting")), ["e3"]);
    assert_eq!(retry("q").exits(0).stdout, "queued 3 events again\n");
    assert_eq!(retry("q").exits(0).stdout, "queued 0 events again\n");
    guard.cli("resume").exits(0);
    assert_eq!(hermes.await_runs(8), [100, 101, 102, 0, 3, 0, 1, 2]);
}

#[test]
fn a_bulk_retry_skips_what_has_changed_since_it_made_its_list() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let config = format!("{QUEUED}{}", redis.store());
    let guard = Guard::start(&hermes, &config);
    hermes.script([Act::Status(413); 3]);
    enqueue(&guard, 0..3);
    guard.await_state("e2", "parked");
    // Until then, a listing writes to the index.
    eventually("Redis to be indexed", || {
        redis.query::<Option<String>>("GET hermes-guard:{_upkeep}:probe").as_deref() == Some("indexed")
    });
    guard.stop();

    // The command is held at its first write, when it has listed all three.
    redis.query::<()>("CLIENT PAUSE 600000 WRITE");
    let operator = without_timers(Guard::new(&hermes, &config));
    let mut command = operator.command();
    command.args(["deliveries", "retry", "--parked"]).stdout(File::create(operator.path("report")).unwrap());
    let mut retry = Process::spawn(&mut command);
    eventually("the command to write", || {
        redis.query::<redis::InfoDict>("INFO clients").get("blocked_clients") == Some(1)
    });
    retry.signal(Signal::STOP);
    redis.query::<()>("CLIENT UNPAUSE");

    guard.run();
    guard.cli("deliveries retry q e1").exits(0);
    guard.await_state("e1", "delivered");
    guard.cli("deliveries forget q e2").exits(0);
    retry.signal(Signal::CONT);
    assert_eq!(retry.wait().code(), Some(0));
    assert_eq!(
        operator.read("report"),
        "queued 1 event again\nskipped 1: it has expired\nskipped 1: it has moved on meanwhile\n"
    );
    let mut runs = hermes.await_runs(2);
    runs.sort_unstable();
    assert_eq!(runs, [0, 1]);
}
