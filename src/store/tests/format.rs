//! Format 1, byte for byte. Stores like this one are on operators' disks, so a test that fails
//! here calls for a new format and a migration, never for new bytes below.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use bytes::Bytes;

use super::rig::{Rig, SCOPE, errors};
use super::{Note, get, put};
use crate::api::admission::{Keyed, Owned};
use crate::config::Config;
use crate::delivery::Operator;
use crate::delivery::queue::{self, Queue, Step};
use crate::delivery::{Delivery, Name, State};
use crate::fingerprint::Fingerprint;
use crate::hermes::health::Readiness;
use crate::hermes::webhook::OutboundRequest;
use crate::store::{Durability, Record, Settings, Store, Txn, Work, rate, sqlite, txn};
use crate::time::Time;

const SCHEMA: &str = "
    CREATE TABLE entries (
        scope TEXT NOT NULL, key TEXT NOT NULL, expires INTEGER NOT NULL, value BLOB NOT NULL,
        UNIQUE (scope, key)
    ) STRICT;
    CREATE INDEX entries_by_expiry ON entries (expires);
    PRAGMA user_version = 1;
";

// The format, and then a word of hex for each field.
const DELIVERY: &str = "01 016b 0111111111111111111111111111111111 010169 010165 \
    0122222222222222222222222222222222 07 0164 02 01 03 08 0a 80c0e285e368 01 0e 08 04 01016e";
const NAME: &str = "01 016b 0133333333333333333333333333333333 0c";
const PARCEL: &str = "01 01 0148 0176 027b7d";
const QUEUE: &str = "01 05 06 01 02 ac02 00 03 08";
const SLOT: &str = "01 016b";
const BUDGET: &str = "01 d00f 3c00 3c00";
const ROLL: &str = "01 01 0172";

/// One event waiting on the route, which came with the ID `evt_1`.
const STORE: [(&str, &str, &str); 7] = [
    (SCOPE, "delivery:k", DELIVERY),
    (SCOPE, "name:id:fU5adurm2MFlQQrBn-Z1ZQ", NAME),
    (SCOPE, "parcel:k", PARCEL),
    (SCOPE, "queue:", QUEUE),
    (SCOPE, "slot:5", SLOT),
    (SCOPE, "budget:", BUDGET),
    ("_queues", "roll:", ROLL),
];

fn bytes(hex: &str) -> Vec<u8> {
    hex::decode(hex.replace(' ', "")).unwrap()
}

fn written(work: impl Fn(&mut Txn) + Send + Sync + 'static) -> BTreeMap<String, Bytes> {
    let work: Work = Box::new(move |txn| {
        work(txn);
        Ok(Box::new(()))
    });
    let (_, writes) = Txn::run(&work, Time::from_secs(1).into(), false, |_| Ok(None)).unwrap();
    let value = |change| if let txn::Change::Put(value, _) = change { Some(value) } else { None };
    writes.into_iter().filter_map(|write| Some((write.key, value(write.change)?))).collect()
}

#[track_caller]
fn assert_means<R: Record + Debug + Send + Sync + 'static>(hex: &str, meaning: &str) {
    let record: R = txn::decode(&bytes(hex)).unwrap();
    assert_eq!(format!("{record:?}"), meaning);
    let again = written(move |txn| txn.put("", &record, Time::NEVER));
    assert_eq!(Vec::from_iter(again.into_values()), [bytes(hex)]);
}

