//! One suite, which every engine passes, and what only one engine does.

pub(crate) mod format;
mod ranges;
pub(crate) mod rig;
pub(crate) mod simulated;

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::time::Duration;

use governor::Quota;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use self::rig::{Rig, SCOPE};
use super::kind::{Class, Spelling};
use super::{Durability, Error, Kind, LARGE, Lease, Record, Result, Settings, Store, Txn, rate};
use crate::time::Time;

/// Makes each `async fn(Rig)` a test of each engine.
macro_rules! on_every_engine {
    ($(async fn $name:ident($rig:ident: Rig) $body:block)*) => {$(
        async fn $name($rig: Rig) $body

        mod $name {
            #[tokio::test]
            async fn memory() {
                super::$name(super::Rig::memory(usize::MAX)).await;
            }

            #[tokio::test]
            async fn sqlite() {
                super::$name(super::Rig::sqlite()).await;
            }

            #[tokio::test]
            async fn redis() {
                super::$name(super::Rig::redis().await).await;
            }
        }
    )*};
}
pub(crate) use on_every_engine;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Note(usize);

impl Record for Note {
    type Name = str;

    const KIND: &'static Kind = &Kind::new(200, "note", Spelling::Text, Class::Ordered);
    const DESCRIPTION: &'static str = "note";
}

