//! Reading ordered kinds, on every engine.

use std::ops::{Bound, ControlFlow, RangeBounds};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::rig::{Rig, SCOPE};
use super::{Note, fill, on_every_engine, put};
use crate::store::kind::{Class, Spelling};
use crate::store::range::MAX_PAGE;
use crate::store::{Kind, Order, Record, Txn};
use crate::time::Time;

/// Named by when it is due, and by a number that tells apart two of one instant.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Due(u64);

impl Record for Due {
    type Name = (Time, u64);

    const KIND: &'static Kind = &Kind::new(199, "due", Spelling::Base64, Class::Ordered);
    const DESCRIPTION: &'static str = "due";
}

async fn notes(rig: &Rig, names: impl RangeBounds<str>, order: Order, limit: usize) -> Vec<usize> {
    let mut seen = Vec::new();
    let visit = |Note(n)| {
        seen.push(n);
        if seen.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    rig.store.range(SCOPE, names, order, visit).await.unwrap();
    seen
}

on_every_engine! {
    async fn a_range_visits_every_record_in_order_however_the_pages_fall(rig: Rig) {
        for count in [0, 32, 96, 3 * MAX_PAGE + 1] {
            fill(&rig, count, Duration::from_hours(1)).await;
            assert_eq!(notes(&rig, .., Order::Ascending, usize::MAX).await, Vec::from_iter(0..count));
            assert_eq!(notes(&rig, .., Order::Descending, usize::MAX).await, Vec::from_iter((0..count).rev()));
        }
    }

    async fn a_range_keeps_to_its_bounds_and_stops_when_told(rig: Rig) {
        use Bound::{Excluded, Included};
        fill(&rig, 10, Duration::from_hours(1)).await;
        for (bounds, expected) in [
            ((Included("00003"), Excluded("00006")), vec![3, 4, 5]),
            ((Excluded("00003"), Included("00006")), vec![4, 5, 6]),
            ((Included("00006"), Excluded("00003")), vec![]),
        ] {
            assert_eq!(notes(&rig, bounds, Order::Ascending, usize::MAX).await, expected);
        }
        assert_eq!(notes(&rig, .., Order::Descending, 2).await, [9, 8]);
    }

    async fn a_range_goes_on_past_whole_pages_of_expired_records(rig: Rig) {
        rig.run(put("last", 7)).await;
        rig.outlast(fill(&rig, 200, Duration::from_millis(200)).await).await;
        assert_eq!(notes(&rig, .., Order::Ascending, usize::MAX).await, [7]);
    }

    async fn what_is_due_is_found_earliest_first_without_what_is_not(rig: Rig) {
        let at = Time::from_millis;
        rig.run(put("of another kind", 0)).await;
        rig.run(move |txn: &mut Txn| {
            for (number, millis) in (0..).zip([70_000, -1, 255, 256, 255, 70_001]) {
                txn.put(&(at(millis), number), &Due(number), Time::NEVER)?;
            }
            Ok(())
        })
        .await;
        let mut due = Vec::new();
        let visit = |Due(number)| {
            due.push(number);
            ControlFlow::Continue(())
        };
        rig.store.range(SCOPE, ..=(at(70_000), u64::MAX), Order::Ascending, visit).await.unwrap();
        assert_eq!(due, [1, 2, 4, 3, 0]);
    }
}

#[tokio::test]
async fn the_index_in_redis_sheds_expired_members_as_it_is_written() {
    let rig = Rig::redis().await;
    let members =
        |set| rig.query::<usize>(redis::cmd("ZCARD").arg(format!("hermes-guard:{{r}}:index:note:{set}")));
    rig.run(put("lasting", 0)).await;
    let expires = fill(&rig, 40, Duration::from_millis(300)).await;
    assert_eq!([members("names"), members("expiries")], [41, 41]);

    rig.outlast(expires + Duration::from_millis(50)).await;
    for number in 1..=3 {
        rig.run(put("lasting", number)).await;
    }
    assert_eq!([members("names"), members("expiries")], [1, 1]);
}
