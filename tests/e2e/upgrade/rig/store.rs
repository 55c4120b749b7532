//! A guard and its store on the fixtures' clock, empty or holding a fixture.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use super::{Clock, Hermes, fixture};
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Sqlite,
    Redis,
}

pub struct Rig {
    /// Not yet running.
    pub guard: Guard,
    pub hermes: Hermes,
    pub engine: Engine,
    redis: Option<RedisOnClock>,
}

impl Rig {
    /// The fixture, five minutes after it was written.
    pub fn load(engine: Engine) -> Self {
        Self::load_after(engine, Duration::from_mins(5))
    }

    pub fn load_after(engine: Engine, age: Duration) -> Self {
        let rig = Self::empty(engine, age);
        match &rig.redis {
            Some(redis) => redis.load(&fixture::path(engine, "keys.redis")),
            None => {
                for name in ["guard.db", "guard.db-wal"] {
                    rig.guard.write(&format!("state/{name}"), fs::read(fixture::path(engine, name)).unwrap());
                }
            }
        }
        rig
    }

    pub fn empty(engine: Engine, age: Duration) -> Self {
        let (clock, hermes) = (Clock::after(age), Hermes::start());
        let redis = (engine == Engine::Redis).then(|| RedisOnClock::start(&clock));
        let mut guard = Guard::new(&hermes, "");
        for (name, value) in clock.environment() {
            guard = guard.env(name, &value);
        }
        let rig = Self { guard, hermes, engine, redis };
        rig.configure(fixture::ROUTES);
        rig
    }

    /// Writes a configuration with the fixtures' clients, this store, and `routes`.
    pub fn configure(&self, routes: &str) {
        let store = |redis: &RedisOnClock| format!("[store]\nengine = 'redis'\nurl = '{}'", redis.url());
        let store = self.redis.as_ref().map(store).unwrap_or_default();
        self.guard.configure(&format!("{}{routes}\n{store}", fixture::CLIENTS));
    }

    /// Closing it moves what is in the `-wal` file into `guard.db`, as a clean stop does.
    pub fn sqlite(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.guard.path("state/guard.db")).unwrap()
    }

    pub fn redis(&self) -> redis::Connection {
        redis::Client::open(self.redis.as_ref().unwrap().url()).unwrap().get_connection().unwrap()
    }
}

pub fn format_of(database: &rusqlite::Connection) -> u8 {
    database.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap()
}

/// A `redis-server` that keeps nothing on disk.
struct RedisOnClock {
    _process: Process,
    port: Port,
    _dir: TempDir,
}

impl RedisOnClock {
    fn start(clock: &Clock) -> Self {
        let (port, dir) = (Port::reserve(), tempfile::tempdir().unwrap());
        let mut process = Process::spawn(
            Command::new("redis-server")
                .args(["--bind", "127.0.0.1", "--port", &port.number(), "--save", ""])
                .envs(clock.environment())
                .current_dir(&dir)
                .stdout(Stdio::null()),
        );
        eventually("Redis to listen", || {
            assert_eq!(process.exited(), None, "Redis did not start");
            port.is_open()
        });
        Self { _process: process, port, _dir: dir }
    }

    fn load(&self, commands: &Path) {
        let mut client = Command::new("redis-cli");
        let output = client.args(["-u", &self.url()]).stdin(File::open(commands).unwrap()).output().unwrap();
        let count = fs::read_to_string(commands).unwrap().lines().count();
        assert_eq!(String::from_utf8_lossy(&output.stdout), "OK\n".repeat(count));
    }

    fn url(&self) -> String {
        format!("redis://{}", self.port.address)
    }
}
