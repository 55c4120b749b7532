//! The log, on stderr. A flood can neither fill the disk through it nor be made to wait for it.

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

use super::{Door, Served, escape};
use crate::fingerprint::excerpt;
use crate::outcome::Outcome;

/// For each outcome that a stranger can cause at will.
const LINES: Quota =
    Quota::per_second(NonZeroU32::new(2).unwrap()).allow_burst(NonZeroU32::new(500).unwrap());
/// Lines that stderr has not taken yet. Past this, new ones are dropped.
const MAX_BACKLOG: usize = 2 << 20;
/// Lines are gathered for this long, to be written together.
const BATCH: Duration = Duration::from_millis(10);
const REPORT_DROPS_EVERY: Duration = Duration::from_secs(10);

pub static DROPPED: LazyLock<IntCounter> = LazyLock::new(|| {
    IntCounter::new(
        "log_lines_dropped_total",
        "Log lines left out, in a flood or while stderr was not being read.",
    )
    .expect("a valid name")
});
static BUDGETS: LazyLock<[DefaultDirectRateLimiter; Outcome::COUNT]> =
    LazyLock::new(|| std::array::from_fn(|_| RateLimiter::direct(LINES)));
static BACKLOG: Mutex<Backlog> = Mutex::new(Backlog { lines: Vec::new(), writing: false });
static CHANGED: Condvar = Condvar::new();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

struct Backlog {
    lines: Vec<u8>,
    writing: bool,
}

/// Starts the log. Dropping the result gives stderr a last second to take what is left.
pub fn start(format: LogFormat) -> Log {
    // Libraries log what peers send, and as often as peers like.
    let ours = tracing_subscriber::registry()
        .with(Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO));
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(move || Line(format));
    match format {
        LogFormat::Text => ours.with(lines).init(),
        LogFormat::Json => ours.with(lines.json().flatten_event(true)).init(),
    }
    std::thread::spawn(write_forever);
    Log
}

pub struct Log;

impl Drop for Log {
    fn drop(&mut self) {
        let pending = |backlog: &mut Backlog| backlog.writing || !backlog.lines.is_empty();
        CHANGED.wait_while_for(&mut BACKLOG.lock(), pending, Duration::from_secs(1));
    }
}

/// A request's one line. Text from the sender is quoted by the formatter.
pub fn request(served: &Served, source: IpAddr, elapsed: Duration) {
    let Served { door, name, delivery_id, endpoint, answer } = served;
    if !has_room(answer.outcome) {
        return;
    }
    let (route, client, message) = match door {
        Door::Webhook => (Some(display(name)), None, "request"),
        Door::Api => (None, Some(display(name)), "call"),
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

/// Whether a line with this outcome may be written now. A new event always may.
pub fn has_room(outcome: Outcome) -> bool {
    let always = matches!(outcome, Outcome::Ok | Outcome::Accepted | Outcome::Delivered | Outcome::Queued);
    let room = always || BUDGETS[outcome as usize].check().is_ok();
    if !room {
        DROPPED.inc();
    }
    room
}

fn milliseconds(elapsed: Duration) -> f64 {
    elapsed.as_micros() as f64 / 1000.0
}

/// The formatter writes each line in one call. Every line is escaped here, whoever wrote its fields.
struct Line(LogFormat);

impl Write for Line {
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

fn write_forever() {
    let (mut reported, mut last_report) = (0, Instant::now());
    loop {
        let mut backlog = BACKLOG.lock();
        backlog.writing = false;
        CHANGED.notify_all();
        CHANGED.wait_while_for(&mut backlog, |backlog| backlog.lines.is_empty(), REPORT_DROPS_EVERY);
        let lines = std::mem::take(&mut backlog.lines);
        backlog.writing = true;
        drop(backlog);

        let _ = io::stderr().write_all(&lines);
        let dropped = DROPPED.get();
        if dropped > reported && last_report.elapsed() >= REPORT_DROPS_EVERY {
            tracing::warn!(
                lines = dropped - reported,
                "left lines out of the log; the metrics count every request"
            );
            (reported, last_report) = (dropped, Instant::now());
        }
        std::thread::sleep(BATCH);
    }
}
