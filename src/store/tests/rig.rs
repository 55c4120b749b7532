//! A store of each engine, with all that it needs to run.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use prometheus::IntCounter;
use secrecy::ExposeSecret;
use tempfile::TempDir;
use tokio::time::sleep;

use crate::store::{Durability, RedisSettings, Result, Settings, Store, Topology, Txn, sqlite};
use crate::time::Time;

pub(crate) const SCOPE: &str = "r";

pub(crate) struct Rig {
    pub store: Store,
    pub settings: Settings,
    server: Option<Server>,
    dir: TempDir,
}

struct Server(Child);

impl Rig {
    pub(crate) fn memory(max_size: usize) -> Self {
        Self::open(Settings::Memory { max_size }, None, tempfile::tempdir().unwrap())
    }

    pub(crate) fn sqlite() -> Self {
        Self::sqlite_in(tempfile::tempdir().unwrap())
    }

    pub(crate) fn sqlite_in(dir: TempDir) -> Self {
        Self::open(Settings::Sqlite, None, dir)
    }

    /// A real server, on a Unix socket so that no two tests want the same port.
    pub(crate) async fn redis() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let server = Command::new("redis-server")
            .args(["--port", "0", "--unixsocket", "socket", "--save", ""])
            .current_dir(&dir)
            .stdout(Stdio::null())
            .spawn()
            .map(Server)
            .expect("redis-server is installed, as by scripts/setup");
        let urls = vec![format!("redis+unix://{}/socket", dir.path().display()).into()];
        let (topology, prefix) = (Topology::Single, "hermes-guard".into());
        let settings = RedisSettings { urls, topology, prefix, ca: None, wait_replicas: 0 };
        let rig = Self::open(Settings::Redis(settings), Some(server), dir);
        for _ in 0..3000 {
            if rig.store.maintain().await.is_ok() {
                return Self { store: rig.store.restarted(), ..rig };
            }
            sleep(Duration::from_millis(10)).await;
        }
        panic!("Redis did not start");
    }

    fn open(settings: Settings, server: Option<Server>, dir: TempDir) -> Self {
        Self { store: Store::open(&settings, dir.path(), errors()).unwrap(), settings, server, dir }
    }

    pub(crate) fn reopened(self) -> Self {
        drop(self.store);
        Self::open(self.settings, self.server, self.dir)
    }

    /// A connection of its own, where the engine allows more than one.
    pub(crate) fn replica(&self) -> Store {
        if !self.store.is_shared() {
            return self.store.clone();
        }
        Store::open(&self.settings, self.dir.path(), errors()).unwrap()
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl Fn(&mut Txn) -> Result<T> + Send + Sync + 'static,
    ) -> T {
        self.store.transact(SCOPE, Durability::ProcessCrash, work).await.unwrap()
    }

    /// Only `work` sees this time. Records still expire by the engine's own clock.
    pub(crate) async fn run_at<T: Send + 'static>(
        &self,
        now: Time,
        work: impl Fn(&mut Txn) -> Result<T> + Send + Sync + 'static,
    ) -> T {
        self.run(move |txn| {
            (txn.now, txn.latest, txn.wall) = (now, now, now);
            work(txn)
        })
        .await
    }

    /// Returns once the engine's clock has passed `time`.
    pub(crate) async fn outlast(&self, time: Time) {
        while self.run(|txn| Ok(txn.now)).await <= time {
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// How much the engine holds, in a measure of its own.
    pub(crate) async fn occupied(&self) -> i64 {
        match &self.settings {
            Settings::Memory { .. } => self.store.maintain().await.unwrap().size.try_into().unwrap(),
            Settings::Sqlite => {
                let rows = "SELECT (SELECT count(*) FROM entries) + (SELECT count(*) FROM bodies)";
                self.db().query_one(rows, [], |row| row.get(0)).unwrap()
            }
            Settings::Redis(_) => self.query::<Vec<String>>(redis::cmd("KEYS").arg("*")).len() as i64,
        }
    }

    pub(crate) fn db(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.dir.path().join(sqlite::FILE)).unwrap()
    }

    pub(crate) fn query<T: redis::FromRedisValue>(&self, command: &redis::Cmd) -> T {
        let Settings::Redis(settings) = &self.settings else { panic!("this engine is not Redis") };
        let client = redis::Client::open(settings.urls[0].expose_secret()).unwrap();
        command.query(&mut client.get_connection().unwrap()).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub(crate) fn errors() -> IntCounter {
    IntCounter::new("errors", "errors").unwrap()
}
