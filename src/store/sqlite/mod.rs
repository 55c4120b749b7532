//! The default engine: one file, one connection, and one thread that commits in groups.

mod checkpoint;
mod commit;
mod copy;
mod database;
mod draft;
mod export;
mod file;
mod migrate;
mod prune;
mod rebuild;
mod rows;
mod sharing;
mod space;
mod watch;

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rusqlite::{ErrorCode, ffi};
use tokio::sync::oneshot;

use self::commit::Transaction;
use self::database::Database;
pub(super) use self::draft::Draft;
pub(super) use self::export::{Export, back_up};
pub(super) use self::file::check;
use super::{Durability, Engine, Error, ErrorKind, Key, Page, Query, Result, Stats, Value, Work};

pub(super) const FILE: &str = crate::state_dir::DATABASE;

/// How many batches of jobs one commit takes in.
const MAX_GROUP: usize = 16;
/// How long a request waits for a disk that has stalled.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Sqlite {
    groups: mpsc::Sender<Vec<Job>>,
    /// The jobs that have yet to be handed to the thread.
    gathered: Arc<Mutex<Vec<Job>>>,
    /// Set from when a job times out until the thread runs one again. New jobs fail at once meanwhile.
    stalled: Arc<AtomicBool>,
    is_shared: Arc<AtomicBool>,
}

enum Job {
    Transact(Transaction),
    Other(Box<dyn FnOnce(&mut Database) + Send>),
}

impl Sqlite {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let db = Database::open(path).map_err(|error| file::explain(path, &error))?;
        let is_shared = db.is_shared.clone();
        let (groups, inbox) = mpsc::channel();
        std::thread::Builder::new().name("sqlite".into()).spawn(move || serve(db, &inbox))?;
        Ok(Self { groups, gathered: Arc::default(), stalled: Arc::default(), is_shared })
    }

    async fn submit<T>(&self, job: impl FnOnce(oneshot::Sender<Result<T>>) -> Job) -> Result<T> {
        let (reply, result) = oneshot::channel();
        if !self.stalled.load(Relaxed) {
            self.gather(job(reply));
            if let Ok(result) = tokio::time::timeout(TIMEOUT, result).await {
                return result.map_err(Error::new)?;
            }
            let stalled = self.stalled.clone();
            if !stalled.swap(true, Relaxed) {
                self.gather(Job::Other(Box::new(move |_| stalled.store(false, Relaxed))));
            }
        }
        Err(Error::of(ErrorKind::Unavailable, "the disk has stalled"))
    }

    /// Hands jobs over only once every request that is ready has had its turn. Woken for each, the
    /// thread would commit them one by one.
    fn gather(&self, job: Job) {
        let mut gathered = self.gathered.lock();
        gathered.push(job);
        if gathered.len() == 1 {
            let (gathered, groups) = (self.gathered.clone(), self.groups.clone());
            tokio::spawn(async move {
                tokio::task::yield_now().await;
                let _ = groups.send(std::mem::take(&mut *gathered.lock()));
            });
        }
    }

    async fn call<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.submit(|reply| Job::Other(Box::new(|db| drop(reply.send(db.rebuilding_if_corrupt(query))))))
            .await
    }
}

#[async_trait]
impl Engine for Sqlite {
    async fn transact(&self, scope: &str, durability: Durability, work: Work) -> Result<Value> {
        self.submit(|reply| Job::Transact(Transaction { scope: scope.to_owned(), durability, work, reply }))
            .await
    }

    async fn load(&self, scope: &str, key: Key) -> Result<Option<Bytes>> {
        let scope = scope.to_owned();
        self.call(move |db| rows::read(&db.connection, &scope, &key, db.clock.read().now)).await
    }

    async fn page(&self, scope: &str, query: &Query) -> Result<Page> {
        let (scope, query) = (scope.to_owned(), query.clone());
        self.call(move |db| rows::page(&db.connection, &scope, &query, db.clock.read().now)).await
    }

    fn is_shared(&self) -> bool {
        self.is_shared.load(Relaxed)
    }

    /// Prunes a slice at a time, so that transactions go on meanwhile.
    async fn maintain(&self) -> Result<Stats> {
        self.call(Database::check_files).await?;
        while self.call(Database::prune).await? {}
        self.call(Database::maintain).await
    }
}

/// Whatever arrives while one group commits becomes the next.
fn serve(mut db: Database, inbox: &mpsc::Receiver<Vec<Job>>) {
    while let Ok(first) = inbox.recv() {
        let mut group = Vec::new();
        for job in std::iter::once(first).chain(inbox.try_iter()).take(MAX_GROUP).flatten() {
            match job {
                Job::Transact(transaction) if transaction.reply.is_closed() => {}
                Job::Transact(transaction) => group.push(transaction),
                Job::Other(call) => call(&mut db),
            }
        }
        if !group.is_empty() {
            db.commit(group);
            // The next maintenance reports a failure.
            let _ = db.tend_log();
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let kind = match error.sqlite_error().map(|error| (error.code, error.extended_code.get())) {
            // A quota or a limit on file size comes as a failed write.
            Some((ErrorCode::DiskFull, _) | (_, ffi::SQLITE_IOERR_WRITE | ffi::SQLITE_IOERR_SHMSIZE)) => {
                ErrorKind::Full
            }
            Some((ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase, _)) | None => ErrorKind::Corrupt,
            Some(_) => ErrorKind::Unavailable,
        };
        Self::of(kind, error)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::of(ErrorKind::Unavailable, error)
    }
}
