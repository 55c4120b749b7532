//! The time by which records expire, which a jump of the system's clock must not carry along.

use std::time::Duration;

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use crate::time::Time;

/// A smaller step is an ordinary correction.
const TOLERANCE: Duration = Duration::from_secs(2);
/// A jump that has stood for this long is believed.
const PROBATION: Duration = Duration::from_hours(1);

/// Sets the system's clock against the time that has really passed.
#[derive(Default)]
pub(super) struct Clock(Mutex<State>);

#[derive(Default)]
struct State {
    /// What the system's clock would have said at boot, had it never jumped.
    boot: Option<Time>,
    /// The uptime at which the two clocks came to differ.
    jumped: Option<Duration>,
}

/// One look at the clock. While a jump is in doubt there are two times, and either may be right.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    /// The earlier of the two.
    pub now: Time,
    /// The later.
    pub latest: Time,
    /// What the system's clock says.
    pub wall: Time,
}

impl Clock {
    pub(super) fn read(&self) -> Reading {
        self.compare(Time::now(), uptime())
    }

    pub(super) fn compare(&self, wall: Time, uptime: Duration) -> Reading {
        let mut state = self.0.lock();
        let steady = *state.boot.get_or_insert(wall - uptime) + uptime;
        if wall.distance(steady) > TOLERANCE {
            let jumped = *state.jumped.get_or_insert_with(|| {
                tracing::warn!(to = %wall, from = %steady, "the clock has jumped");
                uptime
            });
            if uptime.saturating_sub(jumped) < PROBATION {
                return Reading { now: wall.min(steady), latest: wall.max(steady), wall };
            }
        }
        *state = State { boot: Some(wall - uptime), jumped: None };
        wall.into()
    }
}

impl From<Time> for Reading {
    fn from(now: Time) -> Self {
        Self { now, latest: now, wall: now }
    }
}

/// Unlike `Instant`, this goes on while the machine is suspended.
fn uptime() -> Duration {
    #[cfg(target_os = "linux")]
    let clock = ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::Monotonic;
    clock_gettime(clock).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Time = Time::from_secs(1_800_000_000);
    const JUMP: Duration = Duration::from_hours(40 * 24);
    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_jump_ahead_is_believed_only_once_it_has_stood() {
        let clock = Clock::default();
        clock.compare(START, Duration::ZERO);
        let ahead = |uptime| clock.compare(START + JUMP + uptime, uptime);
        assert_eq!((ahead(SECOND).now, ahead(PROBATION).now), (START + SECOND, START + PROBATION));
        assert_eq!(ahead(PROBATION + SECOND).now, START + JUMP + PROBATION + SECOND);
    }

    #[test]
    fn a_jump_back_is_followed_at_once_and_so_is_its_end() {
        let clock = Clock::default();
        clock.compare(START, Duration::ZERO);
        let behind = clock.compare(START + SECOND - JUMP, SECOND);
        assert_eq!((behind.now, behind.latest), (START + SECOND - JUMP, START + SECOND));
        let after = clock.compare(START + 3 * SECOND, 3 * SECOND);
        assert_eq!((after.now, after.latest), (START + 3 * SECOND, START + 3 * SECOND));
    }
}
