//! The harness. A test starts a Hermes ([`Mock`] or [`RealHermes`]) and a [`Guard`] before it,
//! sends a [`Hook`], and judges the [`Answer`] and what Hermes saw.
//!
//! Everything listens on loopback and ends when it is dropped. Tests wait for conditions, with
//! [`eventually`], and sleep only to let a configured time pass, so a slow machine fails none.

pub mod crash;
mod guard;
mod http;
mod issuer;
mod key_server;
mod later_hermes;
mod link;
mod mock;
mod process;
mod real_hermes;
mod redis;
pub mod sign;
mod tls;
mod volume;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Barrier, LazyLock};
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

pub use rustix::process::Signal;
pub use serde_json::{Value, json};

pub use self::guard::{Guard, Upstream};
pub use self::http::{Answer, Hook, Message, Wire};
pub use self::issuer::Issuer;
pub use self::key_server::KeyServer;
pub use self::later_hermes::LaterHermes;
pub use self::link::Link;
pub use self::mock::{Act, Mock};
pub use self::process::{Output, Port, Process, peak_rss_kib};
pub use self::real_hermes::{API_KEY, RealHermes};
pub use self::redis::{Redis, query_redis};
pub use self::sign::{Sender, event, github, v2};
pub use self::tls::{Authority, client_config};
pub use self::volume::Volume;

/// What senders sign with. It is also a well-formed Standard Webhooks secret.
pub const SECRET: &str = "whsec_dGhlIHNlbmRlcidzIHNlY3JldCwgZm9yIHRlc3Rz";
/// What Hermes holds for every route.
pub const HERMES_SECRET: &str = "the-secret-that-only-hermes-and-the-guard-hold";
/// How long anything may take before its test fails.
pub const DEADLINE: Duration = Duration::from_secs(90);

/// Waits until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Waits until `attempt` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting for: {what}");
        let pause = start.elapsed() / 10;
        thread::sleep(pause.clamp(Duration::from_millis(5), Duration::from_millis(250)));
    }
}

/// Lets a time that the test has configured go by.
pub fn let_pass(seconds: f64) {
    thread::sleep(Duration::from_secs_f64(seconds));
}

/// Runs `job(0..count)`, each on a thread of its own, all released together.
pub fn at_once<T: Send>(count: usize, job: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, job) = (&Barrier::new(count), &job);
    thread::scope(|scope| {
        let spawn = |n| {
            scope.spawn(move || {
                start.wait();
                job(n)
            })
        };
        let threads: Vec<_> = (0..count).map(spawn).collect();
        threads.into_iter().map(|t| t.join().unwrap()).collect()
    })
}

/// How many of `answers` have this word.
pub fn count(answers: &[Answer], word: &str) -> usize {
    answers.iter().filter(|a| a.word() == word).count()
}

/// Seconds since the Unix epoch.
pub fn now() -> i64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    elapsed.as_secs().try_into().unwrap()
}

/// A path in the project's tree.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Asserts that `text` holds `part`, and shows it if not.
#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// What to put in `LD_PRELOAD` for a process to run under libfaketime.
pub fn libfaketime() -> &'static str {
    static LIBRARY: LazyLock<String> = LazyLock::new(|| {
        let mut wrapper = Command::new("faketime");
        wrapper.args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]);
        // It fails where an earlier process with its ID has left a file in /dev/shm. The next has another ID.
        let output = (0..500).map(|_| Output::of(&mut wrapper)).find(|output| output.code == Some(0));
        output.expect("faketime does not run").stdout.trim().into()
    });
    &LIBRARY
}

/// A user who is not root: `nobody` where the tests run as root, and otherwise their own.
pub fn unprivileged_uid() -> u32 {
    const NOBODY: u32 = 65534;
    let own = rustix::process::geteuid();
    if own.is_root() { NOBODY } else { own.as_raw() }
}
