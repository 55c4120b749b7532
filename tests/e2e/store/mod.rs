//! A store that is away, full, slow, damaged or lost.

mod bounds;
mod copy;
mod damage;
mod disk;
mod failover;
mod redis;
mod verdicts;

use crate::support::*;

/// Event `n` for the route `q`, with the ID `e{n}` and about `size` bytes that SQLite cannot skip.
fn large(n: usize, size: usize) -> Hook {
    github("q", json!({"n": n, "text": format!("<{n}>").repeat(size / 3)}).to_string(), &format!("e{n}"))
}

fn database(guard: &Guard) -> rusqlite::Connection {
    rusqlite::Connection::open(guard.path("state/guard.db")).unwrap()
}

#[track_caller]
fn assert_loss_is_told(guard: &Guard) {
    guard.await_log(&["the store has lost its records"]);
    guard.cli("status").exits(0).says("LOST its records");
    assert!(guard.metric("store_lost_timestamp_seconds").unwrap() >= (now() - 600) as f64);
}
