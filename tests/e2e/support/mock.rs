//! A stand-in for Hermes's webhook port, which a test can make fail in every way.
//!
//! Like Hermes, it checks the V2 signature, and keeps one table of IDs for all routes.

use std::collections::{HashSet, VecDeque};
use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};

use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};

use super::http::{Message, find};
use super::{HERMES_SECRET, Port, Sender, Upstream, eventually, now};

/// What the mock does with a well-signed request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    /// Runs the agent and answers 202, or `duplicate` to an ID that it has taken.
    Accept,
    /// Answers 200 `ignored`, which leaves the ID free.
    Ignore,
    /// A `deliver_only` target is down: takes the ID and answers 502, or `duplicate`.
    FailDelivery,
    /// As `FailDelivery`, but answers only after [`Mock::release`].
    FailDeliverySlowly,
    /// A `deliver_only` target takes it: answers 200 `delivered`, or `duplicate`.
    Deliver,
    /// As `Deliver`, but closes the connection instead of answering.
    DeliverUnheard,
    /// Something that is not Hermes answers with this status and body.
    Say(u16, &'static str),
    /// Answers with this status before looking at the ID.
    Status(u16),
    /// Closes the connection before looking at the ID.
    Drop,
    /// As `Accept`, but closes the connection instead of answering.
    LoseAnswer,
    /// As `Accept`, but answers only after [`Mock::release`].
    Stall,
}

/// A request that reached the mock.
#[derive(Clone, Debug)]
pub struct Received {
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    /// Whether it started an agent run, or reached a `deliver_only` target.
    pub ran: bool,
}

impl Received {
    pub fn header(&self, name: &str) -> Option<&str> {
        find(&self.headers, name)
    }

    /// The ID that Hermes dedupes on.
    pub fn id(&self) -> &str {
        self.header("X-GitHub-Delivery").unwrap_or_default()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    fn is_signed(&self, secret: &str) -> bool {
        let timestamp = self.header("X-Webhook-Timestamp");
        let at = timestamp.and_then(|t| t.parse().ok()).unwrap_or(0);
        let sender = Sender::new("hermes-v2").secret(secret).at(at);
        let (expected, name) = (sender.sign("", &self.body), "X-Webhook-Signature-V2");
        at.abs_diff(now()) <= 300 && self.header(name) == Some(expected.header(name))
    }
}

pub struct Mock {
    port: Port,
    shared: Arc<Shared>,
    acceptor: Mutex<Option<JoinHandle<()>>>,
    run_limit: RunLimit,
}

/// The most runs that a test accounts for: those that its last [`Mock::await_runs`] returned, and
/// one for each new event that [`super::Guard::send`] has handed over since. `None` before that call.
pub type RunLimit = Arc<Mutex<Option<usize>>>;

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    released: Condvar,
}

type Rule = Box<dyn FnMut(&Received) -> Act + Send>;

#[derive(Default)]
struct State {
    listening: bool,
    secret: String,
    script: VecDeque<Act>,
    rule: Option<Rule>,
    taken: HashSet<String>,
    requests: Vec<Received>,
    streams: Vec<Weak<TcpStream>>,
    /// Connections that have sent nothing yet, so may still prove to be health probes.
    silent: usize,
    connections: usize,
    probes: usize,
    health: Option<u16>,
    has_plugin: bool,
    releases: usize,
}

impl Mock {
    pub fn start() -> Self {
        let mock = Self::stopped();
        mock.run();
        mock
    }

    /// A Hermes that is down: its port refuses connections.
    pub fn stopped() -> Self {
        let mock = Self {
            port: Port::reserve(),
            shared: Arc::default(),
            acceptor: Mutex::default(),
            run_limit: Arc::default(),
        };
        mock.set_secret(HERMES_SECRET);
        mock.set_health(Some(200));
        mock
    }

    pub fn run(&self) {
        let (listener, shared) = (self.port.listen(), Arc::clone(&self.shared));
        shared.state.lock().listening = true;
        *self.acceptor.lock() = Some(thread::spawn(move || shared.accept(&listener)));
    }

