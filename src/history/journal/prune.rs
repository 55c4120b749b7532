//! Keeping the journal within `max_size`. The parties that take most lose their oldest segments, so a
//! busy route does not erase a quiet one's history.

use std::collections::HashMap;
use std::ops::ControlFlow;

use super::segment::{SCOPE, Summary};
use crate::history::Settings;
use crate::store::{Durability, Order, Result, Store, Txn};
use crate::time::Time;

const SEGMENTS_PER_COMMIT: usize = 32;

/// Returns the journal's size afterwards.
pub(super) async fn prune(store: &Store, Settings { max_size, max_age, .. }: Settings) -> Result<u64> {
    // They would expire by themselves, unless `max_age` has been lowered.
    let oldest = Time::now() - max_age;
    let is_expired = |summary: &Summary| summary.last.time() < oldest;
    let (mut sizes, mut has_expired) = (HashMap::<_, u64>::new(), false);
    let measure = |summary: Summary| {
        if is_expired(&summary) {
            has_expired = true;
        } else {
            let size = sizes.entry((summary.is_client, summary.party)).or_default();
            *size = size.saturating_add(summary.size);
        }
        ControlFlow::Continue(())
    };
    store.range_unless_damaged(SCOPE, .., Order::Ascending, measure).await?;

    // It is pruned to below its limit, so that the next writes do not call for this again.
    let is_over = sizes.values().sum::<u64>() > max_size.saturating_sub(max_size / 20);
    let level = if is_over {
        level(sizes.values().copied().collect(), max_size.saturating_sub(max_size / 10))
    } else {
        u64::MAX
    };
    let mut start = 0;
    while has_expired || sizes.values().any(|&size| size > level) {
        let mut doomed = Vec::new();
        let choose = |summary: Summary| {
            match sizes.get_mut(&(summary.is_client, summary.party.clone())) {
                _ if is_expired(&summary) => doomed.push(summary),
                Some(size) if *size > level => {
                    *size = size.saturating_sub(summary.size);
                    doomed.push(summary);
                }
                _ => {}
            }
            if doomed.len() < SEGMENTS_PER_COMMIT {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        };
        store.range_unless_damaged(SCOPE, start.., Order::Ascending, choose).await?;
        let Some(last) = doomed.last() else { break };
        start = last.first.0;
        let delete = move |txn: &mut Txn| {
            doomed.iter().for_each(|summary| summary.delete(txn));
            Ok(())
        };
        store.transact(SCOPE, Durability::ProcessCrash, delete).await?;
    }
    Ok(sizes.values().sum())
}

/// The size to which the largest parties must come down, for all to fit in `total`.
fn level(mut sizes: Vec<u64>, mut total: u64) -> u64 {
    sizes.sort_unstable();
    for (left, &size) in (1..=sizes.len() as u64).rev().zip(&sizes) {
        let fair = total.checked_div(left).unwrap_or(total);
        if size > fair {
            return fair;
        }
        total = total.saturating_sub(size);
    }
    u64::MAX
}
