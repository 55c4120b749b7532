//! A token bucket for callers that already hold a lock and the time.

use std::time::Duration;

use crate::time::Time;

/// Lets `BURST` through at once, and then one a second.
#[derive(Default)]
pub(super) struct Throttle<const BURST: u64> {
    full_at: Time,
}

impl<const BURST: u64> Throttle<BURST> {
    pub(super) fn take(&mut self, now: Time) -> bool {
        let empty = now + Duration::from_secs(BURST);
        // It is past `empty` only if the clock has stepped back.
        self.full_at = self.full_at.clamp(now, empty);
        let after = self.full_at + Duration::from_secs(1);
        if after <= empty {
            self.full_at = after;
        }
        after <= empty
    }

    pub(super) fn is_full(&self, now: Time) -> bool {
        self.full_at <= now
    }
}
