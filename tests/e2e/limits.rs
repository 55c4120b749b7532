//! Rates, deadlines and caps.

use std::thread;

use crate::support::*;

#[test]
fn a_route_admits_thirty_a_minute_by_default() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "");
    guard.configure_verbatim(&format!(
        "[routes.r]\nscheme = 'hermes-v2'\nsecret = {{ value = '{HERMES_SECRET}' }}"
    ));
    guard.run();
    let (start, sender) = (now(), Sender::new("hermes-v2").secret(HERMES_SECRET));
    let answers = at_once(60, |n| guard.send(&sender.sign("r", event(n))));
    let (admitted, refilled) = (count(&answers, "accepted"), (now() - start + 1) as usize / 2);
    assert!((30..=30 + refilled).contains(&admitted), "{admitted}");
    assert_eq!(count(&answers, "rate_limited"), 60 - admitted);
}

#[test]
fn each_route_has_its_own_burst_and_takes_the_rest_from_defaults() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[defaults]\nrate = '1/hour'\n[routes]\na = {}\nb.burst = 3");
    for (route, burst) in [("a", 1), ("b", 3)] {
        for n in 0..burst {
            guard.send(&v2(route, event(n))).is(202, "accepted");
        }
        let wait = guard.send(&v2(route, event(9))).is(429, "rate_limited").retry_after();
        assert!((3400..=3601).contains(&wait), "{wait}");
    }
    assert_eq!(hermes.requests().len(), 4);
}

#[test]
fn a_retry_at_the_time_that_retry_after_names_is_delivered_once() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\nrate = '1/s'");
    let mut hooks = (0..).map(|n| v2("r", event(n)).id(&n.to_string()));
    let (hook, answer) = wait_for("a 429", || {
        let hook = hooks.next()?;
        let answer = guard.send(&hook);
        (answer.status != 202).then_some((hook, answer))
    });
    let_pass(answer.is(429, "rate_limited").retry_after().into());
    guard.send(&hook).is(202, "accepted");
    guard.send(&hook).is(200, "duplicate");
}

#[test]
fn duplicates_and_replays_spend_no_rate_and_are_answered_without_any() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\nrate = '2/hour'");
    let hook = v2("r", event(1)).id("first");
    guard.send(&hook).is(202, "accepted");
    for n in 0..5 {
        guard.send(&hook).is(200, "duplicate");
        guard.send(&hook.id(&n.to_string())).is(409, "replay");
    }
    guard.send(&v2("r", event(2))).is(202, "accepted");
    guard.send(&v2("r", event(3))).is(429, "rate_limited");
    guard.send(&hook).is(200, "duplicate");
}

/// Writes `bytes` one at a time, five a second, until the guard ends the connection.
fn drip(wire: &mut Wire, bytes: &[u8]) {
    for byte in bytes {
        if wire.try_write([*byte]).is_err() {
            return;
        }
        let_pass(0.2);
    }
    panic!("the guard let a slow client finish");
}

#[test]
fn the_header_deadline_is_a_total_that_dripping_does_not_extend() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "limits.header_timeout = '1s'\n[routes.r]");
    let mut silent = guard.connect();
    let hook = v2("r", event(1)).sized();
    drip(&mut guard.connect(), &hook.head());
    silent.await_close();
    hermes.assert_untouched();
}

#[test]
fn the_header_deadline_covers_the_tls_handshake() {
    let hermes = Mock::start();
    let config = "listen.tls = 'self-signed'\nlimits.header_timeout = '1s'\n[routes.r]";
    let guard = Guard::start(&hermes, config);
    // The start of a handshake record, and never the rest.
    Wire::plain(guard.address()).write([0x16, 3, 1, 2, 0]).await_close();
}

#[test]
fn the_body_deadline_is_a_total_and_ends_in_408() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "limits.body_timeout = '1s'\n[routes.r]");
    let hook = v2("r", format!("{{{}}}", " ".repeat(200))).sized();
    guard.connect().write(hook.head()).write("{").answer().is(408, "timeout");
    drip(guard.connect().write(hook.head()), &hook.body);
    hermes.assert_untouched();
}

