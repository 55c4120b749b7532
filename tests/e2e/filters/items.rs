//! A batch is deduplicated by its items' IDs.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::thread;

use crate::clock::{on_a_fake_clock, set_clock};
use crate::support::*;

/// SendGrid's batches, under a signature like `hermes-v2`'s.
const SENDGRID: &str = "
    [schemes.s]
    header = 'X-Webhook-Signature-V2'
    signed = '{timestamp}.{body}'
    timestamp.header = 'X-Webhook-Timestamp'
    event.field = 'items.0.event'
    batch = { field = 'items', id = ['sg_event_id'] }
    [routes.r]
    scheme = 's'
";

/// An item for each letter, whose ID and type are that letter. No two bodies are the same.
fn batch(letters: &str) -> Hook {
    static ATTEMPT: AtomicI64 = AtomicI64::new(0);
    let attempt = ATTEMPT.fetch_add(1, Relaxed);
    let items = letters.chars().map(|id| json!({"sg_event_id": id, "event": id, "attemptNumber": attempt}));
    v2("r", Value::from_iter(items).to_string())
}

/// The letters of each run.
fn runs(hermes: &Mock) -> Vec<String> {
    let letters = |body: Value| {
        let items = body["items"].as_array().unwrap().iter();
        items.map(|item| item["sg_event_id"].as_str().unwrap_or("?")).collect()
    };
    hermes.runs().iter().map(|run| letters(run.json())).collect()
}

#[test]
fn a_batch_that_comes_again_or_regrouped_runs_only_its_new_items() {
    let redis = Redis::start();
    let on_redis = format!("delivery = 'queued'\n{}", redis.store());
    for (keys, taken) in [("", "accepted"), ("delivery = 'queued'", "queued"), (&*on_redis, "queued")] {
        let hermes = Mock::start();
        let guard = Guard::start(&hermes, &format!("{SENDGRID}{keys}"));
        let first = batch("ab");
        let hooks = [first.clone(), first, batch("ab"), batch("bcad"), batch("db")];
        let words = hooks.map(|hook| guard.send(&hook).word());
        assert_eq!(words, [taken, "duplicate", "duplicate", taken, "duplicate"]);
        hermes.await_requests(2);
        assert_eq!(runs(&hermes), ["ab", "cd"]);
        assert_eq!(hermes.runs()[1].header("X-GitHub-Event"), Some("c"));
    }
}

#[test]
fn overlapping_batches_at_once_run_each_item_once() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let guards = [(); 2].map(|()| Guard::start(&hermes, &format!("{SENDGRID}{}", redis.store())));
    let answers = at_once(8, |n| guards[n % 2].send(&batch(&"abcdefghij"[n..n + 3])));
    assert!(answers.iter().all(Answer::is_success), "{answers:?}");
    let mut letters = Vec::from_iter(runs(&hermes).concat().chars());
    letters.sort_unstable();
    assert_eq!(String::from_iter(letters), "abcdefghij");
}

#[test]
fn an_item_that_was_refused_failed_or_dropped_is_not_seen() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("{SENDGRID}rate = '2/hour'\nexclude.'items.event' = 'x'"));
    hermes.script([Act::Status(500)]);
    assert_eq!(guard.send(&batch("ab")).status, 500);
    guard.send(&batch("acx")).is(202, "accepted");
    guard.send(&batch("ad")).is(429, "rate_limited");
    guard.reconfigure(SENDGRID);
    guard.send(&batch("abcdx")).is(202, "accepted");
    assert_eq!(runs(&hermes), ["ac", "bdx"]);
}

#[test]
fn a_batch_waits_for_an_item_in_flight_and_takes_it_over_if_that_fails() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, SENDGRID);
    hermes.script([Act::FailDeliverySlowly]);
    thread::scope(|scope| {
        let first = scope.spawn(|| guard.send(&batch("ab")).status);
        hermes.await_requests(1);
        let mut second = guard.connect();
        second.write(batch("bc").bytes());
        guard.send(&batch("d")).is(202, "accepted");
        hermes.release();
        assert_eq!((first.join().unwrap(), second.answer().status), (502, 202));
    });
    guard.send(&batch("ab")).is(202, "accepted");
    assert_eq!(runs(&hermes), ["d", "bc", "a"]);
}

#[test]
fn items_whose_answer_was_lost_go_again_under_their_old_id_and_apart_from_new_ones() {
    for (fault, expected) in [(Act::LoseAnswer, ["ab", "c"]), (Act::Drop, ["ba", "c"])] {
        let hermes = Mock::start();
        let guard = Guard::start(&hermes, SENDGRID);
        hermes.script([fault]);
        assert_eq!(guard.send(&batch("ab")).status, 504);
        guard.send(&batch("cba")).is(202, "accepted");
        guard.send(&batch("abc")).is(200, "duplicate");
        assert_eq!(runs(&hermes), expected);
        assert_eq!(hermes.requests()[0].id(), hermes.requests()[1].id());
    }
}

