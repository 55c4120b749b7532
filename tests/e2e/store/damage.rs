//! SQLite files that another program deletes, cuts short or overwrites.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use super::{assert_loss_is_told, database, large};
use crate::queue::{QUEUED, enqueue, hook};
use crate::support::*;

const PAGE: usize = 4096;
/// The first byte of a page that holds rows, and of one that holds the rest of a large value.
const ROWS: u8 = 13;
const OVERFLOW: u8 = 0;
/// Keys, in SQL.
const QUEUE: &str = "x'04'";
const FIRST_SLOT: &str = "x'050000000000000000'";
const TENTH_SLOT: &str = "x'050000000000000009'";
const BUDGET: &str = "x'07'";

fn truncate(guard: &Guard, name: &str) {
    File::options().write(true).open(guard.path(name)).unwrap().set_len(0).unwrap();
}

/// Zeroes a page of a stopped guard's store: of those of this `kind` that hold `text`, the `nth` from
/// the end.
fn zero_page(guard: &Guard, kind: u8, text: &str, nth: usize) {
    database(guard).execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    let path = guard.path("state/guard.db");
    let bytes = fs::read(&path).unwrap();
    let holds =
        |(_, page): &(usize, &[u8])| page[0] == kind && memchr::memmem::find(page, text.as_bytes()).is_some();
    let (number, _) = bytes.chunks(PAGE).enumerate().rev().filter(holds).nth(nth).unwrap();
    File::options().write(true).open(path).unwrap().write_all_at(&[0; PAGE], (number * PAGE) as u64).unwrap();
}

#[test]
fn files_that_are_deleted_or_replaced_under_a_running_guard_lose_nothing() {
    let faults: [fn(&Guard); 4] = [
        |guard| fs::remove_file(guard.path("state/guard.db")).unwrap(),
        |guard| fs::remove_file(guard.path("state/guard.db-wal")).unwrap(),
        |guard| {
            for name in ["guard.db", "guard.db-wal", "guard.db-shm"] {
                fs::remove_file(guard.path("state").join(name)).unwrap();
            }
        },
        |guard| {
            guard.write("other", "");
            fs::rename(guard.path("other"), guard.path("state/guard.db")).unwrap();
        },
    ];
    at_once(faults.len(), |n| {
        let hermes = Mock::stopped();
        let guard = Guard::start(&hermes, QUEUED);
        enqueue(&guard, 0..5);
        faults[n](&guard);
        enqueue(&guard, 5..10);
        guard.await_log(&["rebuilding the store"]);
        guard.kill();
        hermes.run();
        guard.run();
        assert_eq!(hermes.await_runs(10), Vec::from_iter(0..10), "fault {n}");
        assert_eq!(guard.status()["store_lost_at"], Value::Null);
    });
}

/// Kills a guard whose store has been cut. Every later event must run, and every `earlier` one unless
/// a loss is told: whether it was in the part that was cut depends on the last checkpoint.
#[track_caller]
fn assert_no_silent_loss(hermes: &Mock, guard: Guard, earlier: &[u64]) {
    enqueue(&guard, 0..5);
    guard.kill();
    let guard = guard.prelude("true");
    hermes.run();
    guard.run();
    guard.await_state("e4", "delivered");
    let runs = hermes.await_runs(5);
    assert!(runs.ends_with(&[0, 1, 2, 3, 4]), "{runs:?}");
    if !earlier.iter().all(|n| runs.contains(n)) {
        // Not by the log, whose last lines the kill may have taken.
        eventually("the loss to be told", || guard.status()["store_lost_at"] != Value::Null);
    }
}

/// A guard whose `calls` on a file of its store are slow. Each is written to the file `calls` as it begins.
fn start_with_slow_calls(hermes: &Mock, file: &str, calls: &str, delay: &str) -> Guard {
    let guard = Guard::start(hermes, QUEUED);
    guard.stop();
    let stall = format!("-P \"$PWD/state/{file}\" -e trace={calls} -e inject={calls}:delay_enter={delay}");
    let guard = guard.prelude(&format!("set -- strace -D -f --seccomp-bpf -o calls {stall} \"$@\""));
    guard.run();
    guard
}

fn start_with_slow_checkpoints(hermes: &Mock) -> Guard {
    // Only a checkpoint writes to the main file.
    start_with_slow_calls(hermes, "guard.db", "pwrite64", "200ms")
}

