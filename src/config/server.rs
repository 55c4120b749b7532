//! The tables that hold for the whole guard: `[log]`, `[limits]` and `[history]`.

use std::time::Duration;

use super::reader::Section;
use crate::telemetry::log::LogFormat;
use crate::transport::Limits;
use crate::{history, store, units};

pub(super) fn log_format(section: &Section) -> LogFormat {
    section
        .parse("format", units::choice(&[("text", LogFormat::Text), ("json", LogFormat::Json)]))
        .unwrap_or(LogFormat::Text)
}

pub(super) fn limits(section: &Section) -> Limits {
    let seconds =
        |key, default| section.parse_time(key, units::duration).unwrap_or(Duration::from_secs(default));
    Limits {
        header_timeout: seconds("header_timeout", 10),
        body_timeout: seconds("body_timeout", 30),
        idle_timeout: seconds("idle_timeout", 75),
        drain_delay: section.parse_time("drain_delay", units::delay).unwrap_or_default(),
        drain_timeout: seconds("drain_timeout", 60),
        replaced_timeout: seconds("drain_timeout", 3600),
        max_connections: section
            .parse("max_connections", units::count)
            .map_or(10_000, |count| count.get() as usize),
        buffer_memory: section.parse("buffer_memory", units::size).unwrap_or(128 << 20),
    }
}

pub(super) fn history(section: &Section, store: &store::Settings) -> history::Settings {
    let max_size = |text: &str| match units::size(text)? {
        size if size < 64 << 10 => Err("write 64KiB or more; to keep no history, set enabled = false".into()),
        size => Ok(size as u64),
    };
    // The other engines keep it in memory.
    let default_size = if *store == store::Settings::Sqlite { 256 << 20 } else { 16 << 20 };
    history::Settings {
        is_enabled: section.get("enabled").unwrap_or(true),
        max_age: section.parse_time("max_age", units::duration).unwrap_or(units::days(14)),
        max_size: section.parse("max_size", max_size).unwrap_or(default_size),
    }
}