#[test]
fn a_lost_batch_that_comes_back_in_halves_runs_whole_if_hermes_never_had_it() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, SENDGRID);
    hermes.script([Act::Drop]);
    assert_eq!(guard.send(&batch("ab")).status, 504);
    guard.send(&batch("a")).is(202, "accepted");
    guard.send(&batch("bc")).is(202, "accepted");
    assert_eq!(runs(&hermes), ["a", "bc"]);
}

#[test]
fn where_nobody_can_say_which_items_hermes_has_they_get_no_2xx_and_no_second_run() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, SENDGRID);
    hermes.script([Act::LoseAnswer]);
    assert_eq!(guard.send(&batch("ab")).status, 504);
    for letters in ["ac", "bd", "b"] {
        guard.send(&batch(letters)).is(409, "id_conflict");
    }
    assert_eq!(runs(&hermes), ["ab", "c", "d"]);
}

#[test]
fn what_hermes_has_just_ignored_is_not_put_to_it_again() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, SENDGRID);
    hermes.script([Act::Ignore]);
    for letters in ["ab", "a"] {
        guard.send(&batch(letters)).is(200, "ignored");
    }
    assert_eq!(hermes.requests().len(), 1);
    // Hermes was told only the first item's type.
    guard.send(&batch("b")).is(202, "accepted");
}

#[test]
fn items_are_held_to_hermess_events_where_the_guard_reads_those() {
    for (ours, theirs) in [("[]", json!(["b", "d"])), ("['a', 'b', 'c']", json!("b, d"))] {
        let hermes = Mock::start();
        let guard = Guard::new(&hermes, &format!("{SENDGRID}hermes_secret.hermes = true\nevents = {ours}"));
        let routes = json!({"r": {"secret": HERMES_SECRET, "events": theirs}});
        let settings = json!({"platforms": {"webhook": {"enabled": true, "extra": {"routes": routes}}}});
        guard.write("hermes/config.yaml", settings.to_string());
        guard.run();
        guard.send(&batch("abc")).is(202, "accepted");
        guard.send(&batch("c")).is(200, "ignored");
        assert_eq!(runs(&hermes), ["b"]);
    }
}

#[test]
fn several_fields_name_an_item_and_one_with_none_is_known_only_by_its_body() {
    let hermes = Mock::start();
    let scheme = "header = 'X-Webhook-Secret'\nalgorithm = 'token'\nencoding = 'text'\nbatch = { field = 'value', id = ['id', 'at'] }";
    let guard = Guard::start(&hermes, &format!("[schemes.s]\n{scheme}\n[routes.r]\nscheme = 's'"));
    let send = |items| guard.send(&Sender::new("token").sign("r", json!({"value": items}).to_string()));
    let distinct = json!([{"id": "1", "at": "2"}, {"id": "12"}, {"at": "12"}]);
    distinct.as_array().unwrap().iter().for_each(|item| _ = send(json!([item])).is(202, "accepted"));
    send(json!([{"id": 1, "at": 2}, {"id": "12", "at": ""}])).is(200, "duplicate");

    let mixed = json!([{"id": "12"}, {"n": 1}]);
    send(mixed.clone()).is(202, "accepted");
    assert_eq!(hermes.runs()[3].json(), json!({"value": [{"n": 1}]}));
    send(mixed).is(200, "duplicate");
    (0..2).for_each(|_| _ = send(json!([{"n": 1}])).is(202, "accepted"));
}

#[test]
fn a_filtered_batch_is_retried_item_by_item_less_what_has_run_since() {
    let hermes = Mock::start();
    let config = |events: &str| format!("{SENDGRID}delivery = 'queued'\nevents = {events}");
    let guard = Guard::start(&hermes, &config("['z']"));
    guard.send(&batch("xab")).is(200, "ignored");
    guard.send(&batch("ba")).is(200, "ignored");
    guard.cli("deliveries retry --state filtered").says("still drops it");
    guard.reconfigure(&config("['a', 'b']"));
    guard.send(&batch("a")).is(200, "queued");
    guard.cli("deliveries retry --state filtered").says("queued 1 event").says("its items have all");
    guard.send(&batch("ab")).is(200, "duplicate");
    hermes.await_requests(2);
    assert_eq!(runs(&hermes), ["a", "b"]);
    assert_eq!(hermes.runs()[1].header("X-GitHub-Event"), Some("b"));
}

#[test]
fn a_recheck_goes_by_the_same_rules() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("{SENDGRID}secret.value = 'not the secret of the sender'"));
    guard.send(&batch("xab")).is(401, "bad_signature");
    guard.reconfigure(&format!("{SENDGRID}events = ['a', 'b']"));
    guard.send(&batch("a")).is(202, "accepted");
    guard.cli("history recheck --all").exits(0).says("accepted");
    assert_eq!(runs(&hermes), ["a", "b"]);
}

