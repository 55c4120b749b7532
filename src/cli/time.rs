//! The times that `--since` and `--until` take.

use crate::time::Time;
use crate::units;

/// A time of day with no offset is refused, since it could be in any zone. A date begins in UTC, as
/// every time that is printed is.
pub(super) fn parse_time(text: &str) -> Result<Time, String> {
    let text = text.trim().trim_end_matches("ago").trim_end();
    let absolute = text.parse::<jiff::Timestamp>().ok().map(Time::from);
    let date = || format!("{text}T00:00:00Z").parse::<jiff::Timestamp>().ok().map(Time::from);
    let day = || {
        let days_ago = ["today", "yesterday"].iter().position(|word| word.eq_ignore_ascii_case(text))?;
        let now = Time::now().secs();
        Some(
            Time::from_secs(now.saturating_sub(now.rem_euclid(86_400)))
                - units::days(days_ago.try_into().ok()?),
        )
    };
    let unix = || text.parse().ok().filter(|&secs| secs > 1_000_000_000).map(Time::from_secs);
    let ago = || {
        let age = units::delay(text).ok()?;
        if let Some(warning) = units::ambiguity(text) {
            eprintln!("warning: {warning}");
        }
        Some(Time::now() - age)
    };
    absolute.or_else(date).or_else(day).or_else(unix).or_else(ago).ok_or_else(|| {
        "write a time with its offset, like 2027-01-31T09:00:00Z, a date, or an age, like 2h".into()
    })
}
