//! Server-sent events.

use super::*;

#[test]
fn tokens_arrive_while_the_model_is_still_making_them_and_leaving_ends_the_call() {
    let guard = Guard::start(RealHermes::shared(), &format!("listen.tls = 'self-signed'\n{}", clients()));
    let calls = [("/v1/chat/completions", true), ("/v1/responses", false)];
    for (n, (path, http1)) in (1..).zip(calls) {
        // The model goes on for longer than any test may wait.
        let mut body = chat(&prompt("[[drip:600]]"));
        (body["stream"], body["input"]) = (true.into(), body["messages"].clone());
        let client = if http1 {
            guard.client_builder().http1_only()
        } else {
            guard.client_builder().http2_prior_knowledge()
        };
        let request = client.build().unwrap().post(format!("{}{path}", guard.url())).bearer_auth(key("a"));
        let stream = request.json(&body).send().unwrap();
        assert_eq!(stream.headers()["content-type"], "text/event-stream");
        assert_eq!(Vec::from_iter(dripped(stream).take(2)), [0, 1]);
        guard.await_metric("api_requests_total client=a outcome=ok", n);
    }
    guard.await_log(&["call", "the client left"]);
}

#[test]
fn a_runs_events_are_streamed_to_their_end() {
    let guard = Guard::start(RealHermes::shared(), &clients());
    let a = Caller(&guard, "a");
    let run = ok(a.post("/v1/runs", &json!({"input": prompt("[[slow:1]]")}), &[])).json();
    let events = ok(a.call("GET", &format!("/v1/runs/{}/events", run["run_id"].as_str().unwrap())));
    assert_has(&events.text, "run.completed");
}

#[test]
fn silence_outlasts_every_deadline_that_is_for_clients_and_webhooks() {
    let limits =
        "limits = { header_timeout = '2s', body_timeout = '2s', idle_timeout = '1s' }\nhermes.timeout = '1s'";
    let guard = Guard::start(RealHermes::shared(), &format!("{limits}\n{}", clients()));
    let answers = at_once(2, |n| {
        Caller(&guard, "a").post(
            "/v1/responses",
            &json!({"input": prompt("[[slow:4]]"), "stream": n == 1}),
            &[],
        )
    });
    answers.iter().for_each(|answer| assert_has(&answer.text, "scripted reply"));
}