/// The checkpoint is the one that copies event 100, which is sent here.
fn truncate_during_a_checkpoint(guard: &Guard, name: &str) {
    let before = guard.read("calls").lines().count();
    enqueue(guard, [100]);
    eventually("a second page to be copied", || guard.read("calls").lines().count() > before + 1);
    truncate(guard, name);
}

#[test]
fn no_event_is_taken_into_a_file_that_has_been_cut_short() {
    for name in ["state/guard.db", "state/guard.db-wal"] {
        let hermes = Mock::stopped();
        let guard = Guard::start(&hermes, QUEUED);
        enqueue(&guard, [100]);
        truncate(&guard, name);
        assert_no_silent_loss(&hermes, guard, &[100]);
    }
}

#[test]
fn a_file_that_is_cut_short_during_a_checkpoint_is_noticed() {
    let names = ["state/guard.db", "state/guard.db-wal"];
    at_once(names.len(), |n| {
        let hermes = Mock::stopped();
        let guard = start_with_slow_checkpoints(&hermes);
        truncate_during_a_checkpoint(&guard, names[n]);
        assert_no_silent_loss(&hermes, guard, &[100]);
    });
}

#[test]
fn a_file_that_was_cut_during_a_checkpoint_and_cannot_be_rebuilt_takes_nothing() {
    let guard = start_with_slow_checkpoints(&Mock::stopped());
    // Where the copy would go.
    fs::create_dir(guard.path("state/guard.db.new")).unwrap();
    truncate_during_a_checkpoint(&guard, "state/guard.db");
    guard.await_log(&["cannot rebuild the store"]);
    guard.send(&hook(0)).is(503, "store_unavailable");
}

#[test]
fn a_file_that_is_cut_short_during_a_commit_is_noticed() {
    // A write after the cut gives the log its length again, with a hole. A sync leaves it short.
    // The delays are short, so that the guard is killed before a checkpoint can save its events.
    let cases = [
        ("state/guard.db-wal", "pwrite64", "5ms"),
        ("state/guard.db-wal", "fsync,fdatasync", "50ms"),
        ("state/guard.db", "fsync,fdatasync", "50ms"),
    ];
    at_once(cases.len(), |n| {
        let (name, calls, delay) = cases[n];
        let hermes = Mock::stopped();
        let guard = start_with_slow_calls(&hermes, "guard.db-wal", calls, delay);
        enqueue(&guard, [100]);
        let before = guard.read("calls").lines().count();
        let answer = std::thread::scope(|scope| {
            let sender = scope.spawn(|| guard.send(&hook(101)));
            eventually("a commit", || guard.read("calls").lines().count() > before);
            truncate(&guard, name);
            sender.join().unwrap()
        });
        let earlier: &[u64] = if answer.status == 503 { &[100] } else { &[100, 101] };
        assert_no_silent_loss(&hermes, guard, earlier);
    });
}

#[test]
fn the_loss_of_a_new_stores_first_event_is_told() {
    // The guard is slow to note which store it has.
    let stall = "-e trace=/^rename -e inject=/^rename:delay_enter=1s";
    let guard = Guard::new(&Mock::stopped(), QUEUED)
        .prelude(&format!("set -- strace -D -f --seccomp-bpf -o /dev/null {stall} \"$@\""));
    guard.run();
    enqueue(&guard, [0]);
    guard.kill();
    for name in ["guard.db", "guard.db-wal", "guard.db-shm"] {
        fs::remove_file(guard.path("state").join(name)).unwrap();
    }
    let guard = guard.prelude("true");
    guard.run();
    assert_loss_is_told(&guard);
}

#[test]
fn another_programs_backups_and_checkpoints_are_no_damage() {
    let guard = Guard::start(&Mock::stopped(), QUEUED);
    let backup = format!("VACUUM INTO '{}'", guard.path("backup.db").display());
    for (n, sql) in ["PRAGMA wal_checkpoint", "PRAGMA wal_checkpoint(TRUNCATE)", &backup]
        .iter()
        .cycle()
        .take(5)
        .enumerate()
    {
        guard.send(&large(n, 100_000)).is(200, "queued");
        database(&guard).execute_batch(sql).unwrap();
    }
    enqueue(&guard, [100]);
    guard.stop();
    assert!(!guard.log().contains("rebuil"), "{}", guard.log());
}

