//! What Hermes is sent, and what follows when it fails. Here the test itself plays Hermes.

use std::io::{BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use super::*;

pub struct Stage {
    port: Port,
    listener: TcpListener,
}

impl Upstream for Stage {
    fn webhook_url(&self) -> String {
        self.port.url()
    }

    fn api_url(&self) -> String {
        self.port.url()
    }
}

impl Stage {
    pub fn new() -> Self {
        let port = Port::reserve();
        Self { listener: port.listen(), port }
    }

    /// The next request that is not a health probe.
    pub fn request(&self) -> (Message, TcpStream) {
        let mut requests = self.listener.incoming().filter_map(|stream| {
            let stream = stream.unwrap();
            stream.set_read_timeout(Some(DEADLINE)).unwrap();
            Some((Message::read(&mut BufReader::new(&stream)).ok()?, stream))
        });
        requests.find(|(request, _)| !request.line.starts_with("GET /health ")).unwrap()
    }

    /// Makes `call`, answers it with `response`, and hangs up.
    pub fn play(&self, response: &str, call: impl FnOnce() -> Answer + Send) -> (Message, Answer) {
        thread::scope(|scope| {
            let answer = scope.spawn(call);
            let (request, mut stream) = self.request();
            stream.write_all(response.as_bytes()).unwrap();
            drop(stream);
            (request, answer.join().unwrap())
        })
    }
}

pub fn response(status: u16, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

const STREAM: &str =
    "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n3\r\n:\n\n\r\n";

#[test]
fn hermes_gets_a_new_request_under_its_own_key() {
    let hermes = Stage::new();
    let guard = Guard::start(&hermes, &format!("{}profile = 'coder'", clients()));
    let body = r#"{ "input": "é", "model": 1e999 }"#;
    let (request, _) = hermes.play(&response(200, "{}"), || {
        let request =
            Caller(&guard, "a").request("POST", "/v1/runs?profile=other").body(format!("\u{feff}{body}"));
        let headers = [
            ("Content-Type", "application/json; charset=utf-7"),
            ("Idempotency-Key", "k"),
            ("Origin", "x"),
            ("X-Hermes-Session-Key", "m"),
        ];
        Answer::to(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)))
            .unwrap()
    });
    assert_eq!((&*request.line, &*request.body), ("POST /p/coder/v1/runs HTTP/1.1", body.as_bytes()));
    let mut headers: Vec<_> =
        request.headers.iter().map(|(name, value)| format!("{}: {value}", name.to_lowercase())).collect();
    headers.retain(|header| !header.starts_with("host") && !header.starts_with("content-length"));
    headers.sort();
    let authorization = format!("authorization: Bearer {API_KEY}");
    let expected = [
        "accept: */*",
        &authorization,
        "content-type: application/json",
        "x-forwarded-for: 127.0.0.1",
        "x-hermes-session-key: a-ca978112-m",
    ];
    assert_eq!(headers, expected);
}

#[test]
fn a_failure_of_hermes_is_not_kept_but_a_lost_answer_is_never_tried_again() {
    let hermes = Stage::new();
    let guard = Guard::start(&hermes, &clients());
    let call = || Caller(&guard, "a").keyed("/v1/responses", &json!({}), "k");
    for (status, expected, code) in
        [(500, 500, "hermes_failed"), (429, 429, "hermes_rate_limited"), (401, 502, "hermes_refused")]
    {
        assert_error(&hermes.play(&response(status, "plain text"), call).1, expected, code);
    }
    let lost = hermes.play("", call).1;
    assert_error(&lost, 504, "hermes_timeout");
    assert_eq!(lost.header("X-Should-Retry"), Some("false"));
    assert_error(&call(), 409, "outcome_unknown");
}

