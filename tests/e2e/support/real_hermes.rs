//! The real Hermes, from `.venv`, with a scripted model that counts its agent runs.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::sync::LazyLock;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Answer, HERMES_SECRET, Output, Port, Process, Sender, Upstream, eventually, http, project};

/// The key of Hermes's API server.
pub const API_KEY: &str = "the-api-key-that-only-hermes-and-the-guard-hold";

pub struct RealHermes {
    routes: Value,
    arguments: Vec<String>,
    webhook: Port,
    api: Port,
    running: Option<Running>,
    earlier_runs: Vec<String>,
}

struct Running {
    script: Mutex<(Process, BufReader<ChildStdout>)>,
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
            arguments: Vec::new(),
            webhook: Port::reserve(),
            api: Port::reserve(),
            running: None,
            earlier_runs: Vec::new(),
        }
    }

    /// Gives `scripts/real_hermes.py` more arguments.
    pub fn with(mut self, arguments: &[&str]) -> Self {
        self.arguments.extend(arguments.iter().map(ToString::to_string));
        self
    }

    /// Has the guard install its plugin there, and enables it.
    pub fn with_plugin(self) -> Self {
        self.with(&["--plugin-from", env!("CARGO_BIN_EXE_hermes-guard")])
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
                .args(&self.arguments)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped()),
        );
        let mut stdout = BufReader::new(script.0.stdout.take().unwrap());
        let ready = await_ready(&mut stdout);
        self.running = Some(Running {
            script: Mutex::new((script, stdout)),
            model_url: ready["model"].as_str().unwrap().into(),
            home: ready["home"].as_str().unwrap().into(),
        });
    }

    pub fn stop(&mut self) {
        self.earlier_runs = self.runs();
        self.running = None;
    }

    /// Ends it with `TERM` or `KILL`, and starts it again in the same home.
    #[allow(dead_code, reason = "the `runs` target uses it")]
    pub fn restart(&self, signal: &str) {
        let (script, stdout) = &mut *self.running.as_ref().unwrap().script.lock();
        script.0.stdin.as_mut().unwrap().write_all(format!("{signal}\n").as_bytes()).unwrap();
        await_ready(stdout);
    }

    /// Has the model fail every call with this status, or with 0 none.
    pub fn set_outage(&self, status: u16) {
        let request = http::client(None).build().unwrap().post(self.model_url("outage"));
        request.body(status.to_string()).send().unwrap().error_for_status().unwrap();
    }

    /// What has reached the `github_comment` target, or any other file of its home, line by line.
    pub fn lines_of(&self, file: &str) -> Vec<String> {
        fs::read_to_string(self.home().join(file)).unwrap_or_default().lines().map(String::from).collect()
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

    /// `HERMES_HOME`, which is new at each [`run`](Self::run).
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

    /// The runs whose prompts hold `text`.
    pub fn count(&self, text: &str) -> usize {
        self.runs().iter().filter(|run| run.contains(text)).count()
    }

    /// The prompt of every run, over all its starts.
    fn runs(&self) -> Vec<String> {
        let response = http::client(None).build().unwrap().get(self.model_url("runs")).send();
        [self.earlier_runs.clone(), response.unwrap().json().unwrap()].concat()
    }

    fn model_url(&self, page: &str) -> String {
        format!("{}/{page}", self.running.as_ref().unwrap().model_url)
    }
}

fn await_ready(stdout: &mut impl BufRead) -> Value {
    serde_json::from_str(&stdout.lines().next().expect("no Hermes").unwrap()).unwrap()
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
        let _ = self.script.get_mut().0.0.wait();
    }
}
