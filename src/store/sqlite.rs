//! The default engine: one file, one connection, and one thread that commits in groups.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, OptionalExtension, params};
use tokio::sync::oneshot;

use super::txn::Write;
use super::{Engine, Error, FORMAT, Page, Result, Survives, Txn, Value, Work};
use crate::time::Time;

pub const FILE: &str = "guard.db";

/// The step at index N takes a file from format N to N + 1.
const MIGRATIONS: [&str; FORMAT as usize] = ["
    CREATE TABLE entries (
        scope TEXT NOT NULL, key TEXT NOT NULL, expires INTEGER NOT NULL, value BLOB NOT NULL,
        UNIQUE (scope, key)
    ) STRICT;
    CREATE INDEX entries_by_expiry ON entries (expires);
"];

/// How many handovers one commit takes in.
const MAX_GROUP: usize = 16;
const PRUNE_SLICE: u16 = 200;
/// In upkeeps. Truncating the log erases the last copy of each deleted body, but it must then grow again.
const TRUNCATE_EVERY: u64 = 10;
/// How long a request waits for a disk that has stalled.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Sqlite {
    groups: mpsc::Sender<Vec<Job>>,
    /// The jobs that have yet to be handed to the thread.
    gathered: Arc<Mutex<Vec<Job>>>,
    /// From when a job has waited in vain until the thread moves again. No more pile up meanwhile.
    stalled: Arc<AtomicBool>,
    upkeeps: AtomicU64,
}

enum Job {
    Transact(Transaction),
    Other(Box<dyn FnOnce(&Connection) + Send>),
}

struct Transaction {
    scope: String,
    survives: Survives,
    work: Work,
    reply: oneshot::Sender<Result<Value>>,
}

/// By key: the value and its expiry, or `None` to delete.
type Writes = BTreeMap<String, Option<(Bytes, Time)>>;

impl Sqlite {
    pub fn open(path: &Path) -> Result<Self> {
        let db = open(path).map_err(|error| Error::new(format!("{}: {error}", path.display())))?;
        let (groups, inbox) = mpsc::channel();
        std::thread::Builder::new()
            .name("sqlite".into())
            .spawn(move || serve(db, &inbox))
            .map_err(Error::new)?;
        Ok(Self { groups, gathered: Arc::default(), stalled: Arc::default(), upkeeps: AtomicU64::new(0) })
    }

    async fn submit<T>(&self, job: impl FnOnce(oneshot::Sender<Result<T>>) -> Job) -> Result<T> {
        let (reply, result) = oneshot::channel();
        if !self.stalled.load(Relaxed) {
            self.gather(job(reply));
            if let Ok(result) = tokio::time::timeout(PATIENCE, result).await {
                return result.map_err(Error::new)?;
            }
            let stalled = self.stalled.clone();
            if !stalled.swap(true, Relaxed) {
                self.gather(Job::Other(Box::new(move |_| stalled.store(false, Relaxed))));
            }
        }
        Err(Error::new("the disk has stalled"))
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
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.submit(|reply| Job::Other(Box::new(|db| drop(reply.send(query(db).map_err(Error::from)))))).await
    }
}

#[async_trait]
impl Engine for Sqlite {
    async fn transact(&self, scope: &str, survives: Survives, work: Work) -> Result<Value> {
        self.submit(|reply| Job::Transact(Transaction { scope: scope.to_owned(), survives, work, reply }))
            .await
    }

    async fn scan(&self, scope: &str, kind: &'static str, cursor: String) -> Result<Page> {
        // The keys of a kind lie between its bare name, and that with the character after `:`.
        let (after, before) = (if cursor.is_empty() { kind.to_owned() } else { cursor }, format!("{kind};"));
        let scope = scope.to_owned();
        self.call(move |db| {
            let mut select = db.prepare_cached(
                "SELECT key, value FROM entries
                 WHERE scope = ? AND key > ? AND key < ? AND +expires > ? ORDER BY key LIMIT ?",
            )?;
            let values = params![scope, after, before, Time::now().millis(), Page::SIZE as i64];
            let rows = select.query_map(values, |row| Ok((row.get(0)?, row.get::<_, Vec<u8>>(1)?.into())))?;
            let (mut keys, values): (Vec<String>, Vec<Bytes>) = rows.collect::<rusqlite::Result<_>>()?;
            Ok(Page { next: keys.pop().filter(|_| values.len() == Page::SIZE), values })
        })
        .await
    }

    async fn upkeep(&self) -> Result<u64> {
        let prune = |db: &Connection| {
            db.prepare_cached(
                "DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries WHERE expires <= ? LIMIT ?)",
            )?
            .execute(params![Time::now().millis(), PRUNE_SLICE])
        };
        // Checkpoint whether or not pruning works: on a full disk that is what makes room.
        let mut pruned = self.call(prune).await;
        while pruned.as_ref().is_ok_and(|&rows| rows == usize::from(PRUNE_SLICE)) {
            pruned = self.call(prune).await;
        }
        let truncate = pruned.is_err() || self.upkeeps.fetch_add(1, Relaxed).is_multiple_of(TRUNCATE_EVERY);
        let size = self.call(move |db| {
            db.execute_batch(if truncate {
                "PRAGMA wal_checkpoint(TRUNCATE)"
            } else {
                "PRAGMA wal_checkpoint"
            })?;
            db.query_one(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
                [],
                |row| row.get(0).map(i64::unsigned_abs),
            )
        });
        pruned.and(size.await)
    }
}

