//! A real `redis-server`, which syncs every write to its own temporary folder.

use std::net::SocketAddr;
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
        query_redis(self.port.address, line)
    }

    /// One field of `INFO`, or nothing.
    pub fn info(&self, name: &str) -> String {
        self.query::<redis::InfoDict>("INFO all").get(name).unwrap_or_default()
    }

    fn url(&self) -> String {
        format!("redis://{}", self.port.address)
    }
}

#[track_caller]
pub fn query_redis<T: redis::FromRedisValue>(address: SocketAddr, line: &str) -> T {
    let mut connection = redis::Client::open(format!("redis://{address}")).unwrap().get_connection().unwrap();
    redis::Cmd::new().arg(Vec::from_iter(line.split(' '))).query(&mut connection).unwrap()
}
