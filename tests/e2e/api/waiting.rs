//! `max_wait`

use std::thread;

use super::*;

const CHAT: &str = "/v1/chat/completions";

/// Client `a` may have one call in progress, and has one, which Hermes holds.
fn with_one_held(more: &str) -> (LaterHermes, Guard, Wire) {
    let hermes = LaterHermes::start("0.22.0");
    let guard = Guard::start(&hermes, &format!("{}max_concurrent = 1\n{more}", clients()));
    let held = begin(&guard, "hold");
    hermes.await_calls(1);
    (hermes, guard, held)
}

fn begin(guard: &Guard, text: &str) -> Wire {
    let mut wire = guard.connect();
    wire.write(Caller(guard, "a").hook(CHAT, &chat(text)).bytes());
    wire
}

/// Nothing shows that a call has joined the line, so it is given time to.
fn join_line(guard: &Guard, text: &str) -> Wire {
    let wire = begin(guard, text);
    let_pass(0.5);
    wire
}

fn prompts(hermes: &LaterHermes) -> Vec<Value> {
    hermes.calls().into_iter().map(|(_, body)| body["messages"][0]["content"].clone()).collect()
}

#[test]
fn twelve_items_at_once_all_run_once() {
    let hermes = RealHermes::shared();
    let guard = Guard::start(hermes, &format!("{}max_wait = '2min'", clients()));
    let prompts = [(); 12].map(|()| prompt("[[slow:1]]"));
    at_once(12, |n| {
        let (a, body) = (Caller(&guard, "a"), json!({"input": prompts[n]}));
        ok(if n % 2 == 0 {
            a.post("/v1/responses", &body, &[])
        } else {
            a.keyed("/v1/responses", &body, &prompts[n])
        })
    });
    hermes.assert_runs(prompts.map(|prompt| (prompt, 1)));
}

#[test]
fn calls_go_in_their_order_but_not_one_whose_caller_has_left() {
    let (hermes, guard, mut held) = with_one_held("max_wait = '1min'");
    let [mut first, left, mut last] = ["first", "left", "last"].map(|text| join_line(&guard, text));
    drop(left);
    guard.await_log(&["the client left"]);
    ok(Caller(&guard, "b").post(CHAT, &chat("of another"), &[]));
    hermes.release();
    [&mut held, &mut first, &mut last].into_iter().for_each(|wire| drop(ok(wire.answer())));
    assert_eq!(prompts(&hermes), ["hold", "of another", "first", "last"]);
}

#[test]
fn a_call_is_refused_at_the_end_of_its_wait_and_its_key_stays_free() {
    let (hermes, guard, _held) = with_one_held("max_wait = '1s'");
    let call = || Caller(&guard, "a").keyed(CHAT, &chat("late"), "k");
    assert_error(&call(), 429, "rate_limited");
    hermes.release();
    assert_eq!(ok(call()).header("Idempotency-Replayed"), None);
}

#[test]
fn a_waiting_call_and_its_retry_run_once() {
    let (hermes, guard, _held) = with_one_held("max_wait = '1min'");
    let answers = thread::scope(|scope| {
        let copies =
            [(); 3].map(|()| scope.spawn(|| ok(Caller(&guard, "a").keyed(CHAT, &chat("once"), "k"))));
        let_pass(0.5);
        hermes.release();
        copies.map(|copy| copy.join().unwrap())
    });
    assert_eq!(answers.iter().filter(|answer| answer.header("Idempotency-Replayed").is_some()).count(), 2);
    assert_eq!(prompts(&hermes), ["hold", "once"]);
}

#[test]
fn the_line_is_bounded_and_is_turned_away_at_a_shutdown() {
    let (hermes, guard, mut held) = with_one_held("max_wait = '1min'");
    let mut line = Vec::from_iter((0..257).map(|_| begin(&guard, "waits")));
    guard.await_log(&["rate_limited", "already has 256 calls waiting"]);
    guard.signal(Signal::TERM);
    let statuses = Vec::from_iter(line.iter_mut().map(|wire| wire.answer().status));
    assert_eq!([429, 503].map(|status| statuses.iter().filter(|&&got| got == status).count()), [1, 256]);
    hermes.release();
    ok(held.answer());
    assert!(guard.wait().success());
    assert_eq!(prompts(&hermes), ["hold"]);
}

#[test]
fn a_call_waits_for_the_rate_and_for_hermess_cap_only_if_that_can_help() {
    let hermes = LaterHermes::start("0.22.0");
    let guard = Guard::start(&hermes, &format!("{}max_wait = '80s'\nrate = '2/s'\nburst = 1", clients()));
    let run = |client| Caller(&guard, client).post("/v1/runs", &json!({"input": "x"}), &[]);
    at_once(4, |_| ok(run("a")));

    hermes.refuse_runs(3);
    assert_eq!(run("b").status, 429);
    ok(run("a"));
    assert_eq!(hermes.calls().len(), 8);

    guard.configure(&format!("{}max_wait = '59min'\nrate = '1/day'", clients()));
    guard.cli("reload").exits(0);
    let refused = [run("a"), run("a")].into_iter().next_back().unwrap();
    assert!(refused.retry_after() > 59 * 60, "{refused:?}");
}

#[test]
fn a_call_that_starts_no_run_does_not_wait_behind_runs() {
    let (_hermes, guard, _held) = with_one_held("max_wait = '10min'");
    let _waiting = join_line(&guard, "waits");
    ok(Caller(&guard, "a").call("GET", "/v1/capabilities"));
}

#[test]
fn a_waiting_call_does_not_run_once_its_key_or_its_grant_is_gone() {
    for config in [clients().replace(&key("a"), &key("new")), clients() + "allow = ['models']"] {
        let (hermes, guard, _held) = with_one_held("max_wait = '1min'");
        let mut waiting = join_line(&guard, "waits");
        guard.configure(&config);
        guard.cli("reload").exits(0);
        hermes.release();
        assert_error(&waiting.answer(), 403, "forbidden");
        assert_eq!(prompts(&hermes), ["hold"]);
    }

    let hermes = LaterHermes::start("0.22.0");
    let guard = Guard::start(&hermes, &format!("{}max_wait = '10min'", clients()));
    hermes.refuse_runs(600);
    let mut wire = guard.connect();
    wire.write(Caller(&guard, "a").hook("/v1/runs", &json!({"input": "x"})).bytes());
    hermes.await_calls(1);
    guard.configure(&(clients() + "allow = ['models']"));
    assert_error(&wire.answer(), 429, "hermes_rate_limited");
}

#[test]
fn a_copy_that_waits_for_the_first_call_gets_nothing_once_its_key_is_gone() {
    let hermes = LaterHermes::start("0.22.0");
    let guard = Guard::start(&hermes, &clients());
    let call = Caller(&guard, "a").hook(CHAT, &chat("hold")).with("Idempotency-Key", "k").bytes();
    let [mut first, mut copy] = [guard.connect(), guard.connect()];
    first.write(&call);
    hermes.await_calls(1);
    copy.write(&call);
    let_pass(0.5);
    guard.configure(&clients().replace(&key("a"), &key("new")));
    assert_error(&copy.answer(), 403, "forbidden");
}