#[test]
fn an_idle_connection_outlasts_the_header_deadline_and_ends_at_its_own() {
    let hermes = Mock::start();
    let long_idle = Guard::start(&hermes, "limits.header_timeout = '3s'\n[routes.r]");
    let short_idle = Guard::start(&hermes, "limits.idle_timeout = '1s'\n[routes.r]");
    let (mut kept, mut closed) = (long_idle.connect(), short_idle.connect());
    kept.write(v2("r", event(1)).bytes()).answer().is(202, "accepted");
    closed.write(v2("r", event(2)).bytes()).answer().is(202, "accepted");
    let_pass(3.5);
    kept.write(v2("r", event(3)).bytes()).answer().is(202, "accepted");
    closed.await_close();
}

#[test]
fn at_max_connections_an_idle_stranger_makes_room_for_a_sender() {
    let hermes = Mock::start();
    let config = "limits = { max_connections = 8, header_timeout = '10m' }\n[routes.r]";
    let guard = Guard::start(&hermes, config);
    let _idle: Vec<_> = (0..8).map(|_| guard.connect()).collect();
    guard.await_metric("connections", 8);
    guard.send(&v2("r", event(1))).is(202, "accepted");
    assert!(guard.metric("shed_total").unwrap() >= 1.0);
    eventually("the cap to hold", || guard.metric("connections").unwrap() <= 8.0);
}

#[test]
fn unfinished_uploads_stay_within_buffer_memory_and_give_it_back() {
    const BUDGET: f64 = 4.0 * 1024.0 * 1024.0;
    let hermes = Mock::start();
    let config = "limits = { buffer_memory = '4MiB', body_timeout = '10m' }\n[routes.r]";
    let guard = Guard::start(&hermes, config);
    let forged = v2("r", "{}").with_body(" ".repeat(1 << 20)).bytes();
    let mut holders = Vec::new();
    for _ in 0..12 {
        let mut wire = guard.connect();
        let _ = wire.try_write(&forged[..forged.len() - 1]);
        holders.push(wire);
        assert!(guard.metric("buffer_bytes").unwrap() <= BUDGET);
    }
    eventually("an upload to be shed", || guard.metric("shed_total").unwrap() >= 1.0);
    guard.send(&v2("r", event(1))).is(202, "accepted");
    drop(holders);
    guard.await_metric("buffer_bytes", 0);
}

#[test]
fn authentic_requests_are_never_shed_and_a_newcomer_behind_them_gets_503() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "limits.buffer_memory = '4MiB'\n[routes.r]");
    let large = |n| v2("r", event(n) + &" ".repeat(1_000_000));
    hermes.rule(|_| Act::Stall);
    thread::scope(|scope| {
        let mut held = Vec::new();
        let refusal = loop {
            assert!(held.len() <= 4, "more is held than buffer_memory allows");
            let (guard, hook) = (&guard, large(held.len()));
            let request = scope.spawn(move || guard.send(&hook));
            eventually("the request to be held or refused", || {
                request.is_finished() || hermes.run_count() > held.len()
            });
            if request.is_finished() {
                break request.join().unwrap();
            }
            held.push(request);
        };
        hermes.release();
        refusal.is(503, "overloaded");
        for request in held {
            request.join().unwrap().is(202, "accepted");
        }
    });
}

#[test]
fn a_full_store_refuses_new_events_rather_than_forget_old_ones() {
    let hermes = Mock::start();
    let config = "store = { engine = 'memory', max_size = '64KiB' }\n[routes.r]";
    let guard = Guard::start(&hermes, config);
    let sender = Sender::new("hermes-v2");
    let hook = |n: usize| sender.sign("r", event(n)).id(&n.to_string());
    let refusal = (0..2000).map(|n| guard.send(&hook(n))).find(|a| a.status != 202);
    refusal.expect("the store never filled").is(503, "store_unavailable");
    guard.send(&hook(0).id("replayed")).is(409, "replay");
}
