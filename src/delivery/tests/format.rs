//! A delivery's records, byte for byte in each version, and a store of format 1 on each engine.

use std::time::Duration;

use crate::config::Config;
use crate::delivery::Operator;
use crate::delivery::alias::{Alias, AliasName};
use crate::delivery::held::HeldEvents;
use crate::delivery::id::DeliveryId;
use crate::delivery::items::SentItem;
use crate::delivery::pin::Pin;
use crate::delivery::queue::{self, Queue, Step};
use crate::delivery::record::Delivery;
use crate::delivery::state::State;
use crate::fingerprint::Fingerprint;
use crate::hermes::health::Readiness;
use crate::hermes::webhook::OutboundRequest;
use crate::history::History;
use crate::store::tests::format::{assert_means, bytes, read, written};
use crate::store::tests::rig::{Rig, SCOPE};
use crate::store::{ErrorKind, Txn};
use crate::time::Time;

const FORMAT_1_SCHEMA: &str = "
    CREATE TABLE entries (
        scope TEXT NOT NULL, key TEXT NOT NULL, expires INTEGER NOT NULL, value BLOB NOT NULL,
        UNIQUE (scope, key)
    ) STRICT;
    CREATE INDEX entries_by_expiry ON entries (expires);
    PRAGMA user_version = 1;
";

const ID: &str = "1a2b3c4d5e6000102030405060f";

// The version, a word of hex for each field, and from version 2 on the checksum.
const DELIVERY: [&str; 3] = [
    "01 1b316132623363346435653630303031303230333034303530363066 0111111111111111111111111111111111 \
     010169 010165 0122222222222222222222222222222222 07 0164 02 01 03 08 0a 80c0e285e368 01 0e 08 04 \
     011969643a665535616475726d324d466c515172426e2d5a315a51",
    "02 01a2b3c4d5e6000102030405060f 0111111111111111111111111111111111 010169 010165 \
     0122222222222222222222222222222222 07 0e 08 08 01007d4e5a76eae6d8c165410ac19fe67565 0164 02 01 03 08 \
     0a 80c0e285e368 7d2a84f6",
    "03 01a2b3c4d5e6000102030405060f 0111111111111111111111111111111111 010169 010165 \
     0122222222222222222222222222222222 07 0e 08 08 01007d4e5a76eae6d8c165410ac19fe67565 0164 02 01 03 08 \
     0a 80c0e285e368 00 bc0d193c",
];
const ALIAS: [&str; 2] = [
    "01 1b316132623363346435653630303031303230333034303530363066 0133333333333333333333333333333333 0c",
    "02 01a2b3c4d5e6000102030405060f 0133333333333333333333333333333333 0c 437cd225",
];
const BODY: [&str; 2] = ["01 01 0148 0176 027b7d", "02 01 0148 0176 027b7d 2110e6d3"];
const SLOT: [&str; 2] = [
    "01 1b316132623363346435653630303031303230333034303530363066",
    "02 01a2b3c4d5e6000102030405060f e7df5590",
];
const QUEUE: &str = "01 05 06 01 02 ac02 00 03 08";

/// One event waiting on the route, which came with the ID `evt_1`.
const FORMAT_1_STORE: [(&str, &str, &str); 7] = [
    (SCOPE, "delivery:1a2b3c4d5e6000102030405060f", DELIVERY[0]),
    (SCOPE, "name:id:fU5adurm2MFlQQrBn-Z1ZQ", ALIAS[0]),
    (SCOPE, "parcel:1a2b3c4d5e6000102030405060f", BODY[0]),
    (SCOPE, "queue:", QUEUE),
    (SCOPE, "slot:5", SLOT[0]),
    (SCOPE, "budget:", "01 d00f 3c00 3c00"),
    ("_queues", "roll:", "01 01 0172"),
];

