//! A client that takes all it can, and what is left for the others.

use std::io::Write;

use super::faults::{Stage, response};
use super::*;

/// Its timeouts are too long to fire in a test. `more` is for the client `a`.
fn with_long_timeouts(hermes: &impl Upstream, more: &str) -> Guard {
    let limits = "limits = { buffer_memory = '4MiB', body_timeout = '10m' }";
    Guard::start(hermes, &format!("{limits}\n{}{more}\n[routes.r]", clients()))
}

fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n\r\n", key("a"))
}

#[test]
fn unfinished_uploads_make_way_for_a_webhook() {
    let hermes = Mock::start();
    let guard = with_long_timeouts(&hermes, "rate = '1/min'\nmax_concurrent = 1");
    let mut uploads = Vec::new();
    for size in [500_000, 50_000, 100] {
        let call = Caller(&guard, "a").hook("/v1/responses", &json!({"input": "x".repeat(size)})).bytes();
        for _ in 0..12 {
            let _ = uploads.push_mut(guard.connect()).try_write(&call[..call.len() - 1]);
        }
    }
    guard.await_metric("api_key_uses_total client=a", 36);
    guard.send(&v2("r", event(1) + &" ".repeat(500_000))).is(202, "accepted");
}

#[test]
fn at_max_concurrent_a_call_is_refused_before_its_body_and_a_retry_is_still_answered() {
    let hermes = Stage::new();
    let guard = with_long_timeouts(&hermes, "max_concurrent = 1");
    let call = Caller(&guard, "a").hook("/v1/responses", &json!({}));
    let keyed = call.with("Idempotency-Key", "k").bytes();
    let (mut first, mut retry) = (guard.connect(), guard.connect());
    first.write(&keyed);
    let (_, mut upstream) = hermes.request();
    retry.write(&keyed);
    assert_error(&guard.connect().write(call.sized().head()).answer(), 429, "rate_limited");
    upstream.write_all(response(200, "{}").as_bytes()).unwrap();
    ok(first.answer());
    assert_eq!(ok(retry.answer()).header("Idempotency-Replayed"), Some("true"));
}

#[test]
fn a_refused_call_writes_nothing_to_the_store() {
    let hermes = Stage::new();
    let guard = with_long_timeouts(&hermes, "max_concurrent = 1\nrate = '3/hour'");
    let a = Caller(&guard, "a");
    ok(hermes.play(&response(200, r#"{"id": "mine"}"#), || a.post("/v1/responses", &json!({}), &[])).1);
    let refuse = || {
        let store = || {
            ["guard.db", "guard.db-wal"].map(|name| std::fs::read(guard.path("state").join(name)).unwrap())
        };
        let before = store();
        for n in 0..3 {
            let refused = a.keyed("/v1/responses", &json!({"previous_response_id": "mine"}), &n.to_string());
            assert_error(&refused, 429, "rate_limited");
        }
        assert!(store() == before, "the store was written to");
    };

    let mut running = guard.connect();
    running.write(get("/v1/models"));
    let (_, mut upstream) = hermes.request();
    refuse();
    upstream.write_all(response(200, "{}").as_bytes()).unwrap();
    ok(running.answer());
    ok(hermes.play(&response(200, "{}"), || a.call("GET", "/v1/models")).1);
    refuse();
}

#[test]
fn a_large_answer_that_is_not_read_waits_at_hermes_and_keeps_its_slot() {
    let hermes = Stage::new();
    let guard = with_long_timeouts(&hermes, "max_concurrent = 1");
    let mut reader = guard.connect();
    reader.write(get("/v1/models"));
    let (_, mut upstream) = hermes.request();
    let large = "x".repeat(30 << 20);
    std::thread::scope(|scope| {
        scope.spawn(|| upstream.write_all(response(200, &large).as_bytes()).unwrap());
        eventually("its start to be counted", || guard.metric("buffer_bytes").unwrap() > f64::from(1 << 20));
        let refusal = guard.connect().write(get("/v1/models")).answer();
        assert!(reader.answer().text == large, "the answer changed");
        assert_error(&refusal, 429, "rate_limited");
    });
}

#[test]
fn replayed_answers_that_are_not_read_are_counted_and_make_way() {
    let hermes = Stage::new();
    let limits = "listen.tls = 'self-signed'\nlimits = { buffer_memory = '4MiB', body_timeout = '10m' }";
    let guard = Guard::start(&hermes, &format!("{limits}\n{}", clients()));
    let kept = json!({"text": "x".repeat(1_000_000)}).to_string();
    ok(hermes.play(&response(200, &kept), || Caller(&guard, "a").keyed("/v1/responses", &json!({}), "k")).1);
    let client = guard.client_builder().http2_prior_knowledge().http2_initial_stream_window_size(1);
    let (client, call) = (client.build().unwrap(), Caller(&guard, "a").hook("/v1/responses", &json!({})));
    let replay = || call.with("Idempotency-Key", "k").request(&client, guard.url()).send();
    let _unread = [(); 6].map(|()| replay());
    assert!(guard.metric("shed_total resource=memory").unwrap() > 0.0);
    ok(hermes.play(&response(200, "{}"), || Caller(&guard, "b").call("GET", "/v1/models")).1);
}

#[test]
fn stops_that_hermes_is_slow_to_answer_cannot_hold_every_connection() {
    let hermes = Stage::new();
    let guard = Guard::start(&hermes, &format!("limits.max_connections = 4\n{}", clients()));
    let stop = Caller(&guard, "admin").hook("/v1/runs/any/stop", &json!({})).bytes();
    let mut stops = [(); 4].map(|()| guard.connect());
    let _unanswered = [0, 1, 2].map(|n| {
        stops[n].write(&stop);
        hermes.request()
    });
    assert_error(&stops[3].write(&stop).answer(), 503, "overloaded");
    ok(hermes.play(&response(200, "{}"), || Caller(&guard, "b").call("GET", "/v1/models")).1);
}

#[test]
fn a_client_that_has_closed_its_side_gets_all_of_a_large_answer() {
    let hermes = Stage::new();
    let guard = with_long_timeouts(&hermes, "");
    let mut reader = std::net::TcpStream::connect(guard.address()).unwrap();
    reader.write_all(get("/v1/models").as_bytes()).unwrap();
    reader.shutdown(std::net::Shutdown::Write).unwrap();
    let (_, mut upstream) = hermes.request();
    let answer = response(200, &"x".repeat(3 << 20));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for piece in answer.as_bytes().chunks(1 << 19) {
                upstream.write_all(piece).unwrap();
                let_pass(0.05);
            }
        });
        assert_eq!(Message::read(&mut std::io::BufReader::new(&reader)).unwrap().body.len(), 3 << 20);
    });
}

#[test]
fn keyed_calls_do_not_each_wait_their_turn_at_a_stalled_store() {
    let (hermes, redis) = (Stage::new(), Redis::start());
    let guard = with_long_timeouts(&hermes, &redis.store());
    redis.signal(Signal::STOP);
    for answer in at_once(12, |n| Caller(&guard, "a").keyed("/v1/responses", &json!({}), &n.to_string())) {
        assert_error(&answer, 503, "store_unavailable");
    }
    guard.await_log(&["earlier calls are waiting for it"]);
}
