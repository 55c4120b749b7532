//! How a SQLite file gets from format 1 to format 2, whatever stops it on the way.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::process::Command;

use rusqlite::Connection;

use super::rig::fixture::*;
use super::rig::{Engine, Rig, format_of, multiply};
use crate::support::*;

const BEGUN: &str = "migrating the store";
const DONE: &str = "the store is migrated";
const NO_ROOM: &str = "no room";

/// Scope, key, expiry and value.
type Entry = (String, String, i64, Vec<u8>);

/// Runs `look` on a copy of the store, since opening the store itself would change its files.
fn inspect<T>(rig: &Rig, look: impl Fn(&Connection) -> T) -> T {
    let dir = tempfile::tempdir().unwrap();
    for name in ["guard.db", "guard.db-wal"] {
        let file = rig.guard.path("state").join(name);
        if file.exists() {
            fs::copy(file, dir.path().join(name)).unwrap();
        }
    }
    look(&Connection::open(dir.path().join("guard.db")).unwrap())
}

/// Every row, if the file has format 1.
fn format_1_entries(database: &Connection) -> Option<Vec<Entry>> {
    if format_of(database) != 1 {
        return None;
    }
    let mut select =
        database.prepare("SELECT scope, key, expires, value FROM entries ORDER BY 1, 2").unwrap();
    Some(select.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect())
}

/// Starts the guard, and looks for each kind of record.
fn assert_opens_whole(rig: &Rig) {
    rig.guard.run();
    rig.assert_lists_as_the_release_did();
    rig.assert_has_bodies(&WAITING[1..]);
    rig.assert_refuses_duplicates_and_replays();
    rig.assert_rates_are_spent();
    rig.assert_replays_the_kept_answer();
    rig.assert_response_is_only_its_owners();
    rig.assert_reports_no_loss();
    assert!(rig.hermes.mock.requests().is_empty(), "a pause or a rate was lost");
}

#[track_caller]
fn assert_is_migrated(rig: &Rig) {
    assert_eq!(inspect(rig, format_of), 2);
    assert!(!rig.guard.path("state/guard.db.new").exists());
}

#[test]
fn the_first_start_migrates_and_says_so_and_the_second_does_not() {
    let rig = Rig::load(Engine::Sqlite);
    for _ in 0..2 {
        rig.guard.run();
        rig.guard.stop();
        assert_is_migrated(&rig);
    }
    let log = rig.guard.log();
    assert_eq!([BEGUN, DONE].map(|line| log.matches(line).count()), [1, 1], "{log}");
    assert!(log.find(BEGUN) < log.find(DONE), "{log}");
}

#[test]
fn check_does_not_migrate() {
    let rig = Rig::load(Engine::Sqlite);
    let before = inspect(&rig, format_1_entries).unwrap();
    rig.guard.cli("check").exits(0);
    assert_eq!(inspect(&rig, format_1_entries), Some(before));
}

#[test]
fn an_event_that_is_only_in_the_wal_file_is_kept() {
    let without_log = Rig::load(Engine::Sqlite);
    fs::remove_file(without_log.guard.path("state/guard.db-wal")).unwrap();
    without_log
        .guard
        .cli(&format!("deliveries show {}", WAITING[2].arguments()))
        .exits(1)
        .says("no delivery");
    assert_opens_whole(&Rig::load(Engine::Sqlite));
}

#[test]
fn a_store_with_no_wal_file_opens_whole() {
    let rig = Rig::load(Engine::Sqlite);
    assert_eq!(format_of(&rig.sqlite()), 1);
    assert!(!rig.guard.path("state/guard.db-wal").exists());
    assert_opens_whole(&rig);
}

#[test]
fn commands_work_on_the_store_of_a_stopped_guard() {
    let rig = Rig::load(Engine::Sqlite);
    rig.assert_lists_as_the_release_did();
    rig.assert_has_bodies(&WITH_BODIES);
    rig.guard.cli(&format!("deliveries forget {}", WAITING[0].arguments())).exits(0);
    rig.guard.cli(&format!("deliveries retry {}", PARKED.arguments())).exits(0);
    rig.guard.cli("resume orders").exits(0);
    rig.guard.run();
    assert_eq!(rig.hermes.mock.await_runs(4), [SENDING, WAITING[1], WAITING[2], PARKED].map(|event| event.1));
    rig.assert_reports_no_loss();
}

