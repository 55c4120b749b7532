//! A stand-in for the API server of a Hermes after 0.19.0, which has no package to install.
//!
//! It does what upstream's source does, in the matters that `docs/hermes.md` lists. Its "model" answers
//! with what it was given, as JSON.

use std::collections::{HashMap, HashSet};
use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::thread;

use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};

use super::http::{Message, find};
use super::sign::sha256;
use super::{API_KEY, Port, Upstream, eventually};

pub struct LaterHermes {
    port: Port,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    version: String,
    transcripts: HashMap<String, Vec<Value>>,
    /// The sessions that have a turn in progress.
    leased: HashSet<String>,
    /// The chats and runs that wait to be approved or steered, and what they have been told.
    waiting: HashMap<String, Option<Value>>,
    calls: Vec<(String, Value)>,
    /// How many more runs to refuse, as at its cap.
    busy: usize,
    is_down: bool,
    is_stalled: bool,
}

impl LaterHermes {
    pub fn start(version: &str) -> Self {
        let (port, shared) = (Port::reserve(), Arc::<Shared>::default());
        shared.state.lock().version = version.into();
        let (listener, weak) = (port.listen(), Arc::downgrade(&shared));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(shared) = weak.upgrade() else { return };
                thread::spawn(move || shared.serve(&stream));
            }
        });
        Self { port, shared }
    }

    /// The only key that it takes under `/p/PROFILE`.
    pub fn key_of(profile: &str) -> String {
        format!("the-key-in-the-env-file-of-{profile}")
    }

    pub fn port(&self) -> String {
        self.port.number()
    }

    /// The path and body of each call with a good key.
    pub fn calls(&self) -> Vec<(String, Value)> {
        self.shared.state.lock().calls.clone()
    }

    pub fn await_calls(&self, count: usize) {
        eventually(&format!("{count} calls at Hermes"), || self.calls().len() >= count);
    }

    /// Lets every chat that says "hold" go on, from now on.
    pub fn release(&self) {
        self.shared.state.lock().waiting.insert("hold".into(), Some(Value::Null));
        self.shared.changed.notify_all();
    }

    pub fn refuse_runs(&self, count: usize) {
        self.shared.state.lock().busy = count;
    }

    /// While it is down, it hangs up on everyone.
    pub fn set_down(&self, is_down: bool) {
        self.shared.state.lock().is_down = is_down;
    }

    /// While it is stalled, every request waits.
    pub fn set_stalled(&self, is_stalled: bool) {
        self.shared.state.lock().is_stalled = is_stalled;
        self.shared.changed.notify_all();
    }
}

impl Upstream for LaterHermes {
    fn webhook_url(&self) -> String {
        self.port.url()
    }

    fn api_url(&self) -> String {
        self.port.url()
    }
}