    /// Closes the port and every connection, and forgets the IDs, as a restart of Hermes does.
    pub fn stop(&self) {
        let Some(acceptor) = self.acceptor.lock().take() else {
            return;
        };
        self.shared.state.lock().listening = false;
        // Each try also wakes the acceptor.
        eventually("the mock's port to close", || !self.port.is_open());
        acceptor.join().unwrap();
        let mut state = self.shared.state.lock();
        state.taken.clear();
        for stream in state.streams.iter().filter_map(Weak::upgrade) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    pub fn set_secret(&self, secret: &str) {
        self.shared.state.lock().secret = secret.into();
    }

    /// What to do with the next requests, one each. The rule then decides again.
    pub fn script(&self, acts: impl IntoIterator<Item = Act>) {
        self.shared.state.lock().script.extend(acts);
    }

    /// What to do with requests that the script does not cover. At first, [`Act::Accept`].
    pub fn rule(&self, rule: impl FnMut(&Received) -> Act + Send + 'static) {
        self.shared.state.lock().rule = Some(Box::new(rule));
    }

    /// Answers the requests that are stalled now.
    pub fn release(&self) {
        self.shared.state.lock().releases += 1;
        self.shared.released.notify_all();
    }

    /// Every request so far, but for health probes.
    pub fn requests(&self) -> Vec<Received> {
        self.shared.state.lock().requests.clone()
    }

    /// The requests that started an agent run.
    pub fn runs(&self) -> Vec<Received> {
        self.requests().into_iter().filter(|r| r.ran).collect()
    }

    pub fn run_count(&self) -> usize {
        let state = self.shared.state.lock();
        state.requests.iter().filter(|r| r.ran).count()
    }

    /// Waits for `count` requests, or more.
    #[track_caller]
    pub fn await_requests(&self, count: usize) -> Vec<Received> {
        eventually(&format!("{count} requests at Hermes"), || {
            self.shared.state.lock().requests.len() >= count
        });
        self.requests()
    }

    /// Waits for `count` runs, or more, and returns the number of each one's [`super::event`].
    ///
    /// A run that comes later fails the test too: each guard, when dropped, first empties its
    /// queues, and the mock then checks its [`RunLimit`].
    #[track_caller]
    pub fn await_runs(&self, count: usize) -> Vec<u64> {
        eventually(&format!("{count} runs"), || self.run_count() >= count);
        let number = |run: &Received| run.json()["n"].as_u64().unwrap();
        let runs = self.runs();
        *self.run_limit.lock() = Some(runs.len());
        runs.iter().map(number).collect()
    }

    /// Has `/health` answered with another status, or with none, as a proxy might.
    pub fn set_health(&self, status: Option<u16>) {
        self.shared.state.lock().health = status;
    }

    /// Has every answer bear the plugin's mark, and a proxy answer the guard's questions with 502.
    pub fn claim_plugin(&self) {
        self.shared.state.lock().has_plugin = true;
    }

    /// How many times `/health` was asked for.
    pub fn probes(&self) -> usize {
        self.shared.state.lock().probes
    }

    /// How many connections were opened for anything but a health probe.
    #[track_caller]
    pub fn connections(&self) -> usize {
        eventually("each connection to Hermes to say what it is for", || {
            self.shared.state.lock().silent == 0
        });
        self.shared.state.lock().connections
    }

    /// Asserts that nothing has come: not a byte, not a connection.
    #[track_caller]
    pub fn assert_untouched(&self) {
        assert_eq!(self.connections(), 0, "{:?}", self.requests());
        assert!(self.requests().is_empty(), "{:?}", self.requests());
    }
}

impl Upstream for Mock {
    fn webhook_url(&self) -> String {
        self.port.url()
    }

    fn api_url(&self) -> String {
        self.port.url()
    }

