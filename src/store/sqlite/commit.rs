//! Many transactions in one commit.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::slice;

use bytes::Bytes;
use rusqlite::{Connection, MAIN_DB, OptionalExtension, params};
use tokio::sync::oneshot;

use super::database::Database;
use super::space::Need;
use crate::store::txn::{Change, Write};
use crate::store::{BODY, Durability, Error, ErrorKind, LARGE, Result, Txn, Value, Work};
use crate::time::Time;

/// How many bytes of a group's writes are gathered before they are handed to SQLite.
const MAX_PENDING: usize = 1 << 20;

pub struct Transaction {
    pub scope: String,
    pub durability: Durability,
    pub work: Work,
    pub reply: oneshot::Sender<Result<Value>>,
}

/// Only the last write to each key is made: a whole group spends from one budget. In key order, so
/// that each page of the index is visited once.
#[derive(Default)]
struct Pending<'a> {
    scopes: BTreeMap<&'a str, BTreeMap<String, Change>>,
    bytes: usize,
}

impl Database {
    /// Runs the transactions, and answers each.
    pub fn commit(&mut self, group: Vec<Transaction>) {
        let committed = self.watching(|db| {
            db.check_files()?;
            db.set_durability(&group)?;
            db.write_once(&mut Need::default(), |db, need| db.run(&group, need))
        });
        match committed {
            Ok(results) => {
                group.into_iter().zip(results).for_each(|(job, result)| drop(job.reply.send(result)));
            }
            // One of them may be the cause, and must not take the others with it.
            Err(error) if matches!(error.kind, ErrorKind::Full | ErrorKind::Corrupt) => {
                for job in group {
                    let results =
                        self.watching(|db| db.write(|db, need| db.run(slice::from_ref(&job), need)));
                    let _ = job.reply.send(results.and_then(|mut results| results.remove(0)));
                }
            }
            Err(error) => group.into_iter().for_each(|job| drop(job.reply.send(Err(error.clone())))),
        }
    }

    fn set_durability(&mut self, group: &[Transaction]) -> Result<()> {
        let needed = group.iter().map(|job| job.durability).max().unwrap_or(self.durability);
        if needed != self.durability {
            self.connection.pragma_update(None, "synchronous", needed.pragma())?;
            self.durability = needed;
        }
        Ok(())
    }

    fn run(&self, group: &[Transaction], need: &mut Need) -> Result<Vec<Result<Value>>> {
        let (mut results, mut pending) = (Vec::with_capacity(group.len()), Pending::default());
        for job in group {
            let (time, mut found) = (self.clock.read(), Vec::new());
            let result = Txn::run(&job.work, time, false, |key| {
                let value = match pending.scopes.get(&*job.scope).and_then(|writes| writes.get(key)) {
                    Some(Change::Put(value, expires)) => (time.now < *expires).then(|| value.clone()),
                    Some(Change::Delete) => None,
                    Some(Change::Expire(_)) | None => read(&self.connection, &job.scope, key, time.now)?,
                };
                found.extend(value.is_some().then(|| key.to_owned()));
                Ok(value)
            });
            match result {
                // After either, SQLite takes no more writes in this commit.
                Err(error) if error.kind == ErrorKind::Corrupt || self.connection.is_autocommit() => {
                    return Err(error);
                }
                Err(error) => results.push(Err(error)),
                Ok((value, writes)) => {
                    need.adds |= writes.iter().any(|write| write.adds(|key| found.iter().any(|k| k == key)));
                    writes.into_iter().for_each(|write| pending.add(&job.scope, write));
                    results.push(Ok(value));
                }
            }
            if pending.bytes > MAX_PENDING {
                std::mem::take(&mut pending).flush(&self.connection, time.now, need)?;
            }
        }
        pending.flush(&self.connection, self.clock.read().now, need)?;
        Ok(results)
    }
}

impl<'a> Pending<'a> {
    fn add(&mut self, scope: &'a str, Write { key, change }: Write) {
        self.bytes += change.size();
        match self.scopes.entry(scope).or_default().entry(key) {
            Entry::Occupied(mut earlier) => earlier.get_mut().then(change),
            Entry::Vacant(place) => _ = place.insert(change),
        }
    }

    fn flush(self, db: &Connection, now: Time, need: &Need) -> Result<()> {
        for (scope, writes) in self.scopes {
            for (key, change) in writes {
                // A new expiry rewrites the row, for which a full disk has no room.
                let gives_way = need.is_desperate
                    && key.starts_with(BODY)
                    && matches!(change, Change::Expire(expires) if expires != Time::NEVER);
                write(db, scope, &key, if gives_way { Change::Delete } else { change }, now)?;
            }
        }
        Ok(())
    }
}

pub fn read(db: &Connection, scope: &str, key: &str, now: Time) -> Result<Option<Bytes>> {
    let mut select =
        db.prepare_cached("SELECT value FROM entries WHERE scope = ? AND key = ? AND expires > ?")?;
    let value = select.query_row(params![scope, key, now.millis()], |row| row.get::<_, Vec<u8>>(0));
    Ok(value.optional()?.map(Bytes::from))
}

fn write(db: &Connection, scope: &str, key: &str, change: Change, now: Time) -> Result<()> {
    let execute = |sql, values: &[&dyn rusqlite::ToSql]| -> Result<()> {
        db.prepare_cached(sql)?.execute(values).map(drop).map_err(Error::from)
    };
    match change {
        // Bound as a parameter, it would be copied twice more.
        Change::Put(value, expires) if value.len() > LARGE => {
            let row = params![scope, key, expires.millis(), value.len() as i64];
            execute("REPLACE INTO entries VALUES (?, ?, ?, zeroblob(?))", row)?;
            let mut blob = db.blob_open(MAIN_DB, "entries", "value", db.last_insert_rowid(), false)?;
            blob.write_at(&value, 0)?;
            Ok(blob.close()?)
        }
        Change::Put(value, expires) => execute(
            "INSERT INTO entries VALUES (?, ?, ?, ?)
             ON CONFLICT DO UPDATE SET expires = excluded.expires, value = excluded.value",
            params![scope, key, expires.millis(), &*value],
        ),
        Change::Expire(expires) => execute(
            "UPDATE entries SET expires = ?1 WHERE scope = ? AND key = ? AND +expires > ? AND expires != ?1",
            params![expires.millis(), scope, key, now.millis()],
        ),
        Change::Delete => execute("DELETE FROM entries WHERE scope = ? AND key = ?", params![scope, key]),
    }
}
