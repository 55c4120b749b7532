//! A real `redis-server`, which syncs every write to its own temporary folder.

use std::process::{Command, Stdio};

use parking_lot::Mutex;
use tempfile::TempDir;

use super::{Port, Process, Signal, eventually};

pub struct Redis {
    process: Mutex<Option<Process>>,
    pub port: Port,
    dir: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        let redis = Self::stopped();
        redis.run(&[]);
        redis
    }

    pub fn stopped() -> Self {
        Self { process: Mutex::default(), port: Port::reserve(), dir: tempfile::tempdir().unwrap() }
    }

    /// Starts it, on the data of any earlier run, with more `options`.
    pub fn run(&self, options: &[&str]) {
        let mut process = Process::spawn(
            Command::new("redis-server")
                .args(["--bind", "127.0.0.1", "--port", &self.port.number()])
                .args(["--appendonly", "yes", "--appendfsync", "always"])
                .args(["--save", ""])
                .args(options)
                .current_dir(&self.dir)
                .stdout(Stdio::null()),
        );
        eventually("Redis to listen", || {
            assert_eq!(process.exited(), None, "Redis did not start");
            self.port.is_open()
        });
        *self.process.lock() = Some(process);
    }

    /// `kill -9`.
    pub fn kill(&self) {
        *self.process.lock() = None;
    }

    pub fn signal(&self, signal: Signal) {
        self.process.lock().as_mut().unwrap().signal(signal);
    }

    /// The guard's `[store]` table for this server. More of its keys may follow.
    pub fn store(&self) -> String {
        format!("[store]\nengine = 'redis'\nurl = '{}'\n", self.url())
    }

    /// Runs a command. `line` is split at spaces.
    #[track_caller]
    pub fn query<T: redis::FromRedisValue>(&self, line: &str) -> T {
        let client = redis::Client::open(self.url()).unwrap();
        let mut command = redis::Cmd::new();
        command.arg(line.split(' ').collect::<Vec<_>>());
        let mut connection = client.get_connection().unwrap();
        command.query(&mut connection).unwrap()
    }

    fn url(&self) -> String {
        format!("redis://{}", self.port.address)
    }
}