    fn run_limit(&self) -> RunLimit {
        Arc::clone(&self.run_limit)
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.stop();
        self.release();
        if !thread::panicking()
            && let Some(limit) = *self.run_limit.lock()
        {
            let late = Vec::from_iter(self.runs().iter().skip(limit).map(|run| run.json()["n"].as_u64()));
            assert!(late.is_empty(), "these events ran after the last `await_runs`: {late:?}");
        }
    }
}

impl Shared {
    fn accept(self: Arc<Self>, listener: &TcpListener) {
        for stream in listener.incoming().flatten().map(Arc::new) {
            let mut state = self.state.lock();
            if !state.listening {
                return;
            }
            state.silent += 1;
            state.streams.push(Arc::downgrade(&stream));
            let shared = Arc::clone(&self);
            thread::spawn(move || shared.serve(&stream));
        }
    }

    /// Returns when either side is done with the connection.
    fn serve(&self, mut stream: &TcpStream) -> Option<()> {
        let mut reader = BufReader::new(stream);
        let is_probe = reader.fill_buf().is_ok_and(|b| b.starts_with(b"GET /health"));
        let mut state = self.state.lock();
        state.silent -= 1;
        state.connections += usize::from(!is_probe);
        drop(state);
        loop {
            let (status, body) = self.answer(Message::read(&mut reader).ok()?)?;
            let body = body.as_str().map_or_else(|| body.to_string(), String::from);
            let is_marked = self.state.lock().has_plugin && status < 300;
            let mark = if is_marked { "X-Hermes-Guard-Plugin: 1 0000000000000001\r\n" } else { "" };
            let response = format!(
                "HTTP/1.1 {status} Mock\r\n{mark}Content-Type: application/json; charset=utf-8\r\n\
                 Content-Length: {}\r\n\r\n{body}",
                body.len()
            );
            stream.write_all(response.as_bytes()).ok()?;
        }
    }

    fn answer(&self, message: Message) -> Option<(u16, Value)> {
        if message.line.starts_with("GET /health ") {
            let mut state = self.state.lock();
            state.probes += 1;
            return Some((state.health?, json!({"status": "ok", "platform": "webhook"})));
        }
        let mut request = Received {
            path: message.line.split(' ').nth(1)?.into(),
            headers: message.headers,
            body: message.body,
            ran: false,
        };
        let mut state = self.state.lock();
        let act = state.choose(&request);
        let id = request.id().to_owned();
        let (status, body) = match act {
            Act::Drop => (0, Value::Null),
            Act::Status(status) => (status, json!({"error": "Scripted failure"})),
            Act::Say(status, body) => (status, body.into()),
            Act::Ignore => (200, json!({"status": "ignored", "event": "unknown"})),
            _ if !state.taken.insert(id.clone()) => (200, json!({"status": "duplicate", "delivery_id": id})),
            Act::Deliver | Act::DeliverUnheard => (200, json!({"status": "delivered", "delivery_id": id})),
            Act::FailDelivery | Act::FailDeliverySlowly => {
                (502, json!({"status": "error", "error": "Delivery failed", "delivery_id": id}))
            }
            Act::Accept | Act::LoseAnswer | Act::Stall => (
                202,
                json!({
                    "status": "accepted",
                    "route": request.path.rsplit('/').next(),
                    "event": request.header("X-GitHub-Event").unwrap_or("unknown"),
                    "delivery_id": id,
                }),
            ),
        };
        request.ran = matches!(body["status"].as_str(), Some("accepted" | "delivered"));
        state.requests.push(request);
        if matches!(act, Act::Stall | Act::FailDeliverySlowly) {
            let releases = state.releases;
            self.released.wait_while(&mut state, |s| s.releases == releases);
        }
        (!matches!(act, Act::Drop | Act::LoseAnswer | Act::DeliverUnheard)).then_some((status, body))
    }
}

impl State {
    fn choose(&mut self, request: &Received) -> Act {
        if self.has_plugin && request.path == "/webhooks/_guard" {
            return Act::Status(502);
        }
        if !request.is_signed(&self.secret) {
            return Act::Status(401);
        }
        let scripted = self.script.pop_front();
        let ruled = || self.rule.as_mut().map(|rule| rule(request));
        scripted.or_else(ruled).unwrap_or(Act::Accept)
    }
}
