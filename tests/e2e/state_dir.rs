//! `state_dir`: its lock, its modes, and commands by other users than the guard's.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread;

use crate::doctor::chmod;
use crate::support::*;

const QUEUED: &str = "[routes.r]\ndelivery = 'queued'";

/// The owner and mode of each file in `state_dir`.
fn files(guard: &Guard) -> BTreeMap<String, (u32, u32)> {
    let entries = fs::read_dir(guard.path("state")).unwrap().flatten();
    let describe = |entry: fs::DirEntry| {
        let file = entry.metadata().ok()?;
        Some((entry.file_name().into_string().unwrap(), (file.uid(), file.mode() & 0o777)))
    };
    entries.filter_map(describe).collect()
}

/// A guard whose user is not root, and owns an empty `state_dir`. Where the tests run as root,
/// [`Guard::cli`] is therefore another user's command.
struct Unprivileged {
    guard: Guard,
    uid: u32,
}

impl Unprivileged {
    fn new(hermes: &Mock) -> Self {
        let guard = Guard::new(hermes, QUEUED);
        let uid = unprivileged_uid();
        // The build folder may be closed to that user.
        let (built, binary) = (env!("CARGO_BIN_EXE_hermes-guard"), guard.path("hermes-guard"));
        if fs::hard_link(built, &binary).is_err() {
            Output::of(Command::new("cp").arg(built).arg(binary)).exits(0);
        }
        fs::create_dir(guard.path("state")).unwrap();
        chown(guard.path("state"), Some(uid), None).unwrap();
        for (name, mode) in [("", 0o755), ("guard.toml", 0o644), ("state", 0o755)] {
            chmod(&guard, name, mode);
        }
        Self { guard, uid }
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(self.guard.path("hermes-guard"));
        command.args(line.split(' ')).current_dir(self.guard.path("")).env_clear().uid(self.uid);
        command
    }

    fn cli(&self, line: &str) -> Output {
        Output::of(&mut self.command(line))
    }

    fn run(&self) -> Process {
        let mut process = Process::spawn(self.command("run").stderr(Stdio::null()));
        eventually("the guard to start", || {
            assert_eq!(process.exited(), None, "the guard did not start");
            self.cli("status").code == Some(0)
        });
        process
    }
}

#[test]
fn a_command_just_after_the_ports_open_waits_for_the_guard() {
    // A Hermes that accepts and never answers holds the start up for a second.
    let hermes = Port::reserve();
    let _silent = hermes.listen();
    let guard = Guard::new(&Mock::stopped(), &format!("hermes.webhook_url = '{}'\n{QUEUED}", hermes.url()));
    let _process = Process::spawn(guard.command().arg("run").stderr(Stdio::null()));
    eventually("the port to open", || guard.public.is_open());
    let commands = ["pause", "status", "reload", "deliveries list"];
    at_once(commands.len(), |n| guard.cli(commands[n]).exits(0));
    guard.await_metric("queue_paused route=r", 1);
}

#[test]
fn a_guard_and_a_command_both_outwait_a_command_that_holds_the_lock() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, QUEUED);
    guard.cli("pause").exits(0);
    let lock = File::open(guard.path("state/lock")).unwrap();
    lock.lock().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| guard.run());
        scope.spawn(|| guard.cli("resume").exits(0));
        guard.await_log(&["waiting for another process to release the lock"]);
        lock.unlock().unwrap();
    });
    guard.await_metric("queue_paused route=r", 0);
}

#[test]
fn commands_that_find_no_store_create_nothing() {
    let guard = Guard::new(&Mock::stopped(), QUEUED);
    let commands = || {
        guard.cli("deliveries list").exits(0).says("no deliveries");
        guard.cli("deliveries retry --parked").exits(0);
        guard.cli("deliveries show r a").exits(1).says("remembers no delivery");
        guard.cli("deliveries forget r a").exits(1);
        guard.cli("resume").exits(0);
        guard.cli("check").exits(0);
        guard.cli("doctor").exits(1);
        guard.cli("status").exits(1).says("not running");
    };
    commands();
    assert!(!guard.path("state").exists());
    fs::create_dir(guard.path("state")).unwrap();
    commands();
    assert_eq!(files(&guard), BTreeMap::new());

    chmod(&guard, "state", 0o777);
    guard.cli("pause").exits(1).says("start the guard first");
    assert_eq!(files(&guard), BTreeMap::new());
}

#[test]
fn roots_commands_leave_only_files_of_the_guards_user() {
    let hermes = Mock::start();
    let user = Unprivileged::new(&hermes);
    let guard = &user.guard;
    for n in 0..2 {
        for line in ["deliveries list", "check", "pause", "check"] {
            guard.cli(line).exits(0);
        }
        assert!(files(guard).values().all(|&(uid, _)| uid == user.uid), "{:?}", files(guard));
        assert_eq!(guard.deliveries("--state waiting").len(), n);
        let _killed_when_dropped = user.run();
        guard.send(&v2("r", event(n))).is(200, "queued");
    }
    hermes.assert_untouched();
}

#[test]
fn check_finds_a_folder_or_file_that_the_guards_user_cannot_write() {
    let user = Unprivileged::new(&Mock::stopped());
    let guard = &user.guard;
    user.cli("pause").exits(0);
    for (name, good, bad) in
        [("state", 0o700, 0o500), ("state/lock", 0o600, 0o400), ("state/guard.db", 0o600, 0o400)]
    {
        chmod(guard, name, bad);
        for output in [user.cli("check"), guard.cli("check")] {
            output.exits(78).says(&format!("cannot write to {name}:"));
        }
        chmod(guard, name, good);
        user.cli("check").exits(0);
    }
    guard.configure(&format!("state_dir = 'state/not/made'\n{QUEUED}"));
    chmod(guard, "state", 0o500);
    user.cli("check").exits(78).says("cannot write to state:");
    chmod(guard, "state", 0o700);
}

#[test]
fn an_operators_folder_keeps_its_mode_and_the_lock_socket_and_keys_in_it_are_private() {
    let guard = Guard::new(&Mock::stopped(), "listen.tls = 'self-signed'\n[routes.r]").prelude("umask 0");
    guard.write("state/lock", "");
    guard.write("state/self-signed.key.new", "left by a crash, for all to read");
    chmod(&guard, "state", 0o755);
    guard.run();
    assert_eq!(fs::metadata(guard.path("state")).unwrap().mode() & 0o777, 0o755);
    for name in ["lock", "control.sock", "self-signed.key"] {
        assert_eq!(files(&guard)[name].1, 0o600, "{name}");
    }
    guard.cli("doctor").says("warning: every user can list state");
}