#[test]
fn a_command_migrates_the_store_of_a_stopped_guard() {
    for command in ["deliveries list", "pause paced"] {
        let rig = Rig::load(Engine::Sqlite);
        rig.guard.cli(command).exits(0);
        assert_is_migrated(&rig);
        assert_opens_whole(&rig);
    }
}

/// Has the guard and its commands run under `strace`, with `options` that inject a fault.
fn under_strace(guard: Guard, options: &str) -> Guard {
    guard.prelude(&format!("set -- strace -f -o /dev/null {options} \"$@\""))
}

/// Kills a command that migrates the store as it enters its `nth` call of `syscall`, and asserts
/// that nothing is lost. Returns the format that the kill left, or `None` if there was no such call.
fn kill_at(syscall: &str, nth: u32) -> Option<u8> {
    println!("at call {nth} of {syscall}");
    let mut rig = Rig::load(Engine::Sqlite);
    let before = inspect(&rig, format_1_entries).unwrap();
    // With `?`, strace passes over a call that this architecture lacks.
    let inject = format!("-e 'trace=?{syscall}' -e 'inject=?{syscall}:signal=KILL:when={nth}'");
    rig.guard = under_strace(rig.guard, &inject);
    let output = rig.guard.cli("deliveries list");
    if output.code.is_some() {
        output.exits(0);
        return None;
    }
    let format = inspect(&rig, format_of);
    if format != 2 {
        assert_eq!(inspect(&rig, format_1_entries), Some(before));
    }
    rig.guard = rig.guard.prelude(":");
    assert_opens_whole(&rig);
    rig.guard.stop();
    assert_is_migrated(&rig);
    Some(format)
}

/// Kills at every `step`th call of each of `syscalls`, and returns the formats that were left.
fn kill_at_each(syscalls: &[&str], step: usize) -> Vec<u8> {
    const MOST_KILLS: usize = 40;
    let mut formats = Vec::new();
    for syscall in syscalls {
        for format in (1..).step_by(step).map_while(|nth| kill_at(syscall, nth)) {
            formats.push(format);
            assert!(formats.len() <= MOST_KILLS, "there are too many calls of {syscall} for this step");
        }
    }
    formats
}

#[test]
fn kill_9_between_writes_loses_nothing() {
    let formats = [kill_at_each(&["pwrite64"], 7), kill_at_each(&["write"], 3)].concat();
    assert!(formats.contains(&1), "{formats:?}");
}

#[test]
fn kill_9_at_each_sync_loses_nothing() {
    let formats = kill_at_each(&["fsync", "fdatasync"], 1);
    // The copy is synced before the rename, and its folder after.
    assert!(formats.contains(&1) && formats.contains(&2), "{formats:?}");
}

#[test]
fn kill_9_at_each_rename_truncation_and_deletion_loses_nothing() {
    assert!(kill_at_each(&["unlink", "unlinkat", "ftruncate"], 1).contains(&1));
    assert!(kill_at_each(&["rename", "renameat", "renameat2"], 1).contains(&1));
}

/// Runs a shell's `script` where the guard runs, and so on its volume.
fn on_volume(guard: &Guard, script: &str) -> String {
    let guard_command = guard.command();
    let mut wrapper = Vec::from_iter(guard_command.get_args());
    // The guard's binary.
    wrapper.pop();
    let mut command = Command::new(guard_command.get_program());
    command.args(wrapper).args(["sh", "-ec", script]).current_dir(guard.path(""));
    Output::of(&mut command).exits(0).stdout
}

