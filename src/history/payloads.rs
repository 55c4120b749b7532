//! The latest payloads of direct routes, which the store does not keep. They are only in memory.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use super::party::{ByParty, Party, share};
use crate::time::Time;

const TOTAL: usize = 8 << 20;
const PER_ROUTE: usize = 1 << 20;
/// A larger one is not worth its copy, or the others that it would push out.
const MAX_BODY: usize = 128 << 10;
const OVERHEAD: usize = 160;

#[derive(Default)]
pub(crate) struct RecentPayloads(Mutex<State>);

#[derive(Default)]
struct State {
    routes: ByParty<Kept>,
    /// The bytes that each may take.
    share: usize,
}

#[derive(Default)]
struct Kept {
    /// Oldest first.
    payloads: VecDeque<Payload>,
    size: usize,
}

struct Payload {
    guard_id: String,
    body: Bytes,
    until: Time,
}

impl RecentPayloads {
    /// `None` keeps none.
    pub(super) fn configure(&self, parties: Option<&[Party]>) {
        let routes = Vec::from_iter(parties.unwrap_or_default().iter().filter(|party| !party.is_client));
        let mut state = self.0.lock();
        let share = share(TOTAL, PER_ROUTE, routes.len());
        state.share = share;
        state.routes.set_parties(routes.into_iter().copied());
        state.routes.iter_mut().for_each(|(_, kept)| kept.trim(share, Time::now()));
    }

    pub(super) fn keep(&self, party: Party, guard_id: &str, body: &Bytes, keep: Duration) {
        let mut state = self.0.lock();
        let share = state.share;
        let Some(kept) = state.routes.get_mut(party) else { return };
        if keep.is_zero() || body.len() > MAX_BODY.min(share) {
            return;
        }
        // A copy, since a slice would keep its whole read buffer alive.
        let (now, body) = (Time::now(), Bytes::copy_from_slice(body));
        let payload = Payload { guard_id: guard_id.to_owned(), body, until: now + keep };
        kept.size = kept.size.saturating_add(payload.size());
        kept.payloads.push_back(payload);
        kept.trim(share, now);
    }

    pub(crate) fn get(&self, route: &str, guard_id: &str) -> Option<Bytes> {
        let mut state = self.0.lock();
        let payloads = &state.routes.get_mut(Party::route(route))?.payloads;
        let payload = payloads.iter().rfind(|payload| payload.guard_id == guard_id)?;
        (Time::now() < payload.until).then(|| payload.body.clone())
    }

    pub(crate) fn forget(&self, route: &str, guard_id: &str) {
        if let Some(kept) = self.0.lock().routes.get_mut(Party::route(route)) {
            kept.payloads.retain(|payload| payload.guard_id != guard_id);
            kept.size = kept.payloads.iter().map(Payload::size).sum();
        }
    }
}

impl Kept {
    fn trim(&mut self, share: usize, now: Time) {
        while let Some(oldest) = self.payloads.pop_front_if(|oldest| self.size > share || oldest.until <= now)
        {
            self.size = self.size.saturating_sub(oldest.size());
        }
    }
}

impl Payload {
    fn size(&self) -> usize {
        self.body.len().saturating_add(OVERHEAD)
    }
}
