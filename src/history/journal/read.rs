//! Reading the journal. Summaries are read in order, and only the segments that they do not rule out.

use std::ops::ControlFlow;

use super::Journal;
use super::segment::{Entries, SCOPE, SPAN, Summary};
use crate::history::entry::EntryId;
use crate::history::query::{Newest, Query};
use crate::history::traffic::Traffic;
use crate::store::{Order, Result};
use crate::time::Time;

/// How many summaries are chosen before their segments are read.
const BATCH: usize = 32;

impl Journal {
    pub(in crate::history) async fn find(&self, newest: &mut Newest<'_>) -> Result<()> {
        self.flush().await;
        let Some(store) = self.store.for_reading().await? else { return Ok(()) };
        let oldest = EntryId::at(Time::now() - self.settings().max_age);
        let Query { before, id, .. } = newest.query;
        let mut end =
            id.map(|id| id.0.saturating_add(1)).or(before.map(|before| before.0)).unwrap_or(u64::MAX);
        loop {
            let mut chosen = Vec::new();
            let floor = newest.floor().max(oldest);
            let choose = |summary: Summary| {
                if summary.last >= floor && may_match(newest, &summary) {
                    chosen.push(summary);
                }
                if chosen.len() < BATCH { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            };
            store
                .range_unless_damaged(
                    SCOPE,
                    EntryId::at(floor.time() - SPAN).0..end,
                    Order::Descending,
                    choose,
                )
                .await?;
            for summary in &chosen {
                if summary.last < newest.floor() {
                    continue;
                }
                tokio::task::yield_now().await;
                let entries = store.load_unless_damaged::<Entries>(SCOPE, &summary.first.0).await?;
                let may_hold = |entries: &Entries| {
                    newest.is_searched_for(summary.party.as_bytes()) || newest.is_searched_for(&entries.0)
                };
                let entries = entries.filter(may_hold).map(|entries| entries.decode()).unwrap_or_default();
                for entry in entries.iter().rev().filter(|entry| entry.latest >= oldest) {
                    newest.offer(summary.party(), true, entry);
                }
            }
            match chosen.last() {
                Some(last) if chosen.len() == BATCH => end = last.first.0,
                _ => return Ok(()),
            }
        }
    }

    pub(in crate::history) async fn add_traffic(&self, traffic: &mut Traffic) -> Result<()> {
        self.flush().await;
        let Some(store) = self.store.for_reading().await? else { return Ok(()) };
        let start = EntryId::at(traffic.since() - SPAN).0;
        let add = |summary: Summary| {
            summary.minutes.iter().for_each(|minute| traffic.add(minute));
            ControlFlow::Continue(())
        };
        store.range_unless_damaged(SCOPE, start.., Order::Ascending, add).await
    }
}

fn may_match(newest: &Newest, summary: &Summary) -> bool {
    let spans = |id: &String| summary.guard_ids.as_ref().is_some_and(|(low, high)| low <= id && id <= high);
    newest.wants_party(summary.party())
        && summary.outcomes.iter().any(|word| newest.wants_outcome(word))
        && newest.query.guard_id.as_ref().is_none_or(spans)
}
