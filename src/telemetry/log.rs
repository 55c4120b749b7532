//! The log, on stderr. Lines about refused requests are rate limited, so a flood cannot fill the disk,
//! and a thread of its own writes them all, so a stalled stderr blocks no request.

use std::io::{self, Write};
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::{Condvar, Mutex};
use prometheus::IntCounter;
use strum::EnumCount;
use tracing::Level;
use tracing::field::display;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::{DoorKind, Served, escape};
use crate::fingerprint::excerpt;
use crate::outcome::Outcome;

/// The rate limit on lines, for each outcome that an unauthenticated client can cause.
const LINE_QUOTA: Quota =
    Quota::per_second(NonZeroU32::new(2).unwrap()).allow_burst(NonZeroU32::new(500).unwrap());
/// The limit on bytes that wait to be written. Past it, new lines are dropped.
const MAX_BACKLOG: usize = 2 << 20;
/// Lines are gathered for this long, to be written together.
const BATCH_INTERVAL: Duration = Duration::from_millis(10);
const REPORT_DROPS_EVERY: Duration = Duration::from_secs(10);
/// How long the process waits at exit for the backlog to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

#[expect(clippy::expect_used, reason = "the name is a constant, and a valid one")]
pub(crate) static DROPPED: LazyLock<IntCounter> = LazyLock::new(|| {
    IntCounter::new(
        "log_lines_dropped_total",
        "Log lines left out, in a flood or while stderr was not being read.",
    )
    .expect("a valid name")
});
static LIMITERS: LazyLock<[DefaultDirectRateLimiter; Outcome::COUNT]> =
    LazyLock::new(|| std::array::from_fn(|_| RateLimiter::direct(LINE_QUOTA)));
static BACKLOG: Mutex<Backlog> = Mutex::new(Backlog { lines: Vec::new(), writing: false });
/// Notified when a line is added, and when a write ends.
static CHANGED: Condvar = Condvar::new();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

struct Backlog {
    lines: Vec<u8>,
    /// Whether the writer thread has taken lines that it has not finished writing.
    writing: bool,
}

/// Starts the log. Dropping the result flushes it, waiting at most a second.
pub(crate) fn start(format: LogFormat) -> Log {
    // Only this crate's events: libraries log what peers send, with no rate limit.
    let registry = tracing_subscriber::registry()
        .with(Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO));
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(move || LineWriter(format));
    match format {
        LogFormat::Text => registry.with(lines).init(),
        LogFormat::Json => registry.with(lines.json().flatten_event(true)).init(),
    }
    std::thread::spawn(write_backlog);
    Log
}

/// Shows what `work` logs on this thread. For a command, which has no log.
pub(crate) fn to_stderr<T>(work: impl FnOnce() -> T) -> T {
    let subscriber = tracing_subscriber::fmt().with_target(false).without_time().with_writer(io::stderr);
    tracing::subscriber::with_default(subscriber.finish(), work)
}

pub(crate) struct Log;

impl Drop for Log {
    fn drop(&mut self) {
        let pending = |backlog: &mut Backlog| backlog.writing || !backlog.lines.is_empty();
        CHANGED.wait_while_for(&mut BACKLOG.lock(), pending, FLUSH_TIMEOUT);
    }
}

/// Writes a request's access log line. Text from the sender is quoted by the formatter.
pub(crate) fn request(served: &Served, source: IpAddr, elapsed: Duration) {
    let Served { door, name, delivery_id, endpoint, answer } = served;
    if !has_room(answer.outcome) {
        return;
    }
    let (route, client, message) = match door {
        DoorKind::Webhook => (Some(display(name)), None, "request"),
        DoorKind::Api => (None, Some(display(name)), "call"),
    };
    tracing::info!(
        route,
        client,
        outcome = %answer.outcome.word(),
        status = answer.status.as_u16(),
        %source,
        delivery_id = delivery_id.as_deref().map(excerpt),
        endpoint,
        duration_ms = milliseconds(elapsed),
        detail = Some(&*answer.detail).filter(|detail| !detail.is_empty()),
        "{message}"
    );
}

/// Whether the rate limit allows a line with this outcome. If not, the line is counted as dropped.
/// Successes are not limited.
pub(crate) fn has_room(outcome: Outcome) -> bool {
    if matches!(outcome, Outcome::Ok | Outcome::Accepted | Outcome::Delivered | Outcome::Queued) {
        return true;
    }
    let is_limited = LIMITERS.get(outcome as usize).is_some_and(|limiter| limiter.check().is_err());
    if is_limited {
        DROPPED.inc();
    }
    !is_limited
}

fn milliseconds(elapsed: Duration) -> f64 {
    elapsed.as_micros() as f64 / 1000.0
}

/// Escapes each line and adds it to the backlog. The formatter passes a whole line in one call.
struct LineWriter(LogFormat);

impl Write for LineWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(line));
        let escaped = match self.0 {
            LogFormat::Text => escape::text(&text),
            LogFormat::Json => escape::json(&text),
        };
        let mut backlog = BACKLOG.lock();
        if backlog.lines.len() > MAX_BACKLOG {
            DROPPED.inc();
        } else {
            backlog.lines.extend_from_slice(escaped.as_bytes());
            backlog.lines.push(b'\n');
            CHANGED.notify_all();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The writer thread: writes the backlog to stderr in batches, and warns of dropped lines.
fn write_backlog() {
    let mut reported = 0;
    let mut last_report = Instant::now();
    loop {
        let mut backlog = BACKLOG.lock();
        backlog.writing = false;
        CHANGED.notify_all();
        CHANGED.wait_while_for(&mut backlog, |backlog| backlog.lines.is_empty(), REPORT_DROPS_EVERY);
        let lines = std::mem::take(&mut backlog.lines);
        backlog.writing = true;
        drop(backlog);

        // Before the write: the backlog has just been emptied, so the warning is not itself dropped.
        let dropped = DROPPED.get();
        let unreported = dropped.saturating_sub(reported);
        if unreported > 0 && last_report.elapsed() >= REPORT_DROPS_EVERY {
            tracing::warn!(lines = unreported, "left lines out of the log; the metrics count every request");
            reported = dropped;
            last_report = Instant::now();
        }
        let _ = io::stderr().write_all(&lines);
        std::thread::sleep(BATCH_INTERVAL);
    }
}
