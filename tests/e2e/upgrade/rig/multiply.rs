//! A large format-1 store, made by copying the release's own records of one delivered event.

use std::ops::Range;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use memchr::memmem;
use redis::Commands;
use sha2::{Digest, Sha256};

use super::fixture::{self, DELIVERED, Event};
use super::{Engine, Rig};

/// The delivery, its body, and the entries for its ID and for its signed content.
pub const RECORDS_PER_EVENT: u64 = 4;
/// Above the number of every event in the fixture.
const FIRST: u64 = 1000;

struct Record {
    key: String,
    value: Vec<u8>,
    expires: i64,
}

/// Adds `records` records to the fixture in `rig`, and returns the numbers of their events.
pub fn add(rig: &Rig, records: u64) -> Range<u64> {
    let numbers = FIRST..FIRST + records / RECORDS_PER_EVENT;
    let guard_id = fixture::listed(rig.engine, DELIVERED, "guard_id");
    let mut originals = match rig.engine {
        Engine::Sqlite => read_sqlite(rig),
        Engine::Redis => read_redis(rig),
    };
    originals.retain(|record| {
        record.key.contains(&guard_id) || memmem::find(&record.value, guard_id.as_bytes()).is_some()
    });
    assert_eq!(originals.len() as u64, RECORDS_PER_EVENT);

    let copies = numbers.clone().map(|n| copy(&originals, &guard_id, n));
    match rig.engine {
        Engine::Sqlite => write_sqlite(rig, copies),
        Engine::Redis => write_redis(rig, copies),
    }
    numbers
}

/// The records of event `n`. Each part is replaced by one of the same length.
fn copy(originals: &[Record], guard_id: &str, n: u64) -> Vec<Record> {
    // A guard's ID is 11 hex digits of time, and 16 more.
    let old = parts(DELIVERED, guard_id);
    let new = parts(Event(DELIVERED.0, n), &format!("{}{n:016x}", &guard_id[..11]));
    let replaced = |bytes: &[u8]| {
        let mut result = bytes.to_vec();
        for (old, new) in old.iter().zip(&new) {
            for at in memmem::find_iter(bytes, old) {
                result[at..at + old.len()].copy_from_slice(new);
            }
        }
        result
    };
    let copy = |record: &Record| Record {
        key: String::from_utf8(replaced(record.key.as_bytes())).unwrap(),
        value: replaced(&record.value),
        expires: record.expires,
    };
    originals.iter().map(copy).collect()
}

/// All that tells one event's records from another's.
fn parts(event: Event, guard_id: &str) -> Vec<Vec<u8>> {
    let mut parts = vec![guard_id.into()];
    for text in [event.id(), event.body()] {
        let fingerprint = Sha256::digest(&text)[..16].to_vec();
        parts.extend([text.into(), BASE64_URL_SAFE_NO_PAD.encode(&fingerprint).into(), fingerprint]);
    }
    parts
}

fn read_sqlite(rig: &Rig) -> Vec<Record> {
    let database = rig.sqlite();
    let mut select = database.prepare("SELECT key, value, expires FROM entries").unwrap();
    let rows =
        select.query_map([], |row| Ok(Record { key: row.get(0)?, value: row.get(1)?, expires: row.get(2)? }));
    rows.unwrap().map(Result::unwrap).collect()
}

fn write_sqlite(rig: &Rig, events: impl Iterator<Item = Vec<Record>>) {
    let database = rig.sqlite();
    database.execute_batch("PRAGMA cache_size = -262144; BEGIN").unwrap();
    let mut insert = database.prepare("INSERT INTO entries VALUES (?, ?, ?, ?)").unwrap();
    for record in events.flatten() {
        insert.execute((DELIVERED.0, record.key, record.expires, record.value)).unwrap();
    }
    database.execute_batch("COMMIT").unwrap();
}

fn read_redis(rig: &Rig) -> Vec<Record> {
    let mut redis = rig.redis();
    let keys: Vec<String> = redis.keys("*").unwrap();
    let read =
        |key| Record { value: redis.get(&key).unwrap(), expires: redis.pexpire_time(&key).unwrap(), key };
    keys.into_iter().map(read).collect()
}

fn write_redis(rig: &Rig, events: impl Iterator<Item = Vec<Record>>) {
    let (mut redis, mut records) = (rig.redis(), events.flatten().peekable());
    while records.peek().is_some() {
        let mut batch = redis::pipe();
        for record in records.by_ref().take(1000) {
            batch.cmd("SET").arg(record.key).arg(record.value).arg("PXAT").arg(record.expires);
        }
        batch.exec(&mut redis).unwrap();
    }
}