#[test]
fn a_checkpoint_that_shrinks_the_file_after_another_programs_vacuum_is_no_damage() {
    let guard = Guard::start(&Mock::stopped(), QUEUED);
    let length = || fs::metadata(guard.path("state/guard.db")).unwrap().len();
    guard.send(&large(0, 500_000)).is(200, "queued");
    assert!(length() > 500_000);
    guard.cli("deliveries forget q e0").exits(0);
    database(&guard).execute_batch("VACUUM").unwrap();
    eventually("the next checkpoint", || length() < 500_000);
    enqueue(&guard, [1]);
    guard.stop();
    assert!(!guard.log().contains("rebuil"), "{}", guard.log());
}

#[test]
fn a_link_to_the_store_that_is_deleted_loses_nothing() {
    let hermes = Mock::stopped();
    let guard = Guard::new(&hermes, QUEUED);
    guard.write("volume/guard.db", "");
    fs::create_dir(guard.path("state")).unwrap();
    std::os::unix::fs::symlink(guard.path("volume/guard.db"), guard.path("state/guard.db")).unwrap();
    guard.run();
    enqueue(&guard, [0]);
    fs::remove_file(guard.path("state/guard.db")).unwrap();
    enqueue(&guard, [1]);
    guard.kill();
    hermes.run();
    guard.run();
    assert_eq!(hermes.await_runs(2), [0, 1]);
}

#[test]
fn a_file_that_cannot_be_opened_stops_the_start_and_says_what_to_do() {
    let guard = Guard::new(&Mock::stopped(), QUEUED);
    guard.write("state/guard.db", "x".repeat(PAGE));
    guard.cli("run").exits(1).says("restore it from a backup, or move it away");
}

#[test]
fn a_queue_that_has_lost_records_is_counted_again_and_sends_each_event_once() {
    for damage in [
        &format!("DELETE FROM entries WHERE key BETWEEN {FIRST_SLOT} AND {TENTH_SLOT}"),
        &format!("DELETE FROM entries WHERE key = {QUEUE}; PRAGMA application_id = 0"),
        &format!("UPDATE entries SET value = x'01ff' WHERE key = {QUEUE}"),
    ] {
        let hermes = Mock::stopped();
        let guard = Guard::start(&hermes, QUEUED);
        enqueue(&guard, 0..30);
        guard.stop();
        database(&guard).execute_batch(damage).unwrap();
        guard.run();
        guard.await_log(&["put back in the queue"]);
        guard.await_metric("queue_depth route=q", 30);
        hermes.run();
        guard.await_metric("queue_depth route=q", 0);
        let mut runs = hermes.await_runs(30);
        runs.sort_unstable();
        assert_eq!(runs, Vec::from_iter(0..30), "{damage}");
        assert_eq!(guard.log().matches("put back in the queue").count(), 1, "{damage}");
    }
}

#[test]
fn a_route_that_comes_back_after_a_loss_has_its_queue_repaired() {
    let hermes = Mock::stopped();
    let guard = Guard::start(&hermes, QUEUED);
    enqueue(&guard, 0..3);
    guard.stop();
    let damage = format!("DELETE FROM entries WHERE key = {QUEUE}; PRAGMA application_id = 0");
    database(&guard).execute_batch(&damage).unwrap();
    guard.configure("[routes.other]");
    guard.run();
    guard.await_log(&["the store has lost its records"]);
    guard.configure(QUEUED);
    guard.cli("reload").exits(0);
    hermes.run();
    assert_eq!(hermes.await_runs(3), [0, 1, 2]);
}

#[test]
fn a_body_from_a_newer_guard_waits_and_is_not_parked() {
    let hermes = Mock::stopped();
    let guard = Guard::start(&hermes, QUEUED);
    enqueue(&guard, [0]);
    guard.stop();
    let fields = [200, 0];
    let newer = [&fields[..], &crc32fast::hash(&fields).to_le_bytes()].concat();
    assert_eq!(database(&guard).execute("UPDATE bodies SET value = ?", [newer]), Ok(1));
    hermes.run();
    guard.run();
    eventually("the queue to say why it waits", || {
        guard.cli("status").stdout.contains("from a newer hermes-guard")
    });
    assert_eq!(guard.metric("queue_depth route=q"), Some(1.0));
    assert!(hermes.requests().is_empty());
}

#[test]
fn with_its_folder_gone_the_store_takes_nothing() {
    let guard = Guard::start(&Mock::stopped(), QUEUED);
    fs::rename(guard.path("state"), guard.path("elsewhere")).unwrap();
    guard.send(&large(0, 10)).is(503, "store_unavailable");
    guard.await_metric("store_up", 0);
    guard.await_log(&["guard.db was deleted, and cannot be rebuilt"]);
}

