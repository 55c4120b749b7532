//! The console's server. `console/tests` has the page, in a browser.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::Stdio;

use crate::support::*;

struct Console {
    _process: Process,
    address: SocketAddr,
    token: String,
}

impl Console {
    fn start(guard: &Guard) -> Self {
        let mut command = guard.command();
        command.args(["console", "--address", "0"]).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = Process::spawn(&mut command);
        let url = BufReader::new(process.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (address, token) = url.strip_prefix("http://").unwrap().split_once("/#token=").unwrap();
        Self { _process: process, address: address.parse().unwrap(), token: token.into() }
    }

    fn request(&self, command: &Value) -> Hook {
        let hook = Hook::unsigned("", command.to_string()).with_path("/api");
        hook.with("Authorization", format!("Bearer {}", self.token))
    }

    fn send(&self, host: &str, hook: &Hook) -> Answer {
        let request = String::from_utf8(hook.bytes()).unwrap();
        let lines = request
            .split("\r\n")
            .map(|line| if line.starts_with("Host:") { format!("Host: {host}") } else { line.into() });
        Wire::plain(self.address).write(Vec::from_iter(lines).join("\r\n")).answer()
    }

    fn ask(&self, command: Value) -> Answer {
        self.send("localhost:9645", &self.request(&command))
    }
}

#[test]
fn nothing_is_read_or_done_without_the_token_from_another_origin_or_under_another_host() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let (console, other) = (Console::start(&guard), Console::start(&guard));
    let test = console.request(&json!({"Test": {"route": "r", "body": event(1)}}));
    for token in ["", "Bearer ", &format!("Bearer {}", other.token), &console.token] {
        assert_eq!(console.send("localhost", &test.with("Authorization", token)).status, 401);
    }
    for host in ["rebound.example", "localhost.example", "127.0.0.1.example", "192.0.2.1"] {
        assert_eq!(console.send(host, &test).status, 403, "{host}");
    }
    for origin in ["null", "http://example.com", "http://localhost:3000", "https://localhost:9645"] {
        let answer = console.send("localhost:9645", &test.with("Origin", origin));
        assert_eq!((answer.status, answer.header("Access-Control-Allow-Origin")), (403, None), "{origin}");
    }
    hermes.assert_untouched();

    // A tunnel may give it any port.
    for host in ["LOCALHOST:1234", "127.0.0.1:9645", "[::1]:9645"] {
        let answer = console.send(host, &test.with("Origin", format!("http://{host}")));
        assert_eq!(answer.json()["outcome"], "accepted");
    }
    assert_eq!(hermes.run_count(), 3);
}

#[test]
fn the_page_is_in_the_binary_under_a_strict_policy_and_no_other_file_is_served() {
    let guard = Guard::new(&Mock::stopped(), "[routes.r]");
    let console = Console::start(&guard);
    let get = |path: &str| {
        Wire::plain(console.address).write(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n")).answer()
    };
    let page = get("/");
    assert_has(page.header("Content-Security-Policy").unwrap(), "default-src 'none'; script-src 'self';");
    assert!(page.text.contains("<title>") && !page.text.contains(&console.token));
    assert_eq!(
        ["/guard.toml", "/src/../../guard.toml", "/api"].map(|path| get(path).status),
        [404, 404, 401]
    );
}

#[test]
fn it_waits_for_a_guard_that_is_stopped_and_refuses_what_is_no_command() {
    let hermes = Mock::start();
    let guard =
        Guard::new(&hermes, "listen.public_url = 'https://hooks.example.com'\nroutes.r.scheme = 'github'");
    let console = Console::start(&guard);
    assert_eq!(console.ask(json!("Status")).status, 503);
    guard.run();
    let routes = console.ask(json!("Routes")).json();
    assert_eq!(routes[0]["url"], "https://hooks.example.com/webhooks/r");
    assert_has(routes[0]["setup"].as_str().unwrap(), "Payload URL");
    assert!(!routes.to_string().contains(SECRET));
    assert!(console.ask(json!("Doctor")).json()["findings"].is_array());
    assert_eq!(console.ask(json!("Nonsense")).status, 400);
    for of_a_successor in ["Handover", "Retire"] {
        assert_eq!(console.ask(json!(of_a_successor)).status, 400);
    }
    let bad = console.ask(json!({"Test": {"route": "r", "body": "{"}}));
    assert_eq!((bad.status, hermes.run_count()), (422, 0));
    guard.cli(&format!("console --address {}", console.address)).exits(1).says("another --address");
}

#[test]
fn a_test_event_never_takes_the_id_of_a_real_one() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "routes.r.scheme = 'stripe'");
    let body = r#"{"id": "evt_1", "type": "charge.failed"}"#;
    let tested = Console::start(&guard).ask(json!({"Test": {"route": "r", "body": body}}));
    assert_eq!(tested.json()["outcome"], "accepted");
    guard.send(&Sender::new("stripe").sign("r", body)).is(202, "accepted");
    assert_eq!(hermes.run_count(), 2);
}

#[test]
fn a_test_event_does_not_pass_for_a_mended_signature() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    (0..3).for_each(|n| _ = guard.send(&Hook::unsigned("r", event(n))).is(401, "missing_signature"));
    let tested = Console::start(&guard).ask(json!({"Test": {"route": "r", "body": event(3)}}));
    assert_eq!(tested.json()["outcome"], "accepted");
    guard.cli("status").says("requests to r were all refused");
}
