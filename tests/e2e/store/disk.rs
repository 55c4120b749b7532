//! SQLite on a disk that is full, or that stalls.

use super::{database, large};
use crate::queue::{QUEUED, enqueue, hook};
use crate::support::*;

const BODY: usize = 500_000;

#[test]
fn delivered_bodies_give_way_to_new_events() {
    let hermes = Mock::start();
    let (guard, _volume) = Volume::under(Guard::new(&hermes, QUEUED), 16);
    guard.run();
    for n in 0..50 {
        guard.send(&large(n, BODY)).is(200, "queued");
        assert_eq!(hermes.await_runs(n + 1).len(), n + 1);
    }
    guard.await_log(&["gave up delivered bodies"]);
    assert!(guard.metric("store_evicted_bodies_total") > Some(0.0));
    guard.cli("deliveries show q e0").exits(0).says("not kept");
    guard.cli("deliveries show q e49").exits(0).says("--body prints it");
    guard.send(&large(0, BODY)).is(200, "duplicate");
}

#[test]
fn many_small_bodies_give_way_to_a_large_event_but_not_to_one_that_cannot_fit() {
    let hermes = Mock::start();
    let (guard, _volume) = Volume::under(Guard::new(&hermes, &format!("{QUEUED}max_body = '25MiB'")), 16);
    guard.run();
    for n in 0..500 {
        guard.send(&large(n, 12_000)).is(200, "queued");
    }
    guard.await_metric("queue_depth route=q", 0);
    guard.send(&large(1000, 12_000_000)).is(503, "store_unavailable");
    guard.cli("deliveries show q e499").exits(0).says("--body prints it");
    guard.send(&large(1, 12_000)).is(200, "duplicate");
    guard.send(&github("q", event(1001) + &" ".repeat(1_500_000), "large")).is(200, "queued");
}

#[test]
fn a_volume_full_of_waiting_events_says_so_and_drains_after_a_restart() {
    let hermes = Mock::stopped();
    let (guard, _volume) = Volume::under(Guard::new(&hermes, QUEUED), 16);
    guard.run();
    let taken = (0..100).position(|n| guard.send(&large(n, BODY)).status != 200).expect("it never filled");
    guard.send(&large(taken, BODY)).is(503, "store_unavailable");
    guard.await_log(&["the store is full"]);
    guard.await_metric("store_full", 1);
    guard.cli("status").exits(0).says("the disk is full");

    guard.kill();
    hermes.run();
    guard.run();
    guard.await_metric("queue_depth route=q", 0);
    guard.send(&large(taken, BODY)).is(200, "queued");
    assert_eq!(hermes.await_runs(taken + 1), Vec::from_iter(0..=taken as u64));
}

#[test]
fn on_a_disk_that_another_program_has_filled_the_queue_drains_and_forget_works() {
    let hermes = Mock::stopped();
    let (guard, volume) = Volume::under(Guard::new(&hermes, &format!("{QUEUED}max_body = '8MiB'")), 48);
    guard.run();
    for n in 0..3 {
        guard.send(&large(n, 5_000_000)).is(200, "queued");
    }
    guard.stop();
    guard.run();
    guard.stop();
    volume.fill();
    guard.cli("deliveries forget q e1").exits(0);
    hermes.run();
    guard.run();
    guard.await_state("e2", "delivered");
    assert_eq!(hermes.await_runs(2), [0, 2]);
    volume.clear();
    enqueue(&guard, [3]);
}

#[test]
fn an_event_whose_commit_lands_after_it_was_given_up_on_is_sent() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, QUEUED);
    enqueue(&guard, [0]);
    guard.await_state("e0", "delivered");
    guard.stop();
    // So that the next start syncs nothing, and the first sync is the event's.
    database(&guard).execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    let stall = "-e trace=fsync,fdatasync -e inject=fsync,fdatasync:delay_enter=11s:when=1";
    let guard = guard.prelude(&format!("set -- strace -D -f --seccomp-bpf -o /dev/null {stall} \"$@\""));
    guard.run();
    guard.send(&hook(1)).is(503, "store_unavailable");
    assert_eq!(hermes.await_runs(2), [0, 1]);
    guard.send(&hook(1)).is(200, "duplicate");
}
