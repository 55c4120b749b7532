//! The API door. Its tests run against the real Hermes, but for faults that it cannot be made to show.

mod access;
mod failed_runs;
mod faults;
mod greed;
mod idempotency;
mod isolation;
mod later_hermes;
mod origins;
mod profiles;
mod streams;
mod waiting;

use std::io::{BufRead, BufReader};

use reqwest::Method;
use reqwest::blocking::{RequestBuilder, Response};

use crate::support::*;

/// Clients `a` and `b`, with the default grants, and `admin`, with all. More keys for `a` may follow.
pub fn clients() -> String {
    let all = "['models', 'chat', 'responses', 'runs', 'approvals', 'sessions', 'jobs', 'inventory']";
    format!(
        "hermes.api_key = {{ value = '{API_KEY}' }}
         [clients.admin]
         key = {{ value = '{}' }}
         allow = {all}
         [clients.b]
         key = {{ value = '{}' }}
         [clients.a]
         key = {{ value = '{}' }}
         ",
        key("admin"),
        key("b"),
        key("a"),
    )
}

pub fn key(client: &str) -> String {
    format!("the-key-of-the-client-{client}")
}

/// A prompt that no other test uses, with `script` for the model.
pub fn prompt(script: &str) -> String {
    format!("prompt-{:016x} {script}", fastrand::u64(..)).trim_end().into()
}

pub fn chat(prompt: &str) -> Value {
    json!({"messages": [{"role": "user", "content": prompt}]})
}

/// The numbers in a streamed answer to `[[drip:N]]`, from either endpoint. A busy Hermes puts several
/// in one event.
pub fn dripped(stream: Response) -> impl Iterator<Item = u64> {
    let texts = BufReader::new(stream).lines().filter_map(|line| {
        let event: Value = serde_json::from_str(line.unwrap().strip_prefix("data: ")?).unwrap();
        let text = event["delta"].as_str().or(event["choices"][0]["delta"]["content"].as_str());
        text.map(String::from)
    });
    texts.flat_map(|text| Vec::from_iter(text.split_whitespace().filter_map(|word| word.parse().ok())))
}

/// A chat that goes straight to Hermes.
pub fn chat_around(guard: &Guard, hermes: &impl Upstream, body: &Value) -> Answer {
    let request =
        guard.client_builder().build().unwrap().post(format!("{}/v1/chat/completions", hermes.api_url()));
    Answer::to(request.bearer_auth(API_KEY).json(body)).unwrap()
}

/// One client of one guard.
pub struct Caller<'a>(pub &'a Guard, pub &'a str);

impl Caller<'_> {
    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let client = self.0.client_builder().build().unwrap();
        let method = Method::from_bytes(method.as_bytes()).unwrap();
        client.request(method, format!("{}{path}", self.0.url())).bearer_auth(key(self.1))
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str) -> Answer {
        Answer::to(self.request(method, path)).unwrap()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value, headers: &[(&str, &str)]) -> Answer {
        let request = self.request("POST", path).json(body);
        Answer::to(
            headers.iter().fold(request, |request, (name, value)| request.header(*name, value.as_bytes())),
        )
        .unwrap()
    }

    #[track_caller]
    pub fn keyed(&self, path: &str, body: &Value, key: &str) -> Answer {
        self.post(path, body, &[("Idempotency-Key", key)])
    }

    /// The request as bytes, for a test that holds the connection itself.
    pub fn hook(&self, path: &str, body: &Value) -> Hook {
        let hook = Hook::unsigned("", body.to_string()).with_path(path);
        hook.with("Authorization", format!("Bearer {}", key(self.1)))
    }
}

/// Asserts an error of the guard's own, in OpenAI's shape.
#[track_caller]
pub fn assert_error(answer: &Answer, status: u16, code: &str) {
    let error = &answer.json()["error"];
    assert_eq!((answer.status, error["code"].as_str()), (status, Some(code)), "{answer:?}");
    assert!(error["message"].is_string() && error["type"].is_string(), "{answer:?}");
}

#[track_caller]
pub fn ok(answer: Answer) -> Answer {
    assert!(answer.is_success(), "{answer:?}");
    answer
}