#[test]
fn only_hermess_own_error_or_a_refusal_frees_a_key_behind_a_proxy() {
    let hermes = Stage::new();
    let guard = Guard::start(&hermes, &format!("hermes.allow_remote = true\n{}", clients()));
    let call = |key: &str| Caller(&guard, "a").keyed("/v1/responses", &json!({}), key);
    let own = |code| json!({"error": {"message": "", "type": "server_error", "code": code}}).to_string();
    for (status, body) in
        [(500, own("")), (502, own("agent_incomplete")), (503, own("")), (413, "<html>".into())]
    {
        assert_eq!(hermes.play(&response(status, &body), || call("free")).1.status, status);
    }
    let (page, json) = ("<html>Gateway</html>", r#"{"error": "upstream reset"}"#);
    let proxied = [(504, page), (502, page), (503, page), (500, json), (502, &own("")), (524, ""), (408, "")];
    for (n, (status, body)) in proxied.into_iter().enumerate() {
        assert_error(&hermes.play(&response(status, body), || call(&n.to_string())).1, 504, "hermes_timeout");
        assert_error(&call(&n.to_string()), 409, "outcome_unknown");
    }
}

#[test]
fn an_answer_larger_than_buffer_memory_arrives_whole_and_is_its_clients_own() {
    let hermes = Stage::new();
    let guard = Guard::start(
        &hermes,
        &format!("listen.tls = 'self-signed'\nlimits.buffer_memory = '1MiB'\n{}", clients()),
    );
    for (id, client) in
        [("h1", guard.client_builder().http1_only()), ("h2", guard.client_builder().http2_prior_knowledge())]
    {
        let large = json!({"id": id, "text": "é".repeat(2 << 20)}).to_string();
        let request =
            client.build().unwrap().post(format!("{}/v1/responses", guard.url())).bearer_auth(key("a"));
        let answer = hermes.play(&response(200, &large), || Answer::to(request).unwrap()).1;
        assert!(answer.text == large, "the answer changed");
        assert_eq!(answer.header("Content-Length"), Some(&*large.len().to_string()));
        ok(hermes
            .play(&response(200, "{}"), || Caller(&guard, "a").call("GET", &format!("/v1/responses/{id}")))
            .1);
    }
}

#[test]
fn an_answer_too_large_to_keep_is_given_once_and_not_run_again() {
    let hermes = Stage::new();
    let guard = Guard::start(&hermes, &clients());
    let call = || Caller(&guard, "a").keyed("/v1/responses", &json!({}), "k");
    let large = json!({"text": "x".repeat(1 << 20)}).to_string();
    assert_eq!(hermes.play(&response(200, &large), call).1.text, large);
    assert_error(&call(), 409, "outcome_unknown");
}

#[test]
fn a_client_that_leaves_a_silent_stream_is_passed_on_as_a_disconnect() {
    let hermes = Stage::new();
    let guard = Guard::start(&hermes, &clients());
    let mut client = guard.connect();
    client.write(Caller(&guard, "a").hook("/v1/chat/completions", &json!({})).bytes());
    let (_, mut upstream) = hermes.request();
    upstream.write_all(STREAM.as_bytes()).unwrap();
    assert_eq!(client.answer().status, 200);
    drop(client);
    assert_eq!(upstream.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_stream_that_hermes_breaks_off_does_not_look_whole() {
    let hermes = Stage::new();
    let guard = Guard::start(&hermes, &clients());
    thread::scope(|scope| {
        let answer = scope.spawn(|| Answer::to(Caller(&guard, "a").request("POST", "/v1/chat/completions")));
        hermes.request().1.write_all(STREAM.as_bytes()).unwrap();
        assert!(answer.join().unwrap().is_err());
    });
}

#[test]
fn retries_that_wait_give_way_to_another_clients_call() {
    let hermes = Stage::new();
    let guard = Guard::start(&hermes, &format!("limits.buffer_memory = '2MiB'\n{}", clients()));
    let body = json!({"input": "x".repeat(400_000)});
    let call = Caller(&guard, "a").hook("/v1/responses", &body).with("Idempotency-Key", "k").bytes();
    let mut copies = vec![guard.connect()];
    copies[0].write(&call);
    let _unanswered = hermes.request();
    eventually("a retry to be shed", || {
        copies.push_mut(guard.connect()).write(&call);
        guard.metric("shed_total resource=memory") > Some(0.0)
    });
    guard.await_log(&["call", "overloaded"]);
    ok(hermes.play(&response(200, "{}"), || Caller(&guard, "b").post("/v1/responses", &body, &[])).1);
}