#[test]
fn with_no_room_for_the_copy_the_guard_says_so_and_changes_nothing() {
    let mut rig = Rig::load(Engine::Sqlite);
    let added = multiply::add(&rig, 8000).count();
    fs::rename(rig.guard.path("state"), rig.guard.path("released")).unwrap();
    let (guard, volume) = Volume::under(rig.guard, 32);
    rig.guard = guard;
    // What is left is enough to open the store and to begin the copy.
    on_volume(&rig.guard, "cp released/guard.db state; head -c 256K /dev/zero > state/room");
    volume.fill();
    on_volume(&rig.guard, "rm state/room");

    for command in ["deliveries list", "run"] {
        rig.guard.cli(command).exits(1).says(NO_ROOM);
        on_volume(&rig.guard, "cmp released/guard.db state/guard.db");
        assert_eq!(on_volume(&rig.guard, "find state -name 'guard.db.new*'"), "");
    }

    volume.clear();
    rig.guard.run();
    assert_has(&rig.guard.log(), DONE);
    assert_eq!(rig.guard.deliveries("--limit 10000").len(), list(Engine::Sqlite).len() + added);
    rig.assert_reports_no_loss();
}

#[test]
fn the_file_grows_after_a_migration_without_a_rebuild() {
    let rig = Rig::load(Engine::Sqlite);
    rig.guard.run();
    let size = || rig.guard.path("state/guard.db").metadata().unwrap().len();
    let migrated = size();
    for n in 0..3 {
        let body = json!({"n": n, "text": "x".repeat(200_000)}).to_string();
        rig.guard.send(&github("orders", body, &format!("large-{n}"))).is(200, "queued");
    }
    assert!(size() > migrated, "no room was set aside in the new file");
    rig.guard.stop();
    assert!(!rig.guard.log().contains("rebuilding"), "{}", rig.guard.log());
    assert!(!rig.guard.path("state/guard.db.old").exists());
}

/// Zeroes a page of rows in the fixture, and returns the file's bytes.
fn zero_a_page(rig: &Rig) -> Vec<u8> {
    const PAGE: usize = 4096;
    assert_eq!(format_of(&rig.sqlite()), 1);
    let mut file = fs::read(rig.guard.path("state/guard.db")).unwrap();
    file[4 * PAGE..5 * PAGE].fill(0);
    rig.guard.write("state/guard.db", &file);
    file
}

#[test]
fn a_corrupt_file_is_kept_and_its_loss_reported_whoever_migrates_it() {
    const LEFT_BEHIND: &str = "part of the store is corrupt";
    for by_command in [false, true] {
        let rig = Rig::load(Engine::Sqlite);
        let corrupt = zero_a_page(&rig);
        if by_command {
            rig.guard.cli("deliveries list").exits(0).says(LEFT_BEHIND).says("guard.db.old");
        }
        rig.guard.run();
        assert_eq!(rig.guard.log().contains(LEFT_BEHIND), !by_command);
        assert!(fs::read(rig.guard.path("state/guard.db.old")).unwrap() == corrupt);
        rig.guard.await_log(&["the store has lost its records"]);
        rig.guard.cli("status").says("LOST");
        // Their queue's own record was on that page, and its pause with it.
        let mut runs = rig.hermes.mock.await_runs(4);
        runs.sort_unstable();
        assert_eq!(runs, [SENDING, WAITING[0], WAITING[1], WAITING[2]].map(|event| event.1));
    }
}

#[test]
fn a_read_that_fails_for_want_of_memory_stops_the_migration_and_loses_nothing() {
    let mut failures = 0;
    for nth in (1..).step_by(2).take(20) {
        let mut rig = Rig::load(Engine::Sqlite);
        assert_eq!(format_of(&rig.sqlite()), 1);
        let inject = format!("-P state/guard.db -e trace=pread64 -e inject=pread64:error=ENOMEM:when={nth}");
        rig.guard = under_strace(rig.guard, &inject);
        let output = rig.guard.cli("deliveries list");
        if inspect(&rig, format_of) == 2 {
            assert!(!rig.guard.path("state/guard.db.old").exists(), "read {nth} passed for corruption");
            break;
        }
        output.exits(1);
        failures += 1;
    }
    assert!(failures > 3, "only {failures} reads were failed");
}

#[test]
fn the_migrated_file_keeps_its_owner() {
    let rig = Rig::load(Engine::Sqlite);
    let file = rig.guard.path("state/guard.db");
    // Only root can run a guard on another user's file.
    let owner = unprivileged_uid();
    chown(&file, Some(owner), None).unwrap();
    rig.guard.run();
    rig.guard.stop();
    assert_is_migrated(&rig);
    let migrated = file.metadata().unwrap();
    assert_eq!((migrated.uid(), migrated.mode() & 0o777), (owner, 0o600));
}
