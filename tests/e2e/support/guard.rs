//! The real binary, on a configuration in a temporary folder.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, OnceLock};
use std::thread;

use parking_lot::Mutex;
use reqwest::blocking::{Client, ClientBuilder};
use rustix::process::{Pid, Signal};
use serde_json::Value;
use tempfile::TempDir;
use toml::Table;

use super::mock::RunLimit;
use super::process::{Output, Port, Process};
use super::{Answer, HERMES_SECRET, Hook, SECRET, Wire, eventually, http, tls, wait_for};

const BINARY: &str = env!("CARGO_BIN_EXE_hermes-guard");

/// Something that stands where Hermes does.
pub trait Upstream {
    fn webhook_url(&self) -> String;
    fn api_url(&self) -> String;

    /// A stand-in has started as soon as it listens.
    fn startup_wait(&self) -> &str {
        "0s"
    }

    fn run_limit(&self) -> RunLimit {
        RunLimit::default()
    }
}

/// One guard. Its addresses and its state last over restarts.
pub struct Guard {
    // First, so that it ends before its folder and ports are given up.
    process: Mutex<Option<Process>>,
    pub public: Port,
    pub admin: Port,
    dir: TempDir,
    base: Table,
    env: Vec<(String, String)>,
    prelude: Option<String>,
    log: Arc<Mutex<String>>,
    client: OnceLock<(Client, String)>,
    run_limit: RunLimit,
}

impl Guard {
    /// A running guard. See [`Guard::configure`] for what `config` may leave out.
    #[track_caller]
    pub fn start(hermes: &impl Upstream, config: &str) -> Self {
        let guard = Self::new(hermes, config);
        guard.run();
        guard
    }

    /// A guard that is configured but not running.
    pub fn new(hermes: &impl Upstream, config: &str) -> Self {
        let (public, admin) = (Port::reserve(), Port::reserve());
        let base = format!(
            "threads = 2
             listen = {{ address = '{}', tls = 'off' }}
             admin = {{ address = '{}' }}
             hermes = {{ webhook_url = '{}', api_url = '{}', startup_wait = '{}' }}",
            public.address,
            admin.address,
            hermes.webhook_url(),
            hermes.api_url(),
            hermes.startup_wait(),
        );
        let guard = Self {
            process: Mutex::default(),
            public,
            admin,
            dir: tempfile::tempdir().unwrap(),
            base: base.parse().unwrap(),
            env: Vec::new(),
            prelude: None,
            log: Arc::default(),
            client: OnceLock::new(),
            run_limit: hermes.run_limit(),
        };
        guard.configure(config);
        guard
    }

    /// Gives every command an environment variable.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Has a shell run `line`, such as a `ulimit`, before every command.
    pub fn prelude(mut self, line: &str) -> Self {
        self.prelude = Some(line.into());
        self
    }

    /// Writes `config`, with what it leaves out filled in: the addresses, `tls = "off"`, and for
    /// each route `hermes-v2`, [`SECRET`], [`HERMES_SECRET`] and `rate = "off"`.
    pub fn configure(&self, config: &str) {
        let mut config: Table = config.parse().unwrap();
        let mut route: Table = format!(
            "scheme = 'hermes-v2'
             secret = {{ value = '{SECRET}' }}
             hermes_secret = {{ value = '{HERMES_SECRET}' }}
             rate = 'off'"
        )
        .parse()
        .unwrap();
        route.retain(|key, _| config.get("defaults").is_none_or(|d| d.get(key).is_none()));
        if let Some(toml::Value::Table(routes)) = config.get_mut("routes") {
            for (_, given) in routes {
                fill(given.as_table_mut().unwrap(), &route);
            }
        }
        for (key, base) in &self.base {
            let given = config.entry(key).or_insert(base.clone());
            if let (Some(given), Some(base)) = (given.as_table_mut(), base.as_table()) {
                fill(given, base);
            }
        }
        self.write("guard.toml", config.to_string());
    }

    /// Writes `text` as it stands, from line 1, and after it only the addresses and `tls = "off"`.
    pub fn configure_verbatim(&self, text: &str) {
        let mut addresses = self.base.clone();
        addresses.remove("threads");
        self.write("guard.toml", format!("{text}\n{addresses}"));
    }

    /// A path in the configuration's folder, which is also where commands run.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }
}