#[test]
fn a_batch_of_thousands_is_remembered_whole_on_each_engine() {
    let redis = Redis::start();
    for store in [String::new(), redis.store()] {
        let hermes = Mock::start();
        let guard = Guard::start(&hermes, &format!("{SENDGRID}delivery = 'queued'\n{store}"));
        let from = |first: usize| {
            let items = (first..first + 2_000).map(|n| json!({"sg_event_id": n.to_string()}));
            v2("r", Value::from_iter(items).to_string())
        };
        guard.send(&from(0)).is(200, "queued");
        guard.send(&from(1)).is(200, "queued");
        assert_eq!(hermes.await_requests(2)[1].json(), json!({"items": [{"sg_event_id": "2000"}]}));
    }
}

#[test]
fn a_replay_runs_nothing_once_its_items_are_forgotten() {
    let hermes = Mock::start();
    let guard = on_a_fake_clock(&hermes, &format!("{SENDGRID}dedupe_window = '20s'\ntolerance = '30s'"));
    guard.send(&batch("a")).is(202, "accepted");
    // So that what follows outlasts that item's record.
    guard.reconfigure(SENDGRID);
    let (partly_new, all_known) = (batch("ab"), batch("ba"));
    guard.send(&partly_new).is(202, "accepted");
    guard.send(&all_known).is(200, "duplicate");
    let sent_twice = batch("ac");
    hermes.script([Act::Drop]);
    assert_eq!([(); 2].map(|()| guard.send(&sent_twice).status), [504, 202]);

    // Only a guard that starts afresh believes the clock at once.
    guard.stop();
    set_clock(&guard, "+60");
    guard.run();
    for replay in [partly_new, all_known, sent_twice] {
        guard.send(&replay).is(200, "duplicate");
    }
    guard.send(&batch("a")).is(202, "accepted");
    assert_eq!(runs(&hermes), ["a", "b", "c", "a"]);
}

#[test]
fn a_batch_from_before_its_items_had_ids_does_not_run_again() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &SENDGRID.replace(", id = ['sg_event_id']", ""));
    let captured = batch("ab");
    guard.send(&captured).is(202, "accepted");
    guard.reconfigure(SENDGRID);
    guard.send(&captured).is(200, "duplicate");
}

#[test]
fn a_copy_is_no_duplicate_while_its_delivery_has_left_an_item_behind() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, SENDGRID);
    let whole = batch("ab");
    hermes.script([Act::Drop]);
    assert_eq!(guard.send(&whole).status, 504);
    guard.send(&batch("a")).is(202, "accepted");
    guard.send(&whole).is(202, "accepted");
    guard.send(&whole).is(200, "duplicate");
    assert_eq!(runs(&hermes), ["a", "b"]);
}

#[test]
fn a_batch_goes_as_eight_deliveries_at_most_and_its_retry_takes_up_the_rest() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, SENDGRID);
    for letter in "abcdefgh".chars() {
        hermes.script([Act::Drop]);
        assert_eq!(guard.send(&batch(&letter.to_string())).status, 504);
    }
    let all = batch("abcdefghi");
    guard.send(&all).is(503, "overloaded");
    assert_eq!(hermes.run_count(), 8);
    guard.send(&all).is(202, "accepted");
    guard.send(&all).is(200, "duplicate");
    assert_eq!(runs(&hermes)[8..], ["i"]);
}

#[test]
fn an_item_that_is_repeated_in_a_batch_goes_once_and_one_that_only_shares_its_id_goes_too() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, SENDGRID);
    guard.send(&batch("aba")).is(202, "accepted");
    let distinct = json!([{"sg_event_id": "c", "n": 1}, {"sg_event_id": "c", "n": 2}, {"n": 3}, {"n": 3}]);
    guard.send(&v2("r", distinct.to_string())).is(202, "accepted");
    assert_eq!(runs(&hermes), ["ab", "cc??"]);
}

#[test]
fn a_routes_own_id_counts_in_place_of_the_items_where_a_request_has_it() {
    let hermes = Mock::start();
    let config = |events| format!("{SENDGRID}delivery = 'queued'\nid.header = 'X-Id'\nevents = {events}");
    let guard = Guard::start(&hermes, &config("['a', 'b']"));
    let (first, filtered) = (batch("a").with("X-Id", 1), batch("c").with("X-Id", 3));
    guard.send(&first).is(200, "queued");
    guard.send(&batch("b").with("X-Id", 1)).is(409, "id_conflict");
    guard.send(&batch("a").with("X-Id", 2)).is(200, "queued");
    guard.send(&batch("b")).is(200, "queued");
    guard.send(&batch("b")).is(200, "duplicate");

    guard.send(&filtered).is(200, "ignored");
    guard.reconfigure(&config("[]"));
    guard.cli("deliveries retry r 3").exits(0);
    guard.send(&filtered).is(200, "duplicate");
    hermes.await_requests(4);
    assert_eq!(runs(&hermes), ["a", "a", "b", "c"]);
}
