//! `Idempotency-Key`, counting agent runs.

use super::*;

fn calls(prompts: &[String; 3]) -> [(&'static str, Value); 3] {
    [
        ("/v1/runs", json!({"input": prompts[0]})),
        ("/v1/responses", json!({"input": prompts[1]})),
        ("/v1/chat/completions", chat(&prompts[2])),
    ]
}

#[track_caller]
fn assert_replays(retry: &Answer, first: &Answer) {
    assert_eq!((retry.status, &retry.text), (first.status, &first.text));
    assert_eq!(retry.header("X-Hermes-Session-Id"), first.header("X-Hermes-Session-Id"));
    assert_eq!(retry.header("Idempotency-Replayed"), Some("true"));
}

#[test]
fn a_retry_gets_the_first_answer_even_after_both_programs_restart() {
    let mut hermes = RealHermes::new(json!({}));
    hermes.run();
    let guard = Guard::start(&hermes, &clients());
    let (a, prompts) = (Caller(&guard, "a"), [(); 3].map(|()| prompt("")));
    let send_all = || calls(&prompts).map(|(path, body)| ok(a.keyed(path, &body, path)));
    let first = send_all();
    assert!(first.iter().all(|answer| answer.header("Idempotency-Replayed").is_none()));
    let assert_all_replay =
        || send_all().iter().zip(&first).for_each(|(retry, first)| assert_replays(retry, first));
    assert_all_replay();

    hermes.await_runs(&prompts[0], 1);
    guard.kill();
    hermes.stop();
    guard.run();
    assert_all_replay();

    // A call that never reached Hermes is not kept.
    let late = json!({"input": prompt("")});
    assert_error(&a.keyed("/v1/responses", &late, "late"), 503, "hermes_unavailable");
    hermes.run();
    assert_all_replay();
    ok(a.keyed("/v1/responses", &late, "late"));
    hermes.assert_runs(
        prompts.iter().map(String::as_str).chain(late["input"].as_str()).map(|prompt| (prompt, 1)),
    );
}

#[test]
fn concurrent_retries_wait_for_a_first_call_whose_caller_has_hung_up() {
    let hermes = RealHermes::shared();
    let guard = Guard::start(hermes, &format!("{}max_concurrent = 1", clients()));
    let (a, prompt) = (Caller(&guard, "a"), prompt("[[slow:3]]"));
    let (mut first, body) = (guard.connect(), json!({"input": prompt}));
    first.write(a.hook("/v1/responses", &body).with("Idempotency-Key", "k").bytes());
    hermes.await_runs(&prompt, 1);
    drop(first);

    let retries = at_once(6, |_| ok(a.keyed("/v1/responses", &body, "k")));
    retries.iter().for_each(|retry| assert_replays(retry, &retries[0]));
    hermes.assert_runs([(prompt, 1)]);
}

#[test]
fn the_same_key_with_another_request_is_a_conflict_but_another_clients_is_not() {
    let hermes = RealHermes::shared();
    let guard = Guard::start(hermes, &clients());
    let (a, first, other) = (Caller(&guard, "a"), prompt(""), prompt(""));
    let body = json!({"input": first});
    let answer = ok(a.keyed("/v1/responses", &body, "k"));
    for conflict in [
        a.keyed("/v1/responses", &json!({"input": other}), "k"),
        a.keyed("/v1/runs", &body, "k"),
        a.post("/v1/responses", &body, &[("Idempotency-Key", "k"), ("X-Hermes-Session-Key", "s")]),
    ] {
        assert_error(&conflict, 409, "idempotency_key_conflict");
    }
    assert_replays(&a.keyed("/v1/responses", &body, "k"), &answer);
    for client in ["b", "admin"] {
        assert_ne!(
            ok(Caller(&guard, client).keyed("/v1/responses", &body, "k")).json()["id"],
            answer.json()["id"]
        );
    }
    hermes.assert_runs([(first, 3), (other, 0)]);
}

#[test]
fn a_call_that_was_cut_off_is_never_run_again() {
    let hermes = RealHermes::shared();
    let guard = Guard::start(hermes, &clients());
    let (a, prompt) = (Caller(&guard, "a"), prompt("[[slow:10]]"));
    let (mut first, body) = (guard.connect(), json!({"input": prompt}));
    first.write(a.hook("/v1/responses", &body).with("Idempotency-Key", "k").bytes());
    hermes.await_runs(&prompt, 1);
    guard.kill();
    guard.run();
    assert_error(&a.keyed("/v1/responses", &body, "k"), 409, "outcome_unknown");
    hermes.assert_runs([(prompt, 1)]);
}

#[test]
fn a_repeated_key_on_a_stream_is_refused() {
    let hermes = RealHermes::shared();
    let guard = Guard::start(hermes, &clients());
    let (a, prompt) = (Caller(&guard, "a"), prompt(""));
    let body = json!({"input": prompt, "stream": "yes"});
    assert_has(&ok(a.keyed("/v1/responses", &body, "k")).text, "response.completed");
    assert_error(&a.keyed("/v1/responses", &body, "k"), 409, "idempotency_key_conflict");
    hermes.assert_runs([(prompt, 1)]);
}

#[test]
fn a_refusal_is_not_kept_and_a_key_is_forgotten_after_its_window() {
    let hermes = RealHermes::shared();
    let guard = Guard::start(hermes, &format!("{}idempotency_window = '1s'", clients()));
    let (a, prompt) = (Caller(&guard, "a"), prompt(""));
    assert_eq!(a.keyed("/v1/responses", &json!({}), "k").status, 400);
    ok(a.keyed("/v1/responses", &json!({"input": prompt}), "k"));
    let_pass(1.1);
    ok(a.keyed("/v1/responses", &json!({"input": prompt}), "k"));
    hermes.assert_runs([(prompt, 2)]);
}

#[test]
fn replicas_share_keys_ownership_and_rate() {
    let (hermes, redis) = (RealHermes::shared(), Redis::start());
    let config = format!("{}rate = '2/hour'\n{}", clients(), redis.store());
    let (guards, prompt) = ([(); 3].map(|()| Guard::start(hermes, &config)), prompt("[[slow:1]]"));
    let answers =
        at_once(3, |n| ok(Caller(&guards[n], "a").keyed("/v1/responses", &json!({"input": prompt}), "k")));
    assert!(answers.iter().all(|answer| answer.text == answers[0].text));
    let path = format!("/v1/responses/{}", answers[0].json()["id"].as_str().unwrap());
    let statuses = [(0, "b"), (1, "a"), (2, "a")]
        .map(|(n, client)| Caller(&guards[n], client).call("GET", &path).status);
    assert_eq!(statuses, [404, 200, 429]);
    hermes.assert_runs([(prompt, 1)]);
}

#[test]
fn a_key_holds_on_any_post() {
    let guard = Guard::start(RealHermes::shared(), &clients());
    let create = || ok(Caller(&guard, "admin").keyed("/api/sessions", &json!({}), "k"));
    let first = create();
    assert_replays(&create(), &first);
}