/// The process and the command line.
impl Guard {
    /// Starts the process and waits until it is ready.
    #[track_caller]
    pub fn run(&self) {
        assert!(self.start_process(&["run"]).is_none(), "the guard was running already");
    }

    /// `run --replace`. Returns the process that has been replaced.
    #[track_caller]
    pub fn replace(&self) -> Process {
        self.start_process(&["run", "--replace"]).unwrap()
    }

    #[track_caller]
    fn start_process(&self, arguments: &[&str]) -> Option<Process> {
        let from = self.log.lock().len();
        let mut process = Process::spawn_logged(self.command().args(arguments), &self.log);
        eventually("the guard to be ready", || {
            assert_eq!(process.exited(), None, "the guard did not start");
            let log = self.log.lock();
            let mut words = log[from..].split(|c: char| !c.is_alphanumeric());
            words.any(|word| word == "ready")
        });
        self.process.lock().replace(process)
    }

    pub fn pid(&self) -> Pid {
        self.process.lock().as_ref().unwrap().pid()
    }

    pub fn signal(&self, signal: Signal) {
        self.process.lock().as_mut().unwrap().signal(signal);
    }

    /// Waits for the process to end.
    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        let process = self.process.lock().take();
        process.unwrap().wait()
    }

    /// TERM, which must end in exit status 0.
    #[track_caller]
    pub fn stop(&self) {
        self.signal(Signal::TERM);
        assert_eq!(self.wait().code(), Some(0));
    }

    /// `kill -9`.
    pub fn kill(&self) {
        self.signal(Signal::KILL);
        self.wait();
    }

    /// The binary, in the configuration's folder, with no arguments yet.
    pub fn command(&self) -> Command {
        let mut command = Command::new(BINARY);
        if let Some(line) = &self.prelude {
            command = Command::new("sh");
            command.args(["-c", &format!("{line}; exec \"$@\""), "sh", BINARY]);
        }
        command.current_dir(&self.dir);
        command.env_remove("HERMES_GUARD_CONFIG");
        // Never the Hermes of whoever runs the tests.
        command.env("HERMES_HOME", self.path("hermes"));
        command.envs(self.env.iter().cloned());
        command
    }

    /// Runs a command to its end. `line` is split at spaces.
    #[track_caller]
    pub fn cli(&self, line: &str) -> Output {
        Output::of(self.command().args(line.split_whitespace()))
    }

    /// `deliveries list --json`, with more arguments.
    #[track_caller]
    pub fn deliveries(&self, arguments: &str) -> Vec<Value> {
        let output = self.cli(&format!("deliveries list --json {arguments}"));
        serde_json::from_value(output.exits(0).json()).unwrap()
    }

    /// `history --json`, with more arguments.
    #[track_caller]
    pub fn history(&self, arguments: &str) -> Vec<Value> {
        serde_json::from_value(self.cli(&format!("history --json {arguments}")).exits(0).json()).unwrap()
    }

    /// The outcomes that `history` lists, oldest first, each with its count if it repeats.
    #[track_caller]
    pub fn outcomes(&self, arguments: &str) -> Vec<String> {
        let describe =
            |entry: &Value| match (entry["outcome"].as_str().unwrap(), entry["count"].as_u64().unwrap()) {
                (outcome, 1) => outcome.to_owned(),
                (outcome, count) => format!("{outcome} x{count}"),
            };
        self.history(arguments).iter().map(describe).collect()
    }

    /// Writes `config`, and has the running guard load it.
    #[track_caller]
    pub fn reconfigure(&self, config: &str) {
        self.configure(config);
        self.cli("reload").exits(0);
    }

    /// Waits until the delivery with the sender's ID `id` is in `state`, and returns its row.
    #[track_caller]
    pub fn await_state(&self, id: &str, state: &str) -> Value {
        wait_for(&format!("{id} to be {state}"), || {
            let rows = self.deliveries(&format!("--state {state}"));
            rows.into_iter().find(|row| row["id"] == id)
        })
    }
}

/// The public port.
impl Guard {
    pub fn address(&self) -> SocketAddr {
        self.public.address
    }

    pub fn url(&self) -> &str {
        &self.client().1
    }

    /// Sends `hook` over HTTP/1.1, on a new connection.
    #[track_caller]
    pub fn send(&self, hook: &Hook) -> Answer {
        self.try_send(hook).unwrap()
    }