#[test]
fn each_version_of_each_record_means_the_same() {
    let [id, body, header] = [0x11, 0x22, 0x33].map(|byte| format!("Some(Fingerprint({:?}))", [byte; 16]));
    let pinned = AliasName::SenderId(Fingerprint::of("evt_1"));
    assert_means::<Delivery>(
        &DELIVERY,
        &format!(
            "Delivery {{ id: {ID}, sender_id: {id}, shown_id: Some(\"i\"), event_type: Some(\"e\"), body: {body}, \
             state: Waiting(Ticket {{ queued: Time(7), size: 8, strikes: 8, pinned: [{pinned:?}] }}), \
             detail: \"d\", generation: 2, is_in_doubt: true, attempts: 3, received: Time(4), \
             updated: Time(5), expires: Time(1800000000000), run: None }}"
        ),
    );
    assert_means::<Alias>(
        &ALIAS,
        &format!("Alias {{ delivery: {ID}, unsigned_part: {header}, expires: Time(6) }}"),
    );
    assert_means::<OutboundRequest>(&BODY, r#"OutboundRequest { headers: [("H", [118])], body: b"{}" }"#);
    assert_means::<Queue>(
        &[QUEUE],
        "Queue { head: 5, tail: 6, waiting: 1, parked: 2, bytes: 300, paused: false, outages: 3, \
         not_before: Time(4) }",
    );
    let writes = written(|txn| {
        let mut delivery = Delivery::restored(DeliveryId::parse(ID).unwrap(), State::Refused, txn.now);
        queue::enqueue(txn, &mut delivery, &OutboundRequest::default(), [])
    });
    assert!(writes.contains(&("slot:0".into(), bytes(SLOT[1]))));
}

#[test]
fn each_state_keeps_its_number_in_each_version() {
    let lease = "Lease { process: 1, token: 2, until: Time(3) }";
    let ticket = "Ticket { queued: Time(7), size: 8, strikes: 8, pinned: [] }";
    for (version_1, version_2, meaning) in [
        ("00", "00", "Filtered".into()),
        ("01", "01", "Refused".into()),
        ("02 010206", "02 010206", format!("Forwarding({lease})")),
        ("03", "03", "Failed".into()),
        ("04", "04", "Unknown".into()),
        ("05", "05", "Ignored".into()),
        ("06", "06", "Delivered".into()),
        ("07", "07 0e080800", format!("Waiting({ticket})")),
        ("08 010206", "08 0e080800 010206", format!("Sending({ticket}, {lease})")),
        ("09", "09 0e080800", format!("Parked({ticket})")),
    ] {
        let old = format!("01 1b{} 00000000 {version_1} 00 00 00 00 000000 01 0e080400", hex::encode(ID));
        let state = read::<Delivery>(&old).unwrap().state().clone();
        assert_eq!(format!("{state:?}"), meaning);
        assert_eq!(postcard::to_stdvec(&state).unwrap(), bytes(version_2));
    }
}

#[test]
fn what_is_held_and_the_items_of_a_batch_keep_their_bytes() {
    let [one, two] = [0x11, 0x22].map(|byte| format!("Fingerprint({:?})", [byte; 16]));
    let held = "02 01 01a2b3c4d5e6000102030405060f 11111111111111111111111111111111 \
                0122222222222222222222222222222222 08 0c e662f2d4";
    assert_eq!(
        format!("{:?}", read::<HeldEvents>(held).unwrap()),
        format!(
            "HeldEvents([Entry {{ delivery: {ID}, content: {one}, sender_id: Some({two}), size: 8, \
             expires: Time(6) }}])"
        )
    );
    let item = "02 01a2b3c4d5e6000102030405060f 11111111111111111111111111111111 \
                22222222222222222222222222222222 04ec9d98";
    assert_eq!(
        format!("{:?}", read::<SentItem>(item).unwrap()),
        format!("SentItem {{ delivery: {ID}, groups: [{one}, {two}] }}")
    );
    assert_eq!(postcard::to_stdvec(&State::Held(Vec::new())).unwrap(), bytes("0c 00"));
}

#[test]
fn a_body_of_version_1_with_a_zeroed_part_is_damaged() {
    assert_eq!(read::<OutboundRequest>("01 00 03 7b007d").unwrap_err().kind, ErrorKind::Damaged);
    assert_eq!(read::<OutboundRequest>("01 00 06 fffe7b007d00").unwrap().body.len(), 6, "UTF-16 has zeros");
}

#[test]
fn a_body_whose_version_is_overwritten_is_damaged_and_not_newer() {
    let overwritten = BODY[1].replacen("02", "c8", 1);
    assert_eq!(read::<OutboundRequest>(&overwritten).unwrap_err().kind, ErrorKind::Damaged);
}

/// Finds each record of [`FORMAT_1_STORE`] by what the guard does with it.
async fn assert_carries_on(rig: &Rig) {
    let config = Config::from_text("").unwrap();
    let operator = Operator { store: &rig.store, config: &config, history: &History::in_memory() };
    let orphan = &operator.summaries().await.unwrap()[0];
    assert_eq!((&*orphan.route, orphan.waiting, orphan.configured), (SCOPE, 1, false));
    assert_eq!(operator.show(SCOPE, "evt_1", false).await.unwrap().body_bytes, Some(2));
    assert!(rig.store.has_any::<Delivery>(SCOPE).await.unwrap());

    let route = Config::with_route("scheme = 'github'\nrate = '1/min'").routes[SCOPE].clone();
    let step = move |txn: &mut Txn| queue::step(txn, &route, &Readiness::READY);
    let early = rig.run_at(Time::from_secs(21), step.clone()).await;
    assert!(matches!(early, Step::Wait(wait) if wait == Duration::from_secs(40)));
    let due = rig.run_at(Time::from_secs(61), step).await;
    assert!(matches!(due, Step::Send(_, attempt) if attempt.upstream_id == format!("{ID}-2")));
}

#[tokio::test]
async fn a_sqlite_file_of_format_1_carries_on() {
    let dir = tempfile::tempdir().unwrap();
    let db = rusqlite::Connection::open(dir.path().join("guard.db")).unwrap();
    db.execute_batch(FORMAT_1_SCHEMA).unwrap();
    for (scope, key, hex) in FORMAT_1_STORE {
        db.execute("INSERT INTO entries VALUES (?, ?, ?, ?)", (scope, key, i64::MAX, bytes(hex))).unwrap();
    }
    drop(db);
    assert_carries_on(&Rig::sqlite_in(dir)).await;
}

async fn redis_of_format_1() -> Rig {
    let rig = Rig::redis().await;
    for (scope, key, hex) in FORMAT_1_STORE {
        rig.query::<()>(redis::cmd("SET").arg(format!("hermes-guard:{{{scope}}}:{key}")).arg(bytes(hex)));
    }
    rig
}

#[tokio::test]
async fn redis_keys_of_format_1_carry_on() {
    assert_carries_on(&redis_of_format_1().await).await;
}

#[tokio::test]
async fn redis_is_indexed_once_0_1_0_has_gone_quiet_and_again_if_it_returns() {
    const MARKER: &str = "hermes-guard:{_upkeep}:probe";
    let rig = redis_of_format_1().await;
    let listed = || rig.query::<usize>(redis::cmd("ZCARD").arg("hermes-guard:{r}:index:delivery:names"));
    rig.query::<()>(redis::cmd("SET").arg((MARKER, (Time::now() - Duration::from_mins(1)).millis())));
    rig.store.maintain().await.unwrap();
    assert_eq!((listed(), &*rig.query::<String>(redis::cmd("GET").arg(MARKER))), (1, "indexed"));

    // What a replica of 0.1.0 does.
    rig.query::<()>(redis::cmd("DEL").arg(MARKER));
    let another = format!("hermes-guard:{{r}}:delivery:{}", "0".repeat(27));
    rig.query::<()>(redis::cmd("SET").arg(another).arg(bytes(DELIVERY[0])));
    let mut found = 0;
    rig.store.for_each(SCOPE, |_: Delivery| found += 1).await.unwrap();
    assert_eq!(found, 2);
}

#[test]
fn a_pin_is_written_as_it_always_was() {
    let pin = Pin { scheme: "gh".into(), since: Time::from_millis(1), source: "::1".into() };
    let written = written(move |txn| txn.put(&(), &pin, Time::NEVER));
    assert_eq!(written, [("pin:".into(), bytes("01 026768 02 033a3a31"))]);
}
