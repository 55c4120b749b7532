//! The log, on stderr. Lines about refused requests are rate limited, so a flood cannot fill the disk,
//! and a thread of its own writes them all, so a stalled stderr blocks no request.

use std::io::{self, BufWriter, Write};
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, mpsc};
use std::thread;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use prometheus::IntCounter;
use strum::EnumCount;
use tracing::Level;
use tracing::field::display;
use tracing_appender::non_blocking::{ErrorCounter, NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::{DoorKind, Served, escape};
use crate::fingerprint::excerpt;
use crate::outcome::Outcome;

/// The rate limit on lines, for each outcome that an unauthenticated client can cause.
const LINE_QUOTA: Quota =
    Quota::per_second(NonZeroU32::new(2).unwrap()).allow_burst(NonZeroU32::new(500).unwrap());
/// The limit on lines that wait to be written. Past it, new ones are dropped.
const MAX_BACKLOG: usize = 16_384;
/// Lines are gathered for this long, to be written together.
const BATCH_INTERVAL: Duration = Duration::from_millis(10);
const BATCH_SIZE: usize = 64 << 10;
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

/// Starts the log. Dropping the result flushes it, waiting at most a second.
pub(crate) fn start(format: LogFormat) -> Log {
    let stderr = BatchWriter(BufWriter::with_capacity(BATCH_SIZE, io::stderr()));
    let (appender, worker) = NonBlockingBuilder::default().buffered_lines_limit(MAX_BACKLOG).finish(stderr);
    let overflows = appender.error_counter();
    let writer = move || LineWriter { format, appender: appender.clone() };
    // Only this crate's events: libraries log what peers send, with no rate limit.
    let registry = tracing_subscriber::registry()
        .with(Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO));
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(writer);
    match format {
        LogFormat::Text => registry.with(lines).init(),
        LogFormat::Json => registry.with(lines.json().flatten_event(true)).init(),
    }
    thread::spawn(move || report_drops(&overflows));
    Log(Some(worker))
}

/// Shows what `work` logs on this thread. For a command, which has no log.
pub(crate) fn to_stderr<T>(work: impl FnOnce() -> T) -> T {
    let subscriber = tracing_subscriber::fmt().with_target(false).without_time().with_writer(io::stderr);
    tracing::subscriber::with_default(subscriber.finish(), work)
}

pub(crate) struct Log(Option<WorkerGuard>);

impl Drop for Log {
    /// On another thread, because with a full backlog the appender complains on stdout, which may be
    /// the same stalled pipe.
    fn drop(&mut self) {
        let (worker, (done, flushed)) = (self.0.take(), mpsc::channel());
        thread::spawn(move || {
            drop(worker);
            done.send(())
        });
        let _ = flushed.recv_timeout(FLUSH_TIMEOUT);
    }
}

/// Writes a request's access log line, once [`has_room`] allows it. Text from the sender is quoted by the formatter.
pub(crate) fn request(served: &Served, source: IpAddr, elapsed: Duration) {
    let Served { door, name, delivery_id, call, answer, .. } = served;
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
        endpoint = call.endpoint,
        idempotency_key = call.idempotency_key.as_deref().map(excerpt),
        left_out = (!call.left_out.is_empty()).then(|| call.left_out.join(", ")),
        duration_ms = milliseconds(elapsed),
        detail = Some(&*answer.detail).filter(|detail| !detail.is_empty()),
        "{message}"
    );
}

/// Whether the rate limit allows a line with this outcome. If not, the line is counted as dropped.
/// Calls that were answered, and events that went on, are not limited. Duplicates and handshakes are.
pub(crate) fn has_room(outcome: Outcome) -> bool {
    use Outcome::*;
    if matches!(outcome, Ok | RunFailed | Accepted | Coalesced | Delivered | Queued) {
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

/// Escapes each line and hands it to the appender. The formatter passes a whole line in one call.
struct LineWriter {
    format: LogFormat,
    appender: NonBlocking,
}

impl Write for LineWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        static COUNTED: AtomicUsize = AtomicUsize::new(0);
        let text = str::from_utf8(line.strip_suffix(b"\n").unwrap_or(line)).map_err(io::Error::other)?;
        let escaped = match self.format {
            LogFormat::Text => escape::text(text),
            LogFormat::Json => escape::json(text),
        };
        self.appender.write_all(&[escaped.as_bytes(), b"\n"].concat())?;
        // The appender only keeps a total of the lines that it has dropped.
        let total = self.appender.error_counter().dropped_lines();
        DROPPED.inc_by(total.saturating_sub(COUNTED.fetch_max(total, Relaxed)) as u64);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Pauses after each flush. The appender flushes whenever it has caught up, and would otherwise be
/// woken for each line.
struct BatchWriter(BufWriter<io::Stderr>);

impl Write for BatchWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()?;
        thread::sleep(BATCH_INTERVAL);
        Ok(())
    }
}

fn report_drops(overflows: &ErrorCounter) {
    let mut reported = 0;
    loop {
        thread::sleep(REPORT_DROPS_EVERY);
        let (dropped, overflowed) = (DROPPED.get(), overflows.dropped_lines());
        let lines = dropped.saturating_sub(reported);
        if lines > 0 {
            tracing::warn!(lines, "left lines out of the log; the metrics count every request");
        }
        // Otherwise the warning may have been dropped too.
        if overflows.dropped_lines() == overflowed {
            reported = dropped;
        }
    }
}