    pub fn try_send(&self, hook: &Hook) -> reqwest::Result<Answer> {
        let answer = Answer::to(hook.request(&self.client().0, self.url()))?;
        if let Some(limit) = &mut *self.run_limit.lock() {
            *limit += usize::from(matches!(&*answer.word(), "accepted" | "delivered" | "queued"));
        }
        Ok(answer)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Answer {
        Answer::to(self.client().0.get(format!("{}{path}", self.url()))).unwrap()
    }

    /// A client that trusts this guard.
    pub fn client_builder(&self) -> ClientBuilder {
        http::client(self.root().as_deref())
    }

    /// A new connection, with TLS 1.3 if the guard has TLS.
    pub fn connect(&self) -> Wire {
        match self.root() {
            Some(_) => self.connect_tls(&rustls::version::TLS13),
            None => Wire::plain(self.address()),
        }
    }

    /// Sends `hook` on a kept connection, which is replaced if the guard says that it will close it.
    #[track_caller]
    pub fn send_on(&self, wire: &mut Wire, hook: &Hook) -> Answer {
        let answer = wire.write(hook.bytes()).answer();
        if answer.header("Connection") == Some("close") {
            *wire = self.connect();
        }
        answer
    }

    pub fn connect_tls(&self, version: &'static rustls::SupportedProtocolVersion) -> Wire {
        let config = tls::client_config(&self.root().unwrap(), version);
        Wire::tls(self.address(), config)
    }

    /// What clients trust: `root.crt`, if the test wrote one, or the guard's own certificate.
    fn root(&self) -> Option<String> {
        let read = |name| fs::read_to_string(self.path(name)).ok();
        read("root.crt").or_else(|| read("state/self-signed.crt"))
    }

    fn client(&self) -> &(Client, String) {
        self.client.get_or_init(|| {
            let scheme = self.root().map_or("http", |_| "https");
            let client = self.client_builder().http1_only().build().unwrap();
            (client, format!("{scheme}://{}", self.address()))
        })
    }
}

/// The log, `status` and the admin port.
impl Guard {
    #[track_caller]
    pub fn status(&self) -> Value {
        self.cli("status --json").exits(0).json()
    }

    /// All that it has logged so far, in every run.
    pub fn log(&self) -> String {
        self.log.lock().clone()
    }

    /// Waits for a log line that holds every one of `parts`.
    #[track_caller]
    pub fn await_log(&self, parts: &[&str]) -> String {
        wait_for(&format!("a log line with {parts:?}"), || {
            let matches = |line: &&str| parts.iter().all(|part| line.contains(part));
            self.log().lines().find(matches).map(String::from)
        })
    }

    #[track_caller]
    pub fn admin_get(&self, path: &str) -> Answer {
        let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n");
        Wire::plain(self.admin.address).write(request).answer()
    }

    /// The sum of the series that `selector` matches: `requests_total route=r outcome=replay`.
    #[track_caller]
    pub fn metric(&self, selector: &str) -> Option<f64> {
        let mut words = selector.split_whitespace();
        let name = format!("hermes_guard_{}", words.next().unwrap());
        let labels: Vec<_> = words.map(|w| w.replace('=', "=\"") + "\"").collect();
        let page = self.admin_get("/metrics").text;
        page.lines()
            .filter(|line| line.split(['{', ' ']).next() == Some(&name))
            .filter(|line| labels.iter().all(|label| line.contains(label)))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .reduce(|a, b| a + b)
    }

    #[track_caller]
    pub fn await_metric(&self, selector: &str, value: u32) {
        eventually(&format!("{selector} to be {value}"), || self.metric(selector) == Some(value.into()));
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let log = self.log();
        if thread::panicking() {
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(30)..].join("\n");
            eprintln!("--- the log of {} ends:\n{tail}", self.address());
        } else {
            assert!(!log.contains("panicked at"), "the guard panicked:\n{log}");
            // A run too many must have the chance to happen before the mock counts them.
            let is_running = self.process.get_mut().as_mut().is_some_and(|p| p.exited().is_none());
            if is_running && self.run_limit.lock().is_some() {
                eventually("the queues to empty after the last `await_runs`", || {
                    self.metric("queue_depth").unwrap_or(0.0) == 0.0
                });
            }
        }
    }
}

fn fill(table: &mut Table, defaults: &Table) {
    for (key, value) in defaults {
        table.entry(key).or_insert(value.clone());
    }
}
