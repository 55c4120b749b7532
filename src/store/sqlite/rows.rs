//! The tables, and the statements that read and write one record.

use bytes::Bytes;
use rusqlite::{Connection, MAIN_DB, OptionalExtension, params};

use crate::store::kind::Class;
use crate::store::txn::Change;
use crate::store::{Key, Kind, LARGE, Order, Page, Query, Result};
use crate::time::Time;

/// The version of [`SCHEMA`], and of the keys in it. Each record has a version of its own.
pub(super) const FORMAT: u8 = 2;

/// A body's entry has an empty value. Its bytes are in `bodies`, under the entry's ID.
pub(super) const SCHEMA: &str = "
    CREATE TABLE entries (
        id INTEGER PRIMARY KEY, scope TEXT NOT NULL, key BLOB NOT NULL, expires INTEGER NOT NULL,
        value BLOB NOT NULL, UNIQUE (scope, key)
    ) STRICT;
    CREATE INDEX entries_by_expiry ON entries (expires);
    CREATE TABLE bodies (id INTEGER PRIMARY KEY, value BLOB NOT NULL) STRICT;
";

/// From the bytes that a file of this format has for it.
pub(super) fn key_of(format: u8, stored: &[u8]) -> Option<Key> {
    match format {
        1 => Key::parse(str::from_utf8(stored).ok()?),
        _ => Some(Key::from_bytes(Kind::tagged(*stored.first()?)?, stored)),
    }
}

pub(super) fn read(db: &Connection, scope: &str, key: &Key, now: Time) -> Result<Option<Bytes>> {
    let mut select = db.prepare_cached(match key.kind.class {
        Class::Body => "SELECT bodies.value FROM entries JOIN bodies USING (id) WHERE scope = ? AND key = ? AND expires > ?",
        _ => "SELECT value FROM entries WHERE scope = ? AND key = ? AND expires > ?",
    })?;
    let value = select.query_row(params![scope, key.bytes(), now.millis()], |row| row.get::<_, Vec<u8>>(0));
    Ok(value.optional()?.map(Bytes::from))
}

pub(super) fn page(db: &Connection, scope: &str, query: &Query, now: Time) -> Result<Page> {
    let direction = match query.order {
        Order::Ascending => "ASC",
        Order::Descending => "DESC",
    };
    // The `+` keeps SQLite from using the index of expiries.
    let mut select = db.prepare_cached(&format!(
        "SELECT key, value FROM entries
         WHERE scope = ? AND key >= ? AND key < ? AND +expires > ? ORDER BY key {direction} LIMIT ?"
    ))?;
    let bounds = params![scope, query.start.bytes(), query.end.bytes(), now.millis(), query.limit as i64];
    let rows = select.query_map(bounds, |row| Ok((row.get(0)?, row.get::<_, Vec<u8>>(1)?.into())))?;
    let (keys, values): (Vec<Vec<u8>>, Vec<Bytes>) = rows.collect::<rusqlite::Result<_>>()?;
    Ok(Page { values, last: query.last_of(&keys).map(|key| Key::from_bytes(query.start.kind, key)) })
}

pub(super) fn write(db: &Connection, scope: &str, key: &Key, change: Change, now: Time) -> Result<()> {
    let is_body = key.kind.class == Class::Body;
    let key = key.bytes();
    match change {
        Change::Put(value, expires) => {
            let mut upsert = db.prepare_cached(
                "INSERT INTO entries (scope, key, expires, value) VALUES (?, ?, ?, ?)
                 ON CONFLICT DO UPDATE SET expires = excluded.expires, value = excluded.value",
            )?;
            upsert.execute(params![scope, key, expires.millis(), if is_body { &[] } else { &*value }])?;
            if is_body && let Some(id) = find(db, scope, key)? {
                write_body(db, id, &value)?;
            }
        }
        Change::Expire(expires) => {
            let mut update = db.prepare_cached(
                "UPDATE entries SET expires = ?1 WHERE scope = ? AND key = ? AND +expires > ? AND expires != ?1",
            )?;
            update.execute(params![expires.millis(), scope, key, now.millis()])?;
        }
        Change::Delete => {
            if let Some(id) = find(db, scope, key)? {
                delete(db, id)?;
            }
        }
    }
    Ok(())
}

pub(super) fn write_body(db: &Connection, id: i64, body: &[u8]) -> Result<()> {
    if body.len() <= LARGE {
        db.prepare_cached("REPLACE INTO bodies VALUES (?, ?)")?.execute(params![id, body])?;
        return Ok(());
    }
    // Bound as a parameter, it would be copied twice more.
    db.prepare_cached("REPLACE INTO bodies VALUES (?, zeroblob(?))")?.execute([id, body.len() as i64])?;
    let mut blob = db.blob_open(MAIN_DB, "bodies", "value", id, false)?;
    blob.write_at(body, 0)?;
    Ok(blob.close()?)
}

/// Deletes an entry, with its body if it has one.
pub(super) fn delete(db: &Connection, id: i64) -> Result<()> {
    db.prepare_cached("DELETE FROM entries WHERE id = ?")?.execute([id])?;
    db.prepare_cached("DELETE FROM bodies WHERE id = ?")?.execute([id])?;
    Ok(())
}

fn find(db: &Connection, scope: &str, key: &[u8]) -> Result<Option<i64>> {
    let mut select = db.prepare_cached("SELECT id FROM entries WHERE scope = ? AND key = ?")?;
    Ok(select.query_row(params![scope, key], |row| row.get(0)).optional()?)
}
