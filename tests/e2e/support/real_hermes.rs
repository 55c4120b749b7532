//! The real Hermes, from `.venv`, with a scripted model that counts its agent runs.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{Answer, HERMES_SECRET, Output, Port, Process, Sender, Upstream, eventually, http, project};

/// The key of Hermes's API server.
pub const API_KEY: &str = "the-api-key-that-only-hermes-and-the-guard-hold";

pub struct RealHermes {
    routes: Value,
    webhook: Port,
    api: Port,
    running: Option<Running>,
    earlier_runs: Vec<String>,
}

struct Running {
    script: Process,
    model_url: String,
    home: PathBuf,
}

impl RealHermes {
    /// A Hermes that is not running yet. `routes` is as in its configuration; each is given
    /// [`HERMES_SECRET`], and by default the whole payload as its prompt.
    pub fn new(mut routes: Value) -> Self {
        routes["settle"] = json!({});
        for route in routes.as_object_mut().unwrap().values_mut() {
            let route = route.as_object_mut().unwrap();
            route.insert("secret".into(), HERMES_SECRET.into());
            route.entry("prompt").or_insert("Event: {__raw__}".into());
            route.entry("deliver").or_insert("log".into());
        }
        Self {
            routes,
            webhook: Port::reserve(),
            api: Port::reserve(),
            running: None,
            earlier_runs: Vec::new(),
        }
    }

    /// Starts it, which takes many seconds. It stops by itself should the tests' process end.
    pub fn run(&mut self) {
        let mut script = Process::spawn(
            Command::new(project(".venv/bin/python"))
                .arg(project("scripts/real_hermes.py"))
                .args(["--until-eof", "--api-key", API_KEY])
                .args(["--routes", &self.routes.to_string()])
                .args(["--webhook-port", &self.webhook.number()])
                .args(["--api-port", &self.api.number()])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped()),
        );
        let line = BufReader::new(script.0.stdout.take().unwrap()).lines().next();
        let ready: Value = serde_json::from_str(&line.expect("no Hermes").unwrap()).unwrap();
        self.running = Some(Running {
            script,
            model_url: ready["model"].as_str().unwrap().into(),
            home: ready["home"].as_str().unwrap().into(),
        });
    }

    pub fn stop(&mut self) {
        self.earlier_runs = self.runs();
        self.running = None;
    }

    /// One that tests share, for those that neither stop it nor need routes of their own.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<RealHermes> = LazyLock::new(|| {
            let mut hermes = RealHermes::new(json!({"r": {}}));
            hermes.run();
            hermes
        });
        &SHARED
    }

    /// `HERMES_HOME`, which is new at each start.
    pub fn home(&self) -> &Path {
        &self.running.as_ref().unwrap().home
    }

    /// Hermes's own command line, in this home.
    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> Output {
        let mut command = Command::new(project(".venv/bin/hermes"));
        Output::of(command.args(arguments).env("HERMES_HOME", self.home()).env("HOME", self.home())).exits(0)
    }

    /// Waits for the runs whose prompts hold each text to reach its count, and asserts that no
    /// more follow.
    #[track_caller]
    pub fn assert_runs<S: AsRef<str>>(&self, expected: impl IntoIterator<Item = (S, usize)>) {
        let expected: Vec<_> = expected.into_iter().collect();
        for (text, count) in &expected {
            self.await_runs(text.as_ref(), *count);
        }
        // Hermes answers before it runs. Once a later event has run, an earlier one would have.
        let last = format!("settle-{}", fastrand::u64(..));
        let sender = Sender::new("hermes-v2").secret(HERMES_SECRET);
        let hook = sender.sign("settle", json!({"text": last}).to_string());
        let client = http::client(None).build().unwrap();
        let answer = Answer::to(hook.id(&last).request(&client, &self.webhook_url()));
        answer.unwrap().is(202, "accepted");
        self.await_runs(&last, 1);
        for (text, count) in &expected {
            let text = text.as_ref();
            assert_eq!(self.count(text), *count, "runs of {text}");
        }
    }

    #[track_caller]
    pub fn await_runs(&self, text: &str, count: usize) {
        eventually(&format!("a run of {text}"), || self.count(text) >= count);
    }

    fn count(&self, text: &str) -> usize {
        self.runs().iter().filter(|run| run.contains(text)).count()
    }

    /// The prompt of every run, over all its starts.
    fn runs(&self) -> Vec<String> {
        let url = format!("{}/runs", self.running.as_ref().unwrap().model_url);
        let response = http::client(None).build().unwrap().get(url).send();
        [self.earlier_runs.clone(), response.unwrap().json().unwrap()].concat()
    }
}

impl Upstream for RealHermes {
    fn webhook_url(&self) -> String {
        self.webhook.url()
    }

    fn api_url(&self) -> String {
        self.api.url()
    }

    /// The default.
    fn startup_wait(&self) -> &str {
        "12s"
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Waiting closes its stdin, at which it stops the gateway. A kill would orphan that.
        let _ = self.script.0.wait();
    }
}
