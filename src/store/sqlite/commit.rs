//! Many transactions in one commit.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::slice;

use rusqlite::Connection;
use tokio::sync::oneshot;

use super::database::Database;
use super::rows;
use super::space::Need;
use crate::store::key_map::KeyMap;
use crate::store::txn::{Change, Write};
use crate::store::{Durability, ErrorKind, Key, Result, Txn, Value, Work};
use crate::time::Time;

/// How many bytes of a group's writes are gathered before they are handed to SQLite.
const MAX_PENDING: usize = 1 << 20;

pub(super) struct Transaction {
    pub scope: String,
    pub durability: Durability,
    pub work: Work,
    pub reply: oneshot::Sender<Result<Value>>,
}

/// Only the last write to each key is made: a whole group spends from one budget. In key order, so
/// that each page of the index is visited once.
#[derive(Default)]
struct Pending<'a> {
    changes: BTreeMap<(&'a str, Key), Change>,
    bytes: usize,
}

impl Database {
    /// Runs the transactions, and answers each.
    pub(super) fn commit(&mut self, group: Vec<Transaction>) {
        let committed = self.rebuilding_if_corrupt(|db| {
            db.check_files()?;
            db.set_durability(&group)?;
            db.write_once(&mut Need::default(), |db, need| db.run(&group, need))
        });
        match committed {
            Ok(results) => {
                for (job, result) in group.into_iter().zip(results) {
                    let _ = job.reply.send(result);
                }
            }
            // One of them may be the cause, and must not take the others with it.
            Err(error) if matches!(error.kind, ErrorKind::Full | ErrorKind::Corrupt) => {
                for job in group {
                    let results = self
                        .rebuilding_if_corrupt(|db| db.write(|db, need| db.run(slice::from_ref(&job), need)));
                    let _ = job.reply.send(results.and_then(|mut results| results.remove(0)));
                }
            }
            Err(error) => {
                for job in group {
                    let _ = job.reply.send(Err(error.clone()));
                }
            }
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
        let is_shared = self.check_sharing()?;
        for job in group {
            let (time, mut found) = (self.clock.read(), KeyMap::with_capacity(0));
            let result = Txn::run(&job.work, time, is_shared, |key| {
                let scope = key.kind.scope(&job.scope);
                let value = match pending.changes.get(&(scope, key.clone())) {
                    Some(Change::Put(value, expires)) => (time.now < *expires).then(|| value.clone()),
                    Some(Change::Delete) => None,
                    Some(Change::Expire(_)) | None => rows::read(&self.connection, scope, key, time.now)?,
                };
                if value.is_some() {
                    found.push(key.clone(), ());
                }
                Ok(value)
            });
            match result {
                // After either, SQLite takes no more writes in this commit.
                Err(error) if error.kind == ErrorKind::Corrupt || self.connection.is_autocommit() => {
                    return Err(error);
                }
                Err(error) => results.push(Err(error)),
                Ok((value, writes)) => {
                    need.adds |= writes.iter().any(|write| write.adds(|key| found.get(key).is_some()));
                    writes.into_iter().for_each(|write| pending.add(&job.scope, write));
                    results.push(Ok(value));
                }
            }
            if pending.bytes > MAX_PENDING {
                std::mem::take(&mut pending).flush(&self.connection, time.now)?;
            }
        }
        pending.flush(&self.connection, self.clock.read().now)?;
        Ok(results)
    }
}

impl<'a> Pending<'a> {
    fn add(&mut self, scope: &'a str, Write { key, change }: Write) {
        self.bytes = self.bytes.saturating_add(change.size());
        match self.changes.entry((key.kind.scope(scope), key)) {
            Entry::Occupied(mut earlier) => earlier.get_mut().merge(change),
            Entry::Vacant(place) => {
                place.insert(change);
            }
        }
    }

    fn flush(self, db: &Connection, now: Time) -> Result<()> {
        for ((scope, key), change) in self.changes {
            rows::write(db, scope, &key, change, now)?;
        }
        Ok(())
    }
}