impl Shared {
    fn serve(&self, mut stream: &TcpStream) -> Option<()> {
        let request = Message::read(&mut BufReader::new(stream)).ok()?;
        self.changed.wait_while(&mut self.state.lock(), |state| state.is_stalled);
        if self.state.lock().is_down {
            return None;
        }
        let target = request.line.split(' ').nth(1)?;
        let (key, path) = match target.strip_prefix("/p/").and_then(|rest| rest.split_once('/')) {
            Some((profile, path)) => (LaterHermes::key_of(profile), format!("/{path}")),
            None => (API_KEY.into(), target.into()),
        };
        let header = |name| find(&request.headers, name);
        if path == "/health" {
            return reply(stream, 200, "", &json!({"status": "ok", "version": self.state.lock().version}));
        } else if header("Authorization") != Some(&format!("Bearer {key}")) {
            return reply(stream, 401, "", &json!({"error": {"code": "gateway_auth_failed"}}));
        }
        let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let mut state = self.state.lock();
        state.calls.push((target.into(), body.clone()));
        let number = state.calls.len();
        let (path, query) = path.split_once('?').unwrap_or((&path, ""));
        match *Vec::from_iter(path.split('/').skip(2)) {
            ["capabilities"] => reply(stream, 200, "", &capabilities()),
            ["runs"] if state.busy > 0 => {
                state.busy -= 1;
                reply(stream, 429, "Retry-After: 1\r\n", &json!({"error": {"code": "rate_limit_exceeded"}}))
            }
            ["runs"] => {
                reply(stream, 202, "", &json!({"run_id": format!("run_{number}"), "status": "started"}))
            }
            ["runs", _, "events"] => {
                let last = header("Last-Event-ID").or(query.strip_prefix("last_seq="));
                let first = last.map_or(0, |last| last.parse::<u32>().unwrap() + 1);
                stream.write_all(EVENTS.as_bytes()).ok()?;
                (first..4).try_for_each(|seq| write!(stream, "id: {seq}\ndata: {{}}\n\n")).ok()
            }
            ["runs", id, "approval" | "steer"] => {
                let status =
                    state.waiting.get_mut(id).map_or(409, |told| told.replace(body).map_or(200, |_| 409));
                self.changed.notify_all();
                reply(stream, status, "", &json!({"run_id": id}))
            }
            ["chat", "completions"] if body["stream"] == true => {
                let id = format!("chatcmpl-{number}");
                state.waiting.insert(id.clone(), None);
                write!(stream, "{EVENTS}data: {}\n\n", json!({"id": id, "choices": []})).ok()?;
                self.changed.wait_while(&mut state, |state| state.waiting[&id].is_none());
                write!(stream, "data: {}\n\ndata: [DONE]\n\n", json!({"id": id, "told": state.waiting[&id]}))
                    .ok()
            }
            ["chat", "completions"] => {
                drop(state);
                let (session, seen) = self.chat(&body, header("X-Hermes-Session-Id"));
                reply(stream, 200, &format!("X-Hermes-Session-Id: {session}\r\n"), &seen)
            }
            _ => reply(stream, 404, "", &json!({})),
        }
    }

    /// Returns the session, and what the model has seen.
    fn chat(&self, body: &Value, named: Option<&str>) -> (String, Value) {
        let (system, mut turns): (Vec<_>, Vec<_>) = body["messages"]
            .as_array()
            .unwrap()
            .iter()
            .cloned()
            .partition(|message| message["role"] == "system");
        let system =
            Vec::from_iter(system.iter().map(|message| message["content"].as_str().unwrap())).join("\n");
        let derived =
            || format!("api-{}", hex::encode(&sha256("", format!("{system}\n{}", turns[0]["content"]))[..8]));
        let session = named.map_or_else(derived, String::from);
        let prompt = turns.pop().unwrap();

        let mut state = self.state.lock();
        let has_waited = state.leased.contains(&session);
        self.changed.wait_while(&mut state, |state| state.leased.contains(&session));
        if named.is_some() || has_waited {
            turns = state.transcripts.get(&session).cloned().unwrap_or_default();
        }
        state.leased.insert(session.clone());
        if prompt["content"].as_str().unwrap().contains("hold") {
            self.changed.wait_while(&mut state, |state| !state.waiting.contains_key("hold"));
        }
        state.leased.remove(&session);
        state.transcripts.entry(session.clone()).or_default().push(prompt.clone());
        self.changed.notify_all();
        turns.push(prompt);
        let delegation = if named.is_some() { "dispatched" } else { "result" };
        (session, json!({"system": system.trim(), "turns": turns, "delegation": delegation}))
    }
}

const EVENTS: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n";

fn reply(mut stream: &TcpStream, status: u16, headers: &str, body: &Value) -> Option<()> {
    let (body, close) = (body.to_string(), "Connection: close\r\n");
    write!(stream, "HTTP/1.1 {status} X\r\n{headers}{close}Content-Length: {}\r\n\r\n{body}", body.len()).ok()
}

fn capabilities() -> Value {
    let endpoint = |method, path| json!({"method": method, "path": path});
    json!({
        "features": {
            "run_steer": true,
            "model_options": true,
            "session_model_lock": true,
            "cors": true,
            "runs_idempotency": {"supported": true, "retention_seconds": 86400},
            "browser_extension_control": {"enabled": true},
            "user_id_header": "X-Hermes-User-Id",
        },
        "endpoints": {
            "run_steer": endpoint("POST", "/v1/runs/{run_id}/steer"),
            "model_options": endpoint("GET", "/api/model/options"),
            "session_model_lock": endpoint("POST", "/api/sessions/{session_id}/model"),
            "browser_control_ws": endpoint("GET", "/v1/browser-control/ws"),
        },
    })
}