#[test]
fn each_record_is_read_and_written_as_it_always_was() {
    let [id, body, label] = [0x11, 0x22, 0x33].map(|byte| format!("Some(Fingerprint({:?}))", [byte; 16]));
    assert_means::<Delivery>(
        DELIVERY,
        &format!(
            "Delivery {{ key: \"k\", id: {id}, shown_id: Some(\"i\"), kind: Some(\"e\"), body: {body}, \
             state: Waiting, detail: \"d\", generation: 2, doubt: true, attempts: 3, received: Time(4), \
             updated: Time(5), expires: Time(1800000000000), \
             ticket: Some(Ticket {{ queued: Time(7), size: 8, failures: 4, pinned: [\"n\"] }}) }}"
        ),
    );
    assert_means::<Name>(NAME, &format!("Name {{ delivery: \"k\", label: {label}, expires: Time(6) }}"));
    assert_means::<OutboundRequest>(PARCEL, r#"OutboundRequest { headers: [("H", [118])], body: b"{}" }"#);
    assert_means::<Queue>(
        QUEUE,
        "Queue { head: 5, tail: 6, waiting: 1, parked: 2, bytes: 300, paused: false, outages: 3, \
         not_before: Time(4) }",
    );
}

#[test]
fn a_clients_records_are_read_and_written_as_they_always_were() {
    assert_eq!([Keyed::KIND, Owned::KIND], ["keyed", "owned"]);
    assert_means::<Owned>("01", "Owned");
    for (hex, progress) in [
        ("00 01 02 06", "Running(Lease { process: 1, token: 2, until: Time(3) })"),
        ("01 c801 0101480176 0162", r#"Answered(Kept { status: 200, headers: [("H", [118])], body: [98] })"#),
        ("02", "Streamed"),
        ("03", "TooLarge"),
        ("04", "Unknown"),
    ] {
        let meaning = format!("Keyed {{ request: Fingerprint({:?}), progress: {progress} }}", [0x44; 16]);
        assert_means::<Keyed>(&format!("01 {} {hex}", "44".repeat(16)), &meaning);
    }
}

#[test]
fn each_state_keeps_its_number() {
    let states = (0..=10).map_while(|number| postcard::from_bytes::<State>(&[number, 1, 2, 6]).ok());
    let lease = "Lease { process: 1, token: 2, until: Time(3) }";
    assert_eq!(
        format!("{:?}", Vec::from_iter(states)),
        format!(
            "[Filtered, Refused, Forwarding({lease}), Failed, Unknown, Ignored, Delivered, Waiting, \
             Sending({lease}), Parked]"
        )
    );
}

#[test]
fn slots_budgets_and_names_are_written_as_they_always_were() {
    let quota = Config::with_route("scheme = 'github'\nrate = '1/min'").routes[SCOPE].rate;
    let writes = written(move |txn| {
        let mut delivery = Delivery::new(txn.now);
        delivery.key = "k".into();
        queue::enqueue(txn, delivery, &OutboundRequest::default(), []).unwrap();
        rate::spend(txn, quota).unwrap();
    });
    assert_eq!([&writes["slot:0"], &writes["budget:"]], [&bytes(SLOT), &bytes(BUDGET)]);
    assert_eq!(Name::of_content(Fingerprint::of("evt_1")), "signed:fU5adurm2MFlQQrBn-Z1ZQ");
}

/// Finds each record of [`STORE`] by what the guard does with it.
async fn assert_carries_on(rig: &Rig) {
    let config = Config::from_text("").unwrap();
    let operator = Operator { store: &rig.store, config: &config };
    let orphan = &operator.summaries().await.unwrap()[0];
    assert_eq!((&*orphan.route, orphan.waiting, orphan.configured), (SCOPE, 1, false));
    assert_eq!(operator.show(SCOPE, "evt_1", false).await.unwrap().body_bytes, Some(2));

    let route = Config::with_route("scheme = 'github'\nrate = '1/min'").routes[SCOPE].clone();
    let step = move |txn: &mut Txn| queue::step(txn, &route, &Readiness::READY);
    let early = rig.run_at(Time::from_secs(21), step.clone()).await;
    assert!(matches!(early, Step::Wait(wait) if wait == Duration::from_secs(40)));
    let due = rig.run_at(Time::from_secs(61), step).await;
    assert!(matches!(due, Step::Send(_, attempt) if attempt.upstream_id == "k-2"));
}

#[tokio::test]
async fn a_sqlite_file_of_format_1_carries_on() {
    let dir = tempfile::tempdir().unwrap();
    let db = rusqlite::Connection::open(dir.path().join("guard.db")).unwrap();
    db.execute_batch(SCHEMA).unwrap();
    for (scope, key, hex) in STORE {
        db.execute("INSERT INTO entries VALUES (?, ?, ?, ?)", (scope, key, i64::MAX, bytes(hex))).unwrap();
    }
    drop(db);
    assert_carries_on(&Rig::sqlite_in(dir)).await;
}

#[tokio::test]
async fn redis_keys_of_format_1_carry_on() {
    let rig = Rig::redis().await;
    for (scope, key, hex) in STORE {
        rig.query::<()>(redis::cmd("SET").arg(format!("hermes-guard:{{{scope}}}:{key}")).arg(bytes(hex)));
    }
    assert_carries_on(&rig).await;
}

#[tokio::test]
async fn a_sqlite_file_of_a_newer_format_is_refused_and_left_as_it_is() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join(sqlite::FILE);
    rusqlite::Connection::open(&file).unwrap().pragma_update(None, "user_version", 200).unwrap();
    let before = std::fs::read(&file).unwrap();

    let opened = Store::open(&Settings::Sqlite, dir.path(), errors()).map(drop);
    for result in [opened, Store::check(&Settings::Sqlite, dir.path())] {
        assert!(result.unwrap_err().to_string().contains("has format 200"));
    }
    assert_eq!(std::fs::read(&file).unwrap(), before);
}

/// Taking it for absent would let its event run again.
#[tokio::test]
async fn a_record_that_is_newer_or_damaged_is_an_error() {
    let (sqlite, redis) = (Rig::sqlite(), Rig::redis().await);
    sqlite.run(put("n", 0)).await;
    for (hex, complaint) in [("c8 05", "from a newer hermes-guard"), ("01 ff", "damaged")] {
        sqlite.db().execute("UPDATE entries SET value = ?", [bytes(hex)]).unwrap();
        redis.query::<()>(redis::cmd("SET").arg("hermes-guard:{r}:note:n").arg(bytes(hex)));
        for store in [&sqlite.store, &redis.store] {
            let read = store.transact(SCOPE, Durability::ProcessCrash, get("n")).await;
            assert!(read.unwrap_err().to_string().contains(complaint));
            assert!(store.scan(SCOPE, |_: Note| {}).await.is_err());
        }
    }
}