/// Its keys sort right beside those of a [`Note`].
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Notes(#[serde(with = "serde_bytes")] Vec<u8>);

impl Record for Notes {
    type Name = str;

    const KIND: &'static Kind = &Kind::new(201, "notes", Spelling::Text, Class::Body);
    const DESCRIPTION: &'static str = "notes";
}

/// A count that every scope shares, as a limit over all routes would be.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Total(usize);

impl Record for Total {
    type Name = ();

    const KIND: &'static Kind = &Kind::new(202, "total", Spelling::Text, Class::Singleton).shared("_all");
    const DESCRIPTION: &'static str = "total";
}

fn put(name: &'static str, number: usize) -> impl Fn(&mut Txn) -> Result<()> + Clone {
    move |txn| txn.put(name, &Note(number), Time::NEVER)
}

fn get(name: &'static str) -> impl Fn(&mut Txn) -> Result<Option<Note>> {
    move |txn| txn.get(name)
}

/// Notes `0..count`, which expire after `life`. Returns when that is.
async fn fill(rig: &Rig, count: usize, life: Duration) -> Time {
    let mut expires = Time::default();
    for start in (0..count).step_by(100) {
        let batch = move |txn: &mut Txn| {
            for n in start..count.min(start + 100) {
                txn.put(&*format!("{n:05}"), &Note(n), txn.now + life)?;
            }
            Ok(txn.now + life)
        };
        expires = rig.run(batch).await;
    }
    expires
}

async fn scanned(rig: &Rig) -> BTreeSet<usize> {
    let mut seen = BTreeSet::new();
    rig.store.for_each(SCOPE, |Note(n)| _ = seen.insert(n)).await.unwrap();
    seen
}

fn per_hour(count: u32) -> Option<Quota> {
    Some(Quota::per_hour(NonZeroU32::new(count).unwrap()))
}

/// Spends all there is at `now`. Returns how much that was, and the wait for more.
async fn exhaust(rig: &Rig, now: Time, quota: Option<Quota>) -> (u32, Duration) {
    for spent in 0..100 {
        if let Some(wait) = rig.run_at(now, move |txn| rate::spend(txn, quota)).await {
            return (spent, wait);
        }
    }
    panic!("the budget has no end");
}

on_every_engine! {
    async fn a_transaction_reads_its_own_writes_and_the_last_one_counts(rig: Rig) {
        rig.run(put("gone", 0)).await;
        let within = rig.run(|txn| {
            put("kept", 1)(txn)?;
            put("kept", 2)(txn)?;
            txn.delete::<Note>("gone");
            Ok([txn.get("kept")?, txn.get("gone")?])
        });
        assert_eq!(within.await, [Some(Note(2)), None]);
        assert_eq!([rig.run(get("kept")).await, rig.run(get("gone")).await], [Some(Note(2)), None]);
    }

    async fn a_transaction_that_fails_writes_nothing_and_spares_its_neighbours(rig: Rig) {
        let failing = rig.store.transact(SCOPE, Durability::ProcessCrash, |txn| {
            put("failed", 1)(txn)?;
            Err::<(), _>(Error::new("no"))
        });
        let (_, failed, _) = tokio::join!(rig.run(put("before", 2)), failing, rig.run(put("after", 3)));
        assert_eq!(failed.unwrap_err().to_string(), "no");
        assert_eq!(scanned(&rig).await, [2, 3].into());
        assert_eq!(rig.store.health.errors.get(), 1);
    }

    async fn a_transaction_is_judged_on_what_is_really_stored(rig: Rig) {
        rig.run(put("there", 1)).await;
        let found = rig.run(|txn| get("there")(txn)?.ok_or(Error::new("it is missing"))).await;
        assert_eq!(found, Note(1));
    }

    async fn concurrent_transactions_lose_no_update_and_see_none_half_made(rig: Rig) {
        let count = |txn: &mut Txn| {
            let (left, right) = (get("left")(txn)?, get("right")(txn)?);
            let next = left.as_ref().map_or(1, |Note(n)| n + 1);
            put("left", next)(txn)?;
            put("right", next)(txn)?;
            Ok((next, left == right))
        };
        let mut tasks = JoinSet::new();
        for durability in [Durability::ProcessCrash, Durability::PowerLoss].repeat(3) {
            let store = rig.replica();
            tasks.spawn(async move {
                let mut seen = Vec::new();
                for _ in 0..15 {
                    seen.push(store.transact(SCOPE, durability, count).await.unwrap());
                }
                seen
            });
        }
        let seen = BTreeSet::from_iter(tasks.join_all().await.concat());
        assert_eq!(seen, (1..=90).map(|n| (n, true)).collect());
    }

    async fn a_large_value_is_stored_whole_and_keeps_its_bytes_under_a_new_expiry(rig: Rig) {
        let large = || Notes((0..=250).cycle().take(2 * LARGE + 1).collect());
        let (empty, value) = (rig.occupied().await, large());
        rig.run(move |txn| txn.put("n", &value, txn.now + Duration::from_mins(1))).await;
        rig.run(|txn| {
            txn.expire::<Notes>("n", Time::NEVER);
            Ok(())
        })
        .await;
        rig.run(|txn| {
            txn.expire::<Notes>("absent", Time::NEVER);
            Ok(())
        })
        .await;
        assert!(rig.store.load(SCOPE, "n").await.unwrap() == Some(large()));
        assert_eq!(rig.store.load::<Notes>(SCOPE, "absent").await.unwrap(), None);

        let soon = |txn: &mut Txn| {
            let expires = txn.now + Duration::from_millis(20);
            txn.expire::<Notes>("n", expires);
            Ok(expires)
        };
        rig.outlast(rig.run(soon).await).await;
        assert_eq!(rig.store.load::<Notes>(SCOPE, "n").await.unwrap(), None);
        rig.store.maintain().await.unwrap();
        assert_eq!(rig.occupied().await, empty);
    }

    async fn a_spent_budget_goes_on_refilling_after_the_clock_steps_back(rig: Rig) {
        let (start, minutes) = (Time::now(), Duration::from_mins);
        assert_eq!(exhaust(&rig, start + minutes(600), per_hour(6)).await.0, 6);
        assert_eq!(exhaust(&rig, start, per_hour(6)).await, (0, minutes(10)));
        assert_eq!(exhaust(&rig, start + minutes(10), per_hour(6)).await, (1, minutes(10)));
    }

    async fn scopes_and_kinds_do_not_mix(rig: Rig) {
        rig.run(put("same", 1)).await;
        rig.store.transact(&format!("{SCOPE}2"), Durability::ProcessCrash, put("same", 2)).await.unwrap();
        let every_byte = || Notes((0..=255).cycle().take(1 << 20).collect());
        let other_kind = every_byte();
        rig.run(move |txn| txn.put("same", &other_kind, Time::NEVER)).await;
        assert_eq!(scanned(&rig).await, [1].into());
        assert!(rig.store.load(SCOPE, "same").await.unwrap() == Some(every_byte()));
    }

    async fn a_record_is_gone_once_the_expiry_that_it_was_last_given_has_passed(rig: Rig) {
        let expiring = |name, number, millis| {
            move |txn: &mut Txn| {
                let expires = txn.now + Duration::from_millis(millis);
                txn.put(name, &Note(number), expires)?;
                Ok(expires)
            }
        };
        rig.run(put("cut short", 0)).await;
        rig.run(put("due now", 0)).await;
        rig.run(expiring("due now", 1, 0)).await;
        rig.run(expiring("cut short", 2, 50)).await;
        rig.run(expiring("lasting", 3, 3_600_000)).await;
        let expires = rig.run(expiring("pinned", 4, 50)).await;
        rig.run(put("pinned", 4)).await;

        rig.outlast(expires).await;
        assert_eq!(rig.run(get("cut short")).await, None);
        assert_eq!(scanned(&rig).await, [3, 4].into());
    }

    async fn a_limit_that_spans_scopes_is_spent_in_the_same_commit_as_each_ones_own_record(rig: Rig) {
        let take_one_of_20 = |txn: &mut Txn| {
            let Total(total) = txn.get(&())?.unwrap_or_default();
            if total < 20 {
                txn.put(&(), &Total(total + 1), Time::NEVER)?;
                txn.put(&*total.to_string(), &Note(total), Time::NEVER)?;
            }
            Ok(())
        };
        let (scopes, mut tasks) = (["a", "b", "c", "d"], JoinSet::new());
        for scope in scopes {
            let store = rig.replica();
            tasks.spawn(async move {
                for _ in 0..8 {
                    store.transact(scope, Durability::ProcessCrash, take_one_of_20).await.unwrap();
                }
            });
        }
        tasks.join_all().await;
        let mut taken = Vec::new();
        for scope in scopes {
            rig.store.for_each(scope, |Note(n)| taken.push(n)).await.unwrap();
        }
        taken.sort_unstable();
        assert_eq!(taken, Vec::from_iter(0..20));
    }

    async fn maintenance_prunes_all_that_has_expired_and_nothing_else(rig: Rig) {
        rig.run(put("lasting", usize::MAX)).await;
        rig.store.maintain().await.unwrap();
        let before = rig.occupied().await;
        rig.outlast(fill(&rig, 1201, Duration::from_millis(20)).await).await;

        assert!(rig.store.maintain().await.unwrap().size > 0 && rig.store.is_up());
        assert_eq!(rig.occupied().await, before);
        assert_eq!(scanned(&rig).await, [usize::MAX].into());
    }

    async fn a_budget_allows_its_burst_and_then_refills_at_its_rate(rig: Rig) {
        let (start, minutes) = (Time::now(), Duration::from_mins);
        assert_eq!(exhaust(&rig, start, per_hour(6)).await, (6, minutes(10)));
        assert_eq!(exhaust(&rig, start + minutes(9), per_hour(6)).await, (0, minutes(1)));
        assert_eq!(exhaust(&rig, start + minutes(25), per_hour(6)).await, (2, minutes(5)));
        assert_eq!(exhaust(&rig, start + minutes(600), per_hour(6)).await, (6, minutes(10)));
        assert_eq!(rig.run(|txn| rate::spend(txn, None)).await, None);
    }

    async fn a_refund_gives_back_one_unit_but_never_exceeds_the_burst(rig: Rig) {
        let (now, refund) = (Time::now(), |txn: &mut Txn| rate::refund(txn, per_hour(3)));
        rig.run_at(now, refund).await;
        assert_eq!(exhaust(&rig, now, per_hour(3)).await.0, 3);
        rig.run_at(now, refund).await;
        assert_eq!(exhaust(&rig, now, per_hour(3)).await.0, 1);
    }

    async fn what_is_spent_stays_spent_when_the_rate_changes(rig: Rig) {
        let now = Time::now();
        assert_eq!(exhaust(&rig, now, per_hour(4)).await.0, 4);
        assert_eq!(exhaust(&rig, now, per_hour(8)).await.0, 4);
        assert_eq!(exhaust(&rig, now, per_hour(2)).await, (0, Duration::from_mins(30)));
    }

    async fn a_lease_lapses_unless_it_is_renewed(rig: Rig) {
        let first = rig.run(|txn| Ok(Lease::new(txn))).await;
        let is_live = |lease: Lease, at| rig.run_at(at, move |txn| Ok(lease.is_live(txn)));
        let last_moment = first.until() - Duration::from_millis(1);
        let renewal = move |txn: &mut Txn| {
            let mut lease = first;
            lease.renew(txn);
            Ok(lease)
        };
        let renewed = rig.run_at(last_moment, renewal).await;

        assert!(is_live(first, last_moment).await && !is_live(first, first.until()).await);
        assert!(is_live(renewed, first.until()).await);
        assert_eq!(renewed, first);
        assert_ne!(rig.run(|txn| Ok(Lease::new(txn))).await, first);
    }

    async fn another_processs_lease_is_live_only_in_a_shared_store(rig: Rig) {
        let foreign = postcard::to_stdvec(&(0_u64, 0_u64, Time::now() + Duration::from_secs(15))).unwrap();
        let foreign: Lease = postcard::from_bytes(&foreign).unwrap();
        assert_eq!(rig.run(move |txn| Ok(foreign.is_live(txn))).await, rig.store.is_shared());
    }

    async fn only_the_memory_engine_forgets_when_it_is_opened_again(rig: Rig) {
        let lasts = !matches!(rig.settings, Settings::Memory { .. });
        rig.run(put("kept", 1)).await;
        assert_eq!(rig.reopened().run(get("kept")).await, lasts.then_some(Note(1)));
    }
}

#[tokio::test]
async fn a_full_memory_store_refuses_what_is_new_and_evicts_nothing() {
    let rig = Rig::memory(1);
    rig.run(put("old", 1)).await;
    let both = |txn: &mut Txn| put("old", 2)(txn).and(put("new", 3)(txn));
    let refusal = rig.store.transact(SCOPE, Durability::ProcessCrash, both).await.unwrap_err();
    assert!(refusal.to_string().contains("raise [store] max_size"));
    assert_eq!(scanned(&rig).await, [1].into());

    rig.run(put("old", 4)).await;
    rig.run(|txn| {
        txn.delete::<Note>("old");
        Ok(())
    })
    .await;
    rig.run(put("new", 5)).await;
    assert_eq!(scanned(&rig).await, [5].into());
}

#[tokio::test]
async fn a_new_expiry_does_not_rewrite_a_body_on_sqlite() {
    let rig = Rig::sqlite();
    rig.run(|txn| txn.put("n", &Notes(vec![7; 1 << 20]), Time::NEVER)).await;
    let db = rig.db();
    let pages_in_log = |mode| {
        db.query_one(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| row.get::<_, i64>(1)).unwrap()
    };
    assert_eq!(pages_in_log("TRUNCATE"), 0);
    rig.run(|txn| {
        txn.expire::<Notes>("n", txn.now + Duration::from_hours(1));
        Ok(())
    })
    .await;
    assert!((1..10).contains(&pages_in_log("PASSIVE")));
}

#[tokio::test]
async fn without_redis_the_store_fails_and_says_that_it_is_down() {
    let rig = Rig::redis().await;
    let store: Store = rig.store.clone();
    assert!(store.is_up());
    drop(rig);
    assert!(store.transact(SCOPE, Durability::ProcessCrash, get("any")).await.is_err());
    assert!(store.maintain().await.is_err() && !store.is_up());
}

#[tokio::test]
async fn on_redis_a_transaction_that_panics_fails_alone() {
    let rig = Rig::redis().await;
    let panicking = rig.store.transact::<()>("r", Durability::ProcessCrash, |_| panic!("on purpose"));
    assert_eq!(panicking.await.unwrap_err().to_string(), "the transaction panicked");
    assert_eq!(rig.run(|_| Ok(1)).await, 1);
}