pub fn check(path: &Path) -> Result<()> {
    if !path.exists() {
        return Ok(());
    }
    let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE).map_err(Error::from);
    db.and_then(|db| format_of(&db))
        .map(drop)
        .map_err(|error| Error::new(format!("{}: {error}", path.display())))
}

fn open(path: &Path) -> Result<Connection> {
    let mut db = Connection::open(path)?;
    db.busy_timeout(Duration::from_secs(1))?;
    let format = format_of(&db)?;
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
         PRAGMA wal_autocheckpoint = 8000; PRAGMA cache_size = -8192;",
    )?;
    for (version, step) in (1..).zip(MIGRATIONS).skip(format.into()) {
        let migration = db.transaction()?;
        migration.execute_batch(step)?;
        migration.pragma_update(None, "user_version", version)?;
        migration.commit()?;
    }
    Ok(db)
}

fn format_of(db: &Connection) -> Result<u8> {
    let format: i64 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    u8::try_from(format).ok().filter(|&format| format <= FORMAT).ok_or_else(|| {
        Error::new(format!(
            "the store has format {format}, but this hermes-guard reads up to {FORMAT}; upgrade it"
        ))
    })
}

/// Whatever arrives while one group commits becomes the next.
fn serve(db: Connection, inbox: &mpsc::Receiver<Vec<Job>>) {
    let mut level = Survives::PowerLoss;
    while let Ok(first) = inbox.recv() {
        let mut group = Vec::new();
        for job in std::iter::once(first).chain(inbox.try_iter()).take(MAX_GROUP).flatten() {
            match job {
                Job::Transact(transaction) if transaction.reply.is_closed() => {}
                Job::Transact(transaction) => group.push(transaction),
                Job::Other(call) => call(&db),
            }
        }
        match commit(&db, &group, &mut level) {
            Ok(results) => {
                group.into_iter().zip(results).for_each(|(job, result)| drop(job.reply.send(result)))
            }
            Err(error) => group.into_iter().for_each(|job| drop(job.reply.send(Err(error.clone())))),
        }
    }
}

fn commit(db: &Connection, group: &[Transaction], level: &mut Survives) -> Result<Vec<Result<Value>>> {
    let synced = group.iter().any(|job| job.survives == Survives::PowerLoss);
    let needed = if synced { Survives::PowerLoss } else { Survives::Kill };
    if needed != *level {
        db.pragma_update(None, "synchronous", if synced { "FULL" } else { "NORMAL" })?;
        *level = needed;
    }
    let transaction = db.unchecked_transaction()?;
    let mut results = Vec::with_capacity(group.len());
    // Only the last write to each key is made: a whole group spends from one budget. In key order,
    // so that each page of the index is visited once.
    let mut pending = BTreeMap::<&str, Writes>::new();
    for job in group {
        let (now, written) = (Time::now(), pending.entry(&job.scope).or_default());
        let result = Txn::run(&job.work, now, false, |key| match written.get(key) {
            Some(entry) => {
                Ok(entry.as_ref().filter(|(_, expires)| now < *expires).map(|(value, _)| value.clone()))
            }
            None => read(db, &job.scope, key, now),
        });
        if db.is_autocommit() {
            // SQLite rolled the whole group back over a failed read.
            return Err(result.err().unwrap_or_else(|| Error::new("the transaction was rolled back")));
        }
        results.push(result.map(|(value, writes)| {
            written.extend(writes.into_iter().map(|Write { key, entry }| (key, entry)));
            value
        }));
    }
    pending.into_iter().try_for_each(|(scope, writes)| write(db, scope, writes))?;
    transaction.commit()?;
    Ok(results)
}

fn read(db: &Connection, scope: &str, key: &str, now: Time) -> Result<Option<Bytes>> {
    let mut select =
        db.prepare_cached("SELECT value FROM entries WHERE scope = ? AND key = ? AND expires > ?")?;
    let value = select.query_row(params![scope, key, now.millis()], |row| row.get::<_, Vec<u8>>(0));
    Ok(value.optional()?.map(Bytes::from))
}

fn write(db: &Connection, scope: &str, writes: Writes) -> Result<()> {
    for (key, entry) in writes {
        match entry {
            Some((value, expires)) => db
                .prepare_cached(
                    "INSERT INTO entries VALUES (?, ?, ?, ?)
                     ON CONFLICT DO UPDATE SET expires = excluded.expires, value = excluded.value",
                )?
                .execute(params![scope, key, expires.millis(), &*value])?,
            None => db
                .prepare_cached("DELETE FROM entries WHERE scope = ? AND key = ?")?
                .execute([scope, &key])?,
        };
    }
    Ok(())
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::new(error)
    }
}
