//! A Hermes for guards on any clock: a [`Mock`] for webhooks, and the least of an API server.

use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

use crate::support::*;

pub struct Hermes {
    pub mock: Mock,
    port: Port,
    /// The first line of each API request.
    calls: Arc<Mutex<Vec<String>>>,
}

impl Hermes {
    /// An API call with this input gets no answer.
    pub const NO_ANSWER: &str = "never answer";

    pub fn start() -> Self {
        let (mock, port, calls) = (Mock::start(), Port::reserve(), Arc::default());
        let mock_address = mock.webhook_url().trim_start_matches("http://").parse().unwrap();
        let (listener, weak_calls) = (port.listen(), Arc::downgrade(&calls));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(calls) = weak_calls.upgrade() else { return };
                thread::spawn(move || serve(&stream, mock_address, &calls));
            }
        });
        Self { mock, port, calls }
    }

    pub fn calls(&self) -> Vec<String> {
        self.calls.lock().clone()
    }
}

impl Upstream for Hermes {
    fn webhook_url(&self) -> String {
        self.port.url()
    }

    fn api_url(&self) -> String {
        self.port.url()
    }
}

impl Drop for Hermes {
    fn drop(&mut self) {
        // The acceptor ends when it wakes and finds its list gone.
        self.calls = Arc::default();
        self.port.is_open();
    }
}

/// Has `client` ask for a response to `input`, under the `Idempotency-Key` `key`.
pub fn call(client: &str, input: &str, key: &str) -> Hook {
    let hook = Hook::unsigned("", json!({"input": input}).to_string()).with_path("/v1/responses");
    hook.with("Authorization", format!("Bearer the-key-of-the-client-{client}")).with("Idempotency-Key", key)
}

/// Answers one request, or closes the connection where Hermes would not answer.
fn serve(mut stream: &TcpStream, mock: SocketAddr, calls: &Mutex<Vec<String>>) -> Option<()> {
    let request = Message::read(&mut BufReader::new(stream)).ok()?;
    let path = request.line.split(' ').nth(1)?.to_owned();
    let (status, body) = if path == "/health" {
        (200, json!({"status": "ok", "platform": "webhook"}).to_string())
    } else if path.starts_with("/v1/") {
        let number = {
            let mut calls = calls.lock();
            calls.push(request.line);
            calls.len()
        };
        if String::from_utf8_lossy(&request.body).contains(Hermes::NO_ANSWER) {
            // Returns when the guard hangs up.
            return stream.read(&mut [0]).ok().map(drop);
        }
        (200, format!("{{\"id\": \"resp_{number}\",  \"output_text\": \"Voilà ✓\"}}"))
    } else {
        let hook = signed_now(&Hook { path, headers: request.headers, body: request.body });
        let answer = Wire::plain(mock).write(hook.bytes()).try_answer()?;
        (answer.status, answer.text)
    };
    let head = format!("HTTP/1.1 {status} Mock\r\nContent-Type: application/json\r\nConnection: close");
    stream.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).ok()
}

/// The mock judges a timestamp by the real clock.
fn signed_now(hook: &Hook) -> Hook {
    let fresh = Sender::new("hermes-v2").secret(HERMES_SECRET).sign("", &hook.body);
    fresh.headers.iter().fold(hook.without("Host"), |hook, (name, value)| match name.as_str() {
        "Content-Type" => hook,
        _ => hook.with(name, value),
    })
}
