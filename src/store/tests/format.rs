//! Keys and records as bytes, and the means by which each module pins the bytes of its own.
//!
//! Such bytes are on operators' disks. So a test of them that fails calls for a new version of the
//! record and an upgrade from the old, never for new bytes in the test.

use std::fmt::Debug;
use std::num::NonZeroU32;

use governor::Quota;
use serde::{Deserialize, Serialize};

use super::rig::{Rig, SCOPE, errors};
use super::{Note, get, put};
use crate::store::key::Key;
use crate::store::record::{decode, encode};
use crate::store::txn::Change;
use crate::store::{Durability, ErrorKind, Kind, Record, Result, Settings, Store, Txn, Work, rate, sqlite};
use crate::time::Time;

pub(crate) fn bytes(hex: &str) -> Vec<u8> {
    hex::decode(hex.replace(' ', "")).unwrap()
}

pub(crate) fn read<R: Record>(hex: &str) -> Result<R> {
    decode(&bytes(hex))
}

/// The last of `versions` is the present one, in which each of them must be written again.
#[track_caller]
pub(crate) fn assert_means<R: Record + Debug>(versions: &[&str], meaning: &str) {
    assert_eq!(versions.len(), usize::from(R::VERSION), "each version needs its bytes here");
    for hex in versions {
        let record: R = read(hex).unwrap();
        assert_eq!(format!("{record:?}"), meaning);
        assert_eq!(hex::encode(encode(&record).unwrap()), versions.last().unwrap().replace(' ', ""));
    }
}

/// The text of each key that `work` puts, and the value.
pub(crate) fn written(
    work: impl Fn(&mut Txn) -> Result<()> + Send + Sync + 'static,
) -> Vec<(String, Vec<u8>)> {
    let work: Work = Box::new(move |txn| Ok(Box::new(work(txn)?)));
    let (_, writes) = Txn::run(&work, Time::from_secs(1).into(), false, |_| Ok(None)).unwrap();
    let value = |change| if let Change::Put(value, _) = change { Some(value.to_vec()) } else { None };
    writes.into_iter().filter_map(|write| Some((write.key.to_string(), value(write.change)?))).collect()
}

#[test]
fn each_kind_of_key_keeps_its_text_and_its_bytes() {
    let (base64, hex) = ("fU5adurm2MFlQQrBn-Z1ZQ", "7d4e5a76eae6d8c165410ac19fe67565");
    let keys = [
        ("delivery:1a2b3c4d5e6000102030405060f".into(), "01 01a2b3c4d5e6 000102030405060f".into()),
        (format!("name:id:{base64}"), format!("02 00 {hex}")),
        (format!("name:signed:{base64}"), format!("02 01 {hex}")),
        ("parcel:00000000001ffffffffffffffff".into(), "03 000000000001 ffffffffffffffff".into()),
        ("queue:".into(), "04".into()),
        ("slot:258".into(), "05 0000000000000102".into()),
        ("roll:".into(), "06".into()),
        ("budget:".into(), "07".into()),
        ("budget:refused".into(), "07 72656675736564".into()),
        ("deliveronly:".into(), "08".into()),
        (format!("keyed:{base64}"), format!("09 {hex}")),
        (format!("owned:{base64}"), format!("0a {hex}")),
        ("board:".into(), "0b".into()),
        ("spending:r".into(), "0c 72".into()),
        (format!("timer:{base64}"), format!("0d {hex}")),
        ("answer:00000000001ffffffffffffffff".into(), "0e 000000000001 ffffffffffffffff".into()),
        ("callback:1-2".into(), "0f 312d32".into()),
        ("coalesced:".into(), "10".into()),
        (format!("failed:{base64}"), format!("11 {hex}")),
        ("summary:AAAAAAAAAQI".into(), "12 0000000000000102".into()),
        ("entries:AAAAAAAAAQI".into(), "13 0000000000000102".into()),
        ("notified:".into(), "14".into()),
        ("pin:".into(), "15".into()),
        ("held:".into(), "16".into()),
        (format!("item:{base64}"), format!("17 {hex}")),
        ("enrolment:".into(), "18".into()),
    ];
    for (text, hex) in &keys {
        let key = Key::parse(text).unwrap();
        assert_eq!((key.bytes(), &key.to_string()), (&*bytes(hex), text));
    }
    for kind in Kind::ALL {
        assert!(keys.iter().any(|(_, hex)| bytes(hex)[0] == kind.tag), "{kind:?} needs a key here");
        assert_eq!(
            Kind::ALL.iter().filter(|other| other.tag == kind.tag || other.text == kind.text).count(),
            1
        );
    }
}

#[test]
fn a_budget_is_written_as_it_always_was() {
    let spend = |txn: &mut Txn| rate::spend(txn, Some(Quota::per_minute(NonZeroU32::MIN))).map(drop);
    assert_eq!(written(spend), [("budget:".into(), bytes("01 d00f 3c00 3c00"))]);
}

/// A [`Note`] that has gained a field.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct NewNote(usize, String);

impl Record for NewNote {
    type Name = str;

    const KIND: &'static Kind = Note::KIND;
    const DESCRIPTION: &'static str = "note";
    const VERSION: u8 = 2;

    fn upgrade(_: u8, fields: &[u8]) -> Option<Self> {
        Some(Self(postcard::from_bytes(fields).ok()?, "default".into()))
    }
}

super::on_every_engine! {
    async fn an_old_record_is_upgraded_as_it_is_read_and_a_new_one_is_refused_by_old_code(rig: Rig) {
        rig.run(put("n", 5)).await;
        let upgraded = rig.run(|txn| txn.get::<NewNote>("n")).await.unwrap();
        assert_eq!(upgraded, NewNote(5, "default".into()));

        rig.run(move |txn| txn.put("n", &upgraded, Time::NEVER)).await;
        let refused = rig.store.transact(SCOPE, Durability::ProcessCrash, get("n")).await;
        assert_eq!(refused.unwrap_err().kind, ErrorKind::Newer);
    }
}

#[test]
fn no_change_to_one_byte_of_a_record_with_a_checksum_goes_unnoticed() {
    let whole = encode(&NewNote(5, "text".into())).unwrap();
    for at in 1..whole.len() {
        let mut damaged = whole.to_vec();
        damaged[at] ^= 1;
        assert_eq!(decode::<NewNote>(&damaged).unwrap_err().kind, ErrorKind::Damaged);
        assert_eq!(decode::<NewNote>(&whole[..at]).unwrap_err().kind, ErrorKind::Damaged);
    }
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
    redis.run(put("n", 0)).await;
    for (hex, complaint) in [("c8 05", "from a newer hermes-guard"), ("01 ff", "damaged")] {
        sqlite.db().execute("UPDATE entries SET value = ?", [bytes(hex)]).unwrap();
        redis.query::<()>(redis::cmd("SET").arg("hermes-guard:{r}:note:n").arg(bytes(hex)));
        for store in [&sqlite.store, &redis.store] {
            let read = store.transact(SCOPE, Durability::ProcessCrash, get("n")).await;
            assert!(read.unwrap_err().to_string().contains(complaint));
            assert!(store.for_each(SCOPE, |_: Note| {}).await.is_err());
        }
    }
}
