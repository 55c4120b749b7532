//! A system clock that jumps, by way of libfaketime.

use std::fs;

use crate::queue::{QUEUED, enqueue, hook};
use crate::support::*;

/// A running guard whose system clock follows [`set_clock`]. Its timers keep real time.
pub fn on_a_fake_clock(hermes: &Mock, config: &str) -> Guard {
    let guard = Guard::new(hermes, config);
    set_clock(&guard, "+0");
    let file = guard.path("clock");
    let guard = with_libfaketime(guard)
        .env("FAKETIME_TIMESTAMP_FILE", file.to_str().unwrap())
        .env("FAKETIME_NO_CACHE", "1")
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    guard.run();
    guard
}

/// `time` is an offset, such as `+200` or `+40d`, or [`this_second`].
pub fn set_clock(guard: &Guard, time: &str) {
    guard.write("clock.new", time);
    fs::rename(guard.path("clock.new"), guard.path("clock")).unwrap();
}

/// A clock that is set to this stands still.
pub fn this_second() -> String {
    jiff::Timestamp::now().strftime("%F %T").to_string()
}

/// Stops every clock of the guard and its commands, so that no timer fires and nothing times out.
pub fn without_timers(guard: Guard) -> Guard {
    with_libfaketime(guard).env("FAKETIME", &this_second()).env("FAKETIME_DONT_FAKE_MONOTONIC", "0")
}

fn with_libfaketime(guard: Guard) -> Guard {
    guard.env("LD_PRELOAD", libfaketime()).env("TZ", "UTC")
}

#[test]
fn a_short_jump_ahead_erases_no_memory_and_parks_no_event() {
    for engine in ["sqlite", "memory"] {
        let hermes = Mock::start();
        let queue = if engine == "sqlite" { format!("{QUEUED}rate = '1/day'") } else { String::new() };
        let guard = on_a_fake_clock(
            &hermes,
            &format!("store.engine = '{engine}'\n[routes.r]\nscheme = 'github'\n{queue}"),
        );
        let captured = github("r", event(100), "a");
        guard.send(&captured).is(202, "accepted");
        if engine == "sqlite" {
            enqueue(&guard, 0..2);
            guard.await_state("e0", "delivered");
        }
        set_clock(&guard, "+40d");
        guard.await_log(&["the clock has jumped"]);
        let_pass(1.5);
        guard.send(&captured).is(200, "duplicate");
        set_clock(&guard, "+0");
        guard.send(&captured).is(200, "duplicate");
        assert_eq!(guard.deliveries("--state waiting").len(), usize::from(engine == "sqlite"));
    }
}

#[test]
fn a_start_with_the_clock_far_ahead_erases_no_memory() {
    let hermes = Mock::start();
    let guard = on_a_fake_clock(&hermes, QUEUED);
    enqueue(&guard, [0]);
    guard.await_state("e0", "delivered");
    guard.stop();
    set_clock(&guard, "+40d");
    guard.run();
    set_clock(&guard, "+0");
    guard.send(&hook(0)).is(200, "duplicate");
}

#[test]
fn a_step_back_freezes_neither_a_spent_rate_nor_a_paced_queue_even_over_a_restart() {
    let hermes = Mock::start();
    let paced = "rate = '20/min'\nburst = 1";
    let guard = on_a_fake_clock(&hermes, &format!("{QUEUED}{paced}\n[routes.r]\nscheme = 'github'\n{paced}"));
    set_clock(&guard, "+200");
    guard.send(&github("r", event(100), "100")).is(202, "accepted");
    enqueue(&guard, 0..3);
    guard.await_state("e0", "delivered");
    // Within what Hermes tolerates of the guard's timestamp, and beyond the test's deadline.
    set_clock(&guard, "+0");
    guard.await_state("e1", "delivered");
    guard.stop();
    set_clock(&guard, "-200");
    guard.run();
    guard.await_state("e2", "delivered");
    eventually("the rate to come back", || guard.send(&github("r", event(101), "101")).is_success());
}
