//! How long a queued event waits between attempts, and when it is parked instead.

use std::time::Duration;

/// An event is parked after five failures, or ten answers lost while Hermes was up, or a mix.
pub(crate) const MAX_STRIKES: u32 = 10;
pub(crate) const FAILURE_STRIKES: u32 = 2;
pub(crate) const LOST_ANSWER_STRIKES: u32 = 1;

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
pub(super) const MAX_BACKOFF: Duration = Duration::from_secs(4);
/// While Hermes is away, so that its return is soon noticed.
const MAX_OUTAGE_BACKOFF: Duration = Duration::from_secs(2);

/// `None` if the event is to be parked.
pub(crate) fn backoff_after_failure(strikes: u32) -> Option<Duration> {
    (strikes < MAX_STRIKES).then(|| exponential(strikes / FAILURE_STRIKES, MAX_BACKOFF))
}

pub(super) fn backoff_after_outage(outages: u32) -> Duration {
    exponential(outages, MAX_OUTAGE_BACKOFF)
}

/// Doubles with each attempt after the first. Jitter takes up to half of it off.
fn exponential(attempts: u32, max: Duration) -> Duration {
    let factor = 2_u32.saturating_pow(attempts.saturating_sub(1));
    FIRST_BACKOFF.saturating_mul(factor).min(max).mul_f64(1.0 - fastrand::f64() / 2.0)
}