#[test]
fn a_store_that_was_emptied_while_the_guard_was_stopped_is_told_of() {
    let faults: [fn(&Guard); 2] = [
        |guard| truncate(guard, "state/guard.db"),
        |guard| fs::remove_file(guard.path("state/guard.db")).unwrap(),
    ];
    for fault in faults {
        let guard = Guard::start(&Mock::stopped(), QUEUED);
        enqueue(&guard, [0]);
        assert_eq!(guard.metric("store_lost_timestamp_seconds"), Some(0.0));
        guard.stop();
        fault(&guard);
        guard.run();
        assert_loss_is_told(&guard);
        enqueue(&guard, [1]);
    }
}

#[test]
fn an_event_whose_body_has_a_zeroed_page_is_parked_and_the_rest_move() {
    // SQLite notices a page in the middle, since it links to the next. It cannot notice the last.
    for nth in [5, 0] {
        let hermes = Mock::stopped();
        let guard = Guard::start(&hermes, QUEUED);
        for n in 0..3 {
            guard.send(&large(n, 100_000)).is(200, "queued");
        }
        guard.stop();
        zero_page(&guard, OVERFLOW, "<0><0>", nth);
        hermes.run();
        guard.run();
        assert_eq!(hermes.await_runs(2), [1, 2]);
        assert_has(guard.await_state("e0", "parked")["detail"].as_str().unwrap(), "its body is damaged");
        guard.cli("deliveries forget q e0").exits(0);
        guard.send(&large(0, 100_000)).is(200, "queued");
        assert_eq!(hermes.await_runs(3), [1, 2, 0]);
    }
}

#[test]
fn a_zeroed_page_of_records_costs_only_the_events_in_it() {
    let hermes = Mock::stopped();
    let guard = Guard::start(&hermes, QUEUED);
    enqueue(&guard, 0..60);
    guard.stop();
    // The sender's ID, after its length.
    zero_page(&guard, ROWS, "\x02e0", 0);
    hermes.run();
    guard.run();
    assert_loss_is_told(&guard);
    guard.await_state("e59", "delivered");
    eventually("no event to be left waiting", || guard.deliveries("--state waiting,sending").is_empty());
    assert!(hermes.run_count() >= 45, "{}", hermes.run_count());
}

#[test]
fn a_zeroed_page_of_bodies_parks_only_the_events_in_it() {
    let hermes = Mock::stopped();
    let guard = Guard::start(&hermes, QUEUED);
    enqueue(&guard, 0..120);
    guard.stop();
    zero_page(&guard, ROWS, &event(0), 0);
    hermes.run();
    guard.run();
    guard.await_state("e119", "delivered");
    let parked = guard.deliveries("--state parked --limit 200").len();
    assert!((1..60).contains(&parked), "{parked}");
    assert_eq!(hermes.await_runs(120 - parked), Vec::from_iter(parked as u64..120));
}

#[test]
fn a_damaged_record_at_the_head_of_a_queue_holds_up_no_other() {
    let first = "(SELECT min(key) FROM entries WHERE key BETWEEN x'01' AND x'02')";
    for (key, runs) in [(first, &[1, 2][..]), (FIRST_SLOT, &[1, 2, 0]), (BUDGET, &[0, 1, 2])] {
        let hermes = Mock::stopped();
        let guard = Guard::start(&hermes, &format!("{QUEUED}rate = '100/s'"));
        enqueue(&guard, 0..3);
        guard.stop();
        let damage = format!("REPLACE INTO entries VALUES (NULL, 'q', {key}, {}, x'01ff')", i64::MAX);
        database(&guard).execute_batch(&damage).unwrap();
        hermes.run();
        guard.run();
        assert_eq!(hermes.await_runs(runs.len()), runs, "{key}");
        guard.await_metric("queue_parked route=q", 3 - runs.len() as u32);
    }
}

#[test]
fn a_queue_that_cannot_be_read_says_so_and_spares_the_others() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("{QUEUED}{}", QUEUED.replace("routes.q", "routes.bad")));
    guard.stop();
    let damage = format!("INSERT INTO entries VALUES (NULL, 'bad', {QUEUE}, {}, x'c8')", i64::MAX);
    database(&guard).execute_batch(&damage).unwrap();
    guard.run();
    guard.await_log(&["the queue cannot move", "bad"]);
    guard.await_metric("queue_blocked route=bad", 1);
    guard.cli("status").exits(0).says("bad is blocked");
    enqueue(&guard, [0]);
    assert_eq!(hermes.await_runs(1), [0]);
}
