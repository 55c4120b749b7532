//! `run --replace`: a restart with no gap.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::process::Stdio;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, kill_process};

use crate::api::{Caller, chat, clients, dripped, prompt};
use crate::support::*;

const ROUTES: &str = "routes = { d = {}, q = { delivery = 'queued' } }";
const SENDERS: usize = 4;

/// Webhooks go to the mock, and calls to the real Hermes.
struct Both<'a>(&'a Mock, &'a RealHermes);

impl Upstream for Both<'_> {
    fn webhook_url(&self) -> String {
        self.0.webhook_url()
    }

    fn api_url(&self) -> String {
        self.1.api_url()
    }
}

/// Sends 100 events a second while `meanwhile` runs, on new and on kept connections, to a direct and a queued
/// route. None is tried twice. Asserts that each then runs once, and the queued ones in order.
fn under_load(guard: &Guard, hermes: &Mock, meanwhile: impl FnOnce()) {
    let is_over = AtomicBool::new(false);
    let send_all = |sender: usize| {
        let (mut wire, started) = (guard.connect(), Instant::now());
        let mut sent = Vec::new();
        while !is_over.load(Relaxed) && started.elapsed() < DEADLINE {
            let n = sent.len() * SENDERS + sender;
            let hook = v2(["d", "q"][sender % 2], event(n)).id(&n.to_string());
            let answer = if sender < 2 { guard.send(&hook) } else { guard.send_on(&mut wire, &hook) };
            assert_eq!(answer.word(), ["accepted", "queued"][sender % 2], "{answer:?}");
            sent.push(n as u64);
            thread::sleep((Duration::from_millis(40) * sent.len() as u32).saturating_sub(started.elapsed()));
        }
        sent
    };
    let sent = thread::scope(|scope| {
        let senders = scope.spawn(|| at_once(SENDERS, send_all));
        hermes.await_requests(SENDERS);
        let outcome = catch_unwind(AssertUnwindSafe(meanwhile));
        is_over.store(true, Relaxed);
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
        senders.join().unwrap()
    });
    let runs = hermes.await_runs(sent.concat().len());
    assert_eq!(hermes.requests().len(), runs.len(), "an event was sent to Hermes twice");
    for (sender, sent) in sent.iter().enumerate() {
        assert_eq!(&Vec::from_iter(runs.iter().copied().filter(|&n| n as usize % SENDERS == sender)), sent);
    }
}

#[test]
fn ten_replacements_refuse_lose_and_repeat_nothing_and_leave_a_stream_whole() {
    let hermes = Mock::start();
    let config = format!("listen.tls = 'self-signed'\n{ROUTES}\n{}", clients());
    let guard = Guard::start(&Both(&hermes, RealHermes::shared()), &config);
    let mut call = chat(&prompt("[[drip:600]]"));
    call["stream"] = true.into();
    let stream = Caller(&guard, "a").request("POST", "/v1/chat/completions").json(&call).send().unwrap();
    let mut tokens = dripped(stream);
    let (first, started) = (tokens.next().unwrap(), Instant::now());

    let mut replaced = Vec::new();
    under_load(&guard, &hermes, || {
        for _ in 0..10 {
            replaced.push(guard.replace());
            assert_eq!(guard.admin_get("/readyz").status, 200);
            hermes.await_requests(hermes.requests().len() + 20);
        }
    });
    // The model sends one a second, so the last of these is made after the last replacement.
    for expected in first + 1..=first + started.elapsed().as_secs() + 2 {
        assert_eq!(tokens.next(), Some(expected));
    }
    assert_eq!(replaced[0].exited(), None);
    drop(tokens);
    replaced.iter_mut().for_each(|old| assert_eq!(old.wait().code(), Some(0)));

    guard.send(&v2("d", event(0)).id("0")).is(200, "duplicate");
    assert_eq!(guard.status()["store_lost_at"], Value::Null);
    assert!(!guard.log().contains("ERROR"), "{}", guard.log());
    assert_eq!(
        guard.history("--route d --outcome accepted --limit 1000000").len(),
        hermes.runs().iter().filter(|run| run.path.ends_with("/d")).count()
    );
}

#[test]
fn a_guard_on_redis_is_replaced_too() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let guard = Guard::start(&hermes, &format!("{ROUTES}\n{}", redis.store()));
    under_load(&guard, &hermes, || assert_eq!(guard.replace().wait().code(), Some(0)));

    let (other, good) = (Redis::start(), guard.read("guard.toml"));
    let url = |redis: &Redis| {
        redis.store().parse::<toml::Table>().unwrap()["store"]["url"].as_str().unwrap().to_owned()
    };
    for elsewhere in [url(&other), format!("{}/3", url(&redis).trim_end_matches('/'))] {
        guard.write("next.toml", good.replace(&url(&redis), &elsewhere));
        guard.cli("--config next.toml run --replace").exits(1).says("another [store]");
    }
}

#[test]
fn a_failed_replacement_changes_nothing() {
    let (hermes, taken) = (Mock::start(), Port::reserve());
    let guard = Guard::start(&hermes, ROUTES);
    let _other_program = taken.listen();
    let good = guard.read("guard.toml");
    let with_tls = good.replace("tls = \"off\"", "tls = 'self-signed'");
    let respelt = format!("[::ffff:127.0.0.1]:{}", guard.public.number());
    let faults = [
        (format!("{good}\n[limits]\nmax_connections = 'many'"), 78, "max_connections"),
        (good.replace(&guard.admin.address.to_string(), &taken.address.to_string()), 1, "cannot listen on"),
        (format!("{}\n[store]\nengine = 'memory'", good.replace("queued", "direct")), 1, "another [store]"),
        (with_tls.replace(&guard.address().to_string(), &respelt), 1, "restart it instead"),
        (with_tls, 1, "self-signed certificate"),
    ];
    under_load(&guard, &hermes, || {
        std::fs::create_dir(guard.path("state/self-signed.key")).unwrap();
        for (config, code, cause) in faults {
            guard.write("next.toml", config);
            guard.cli("--config next.toml run --replace").exits(code).says(cause).says("serves on");
            guard.cli("reload").exits(0);
        }
    });
    assert!(!guard.log().contains("replaced") && !guard.log().contains("ERROR"), "{}", guard.log());
    guard.cli("run").exits(1).says("another hermes-guard is using");
}

#[test]
fn what_the_old_guard_has_in_flight_is_waited_for_and_not_sent_again() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, ROUTES);
    hermes.script([Act::Stall, Act::Stall]);
    guard.send(&v2("q", event(1))).is(200, "queued");
    let direct = v2("d", event(2)).id("a");
    let mut first = guard.connect();
    first.write(direct.bytes());
    hermes.await_requests(2);

    let mut old = guard.replace();
    let mut copy = guard.connect();
    copy.write(direct.bytes());
    guard.send(&v2("q", event(3))).is(200, "queued");
    guard.send(&v2("d", event(4))).is(202, "accepted");
    let_pass(1.0);
    assert_eq!(hermes.requests().len(), 3);
    hermes.release();
    first.answer().is(202, "accepted");
    copy.answer().is(200, "duplicate");
    assert_eq!((hermes.await_runs(4).pop(), hermes.requests().len()), (Some(3), 4));
    drop((first, copy));
    assert_eq!(old.wait().code(), Some(0));
    guard.cli("status").exits(0);
}

#[test]
fn an_event_that_the_old_guard_queues_late_is_sent_by_the_new() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, ROUTES);
    let (mut slow, request) = (guard.connect(), v2("q", event(1)).bytes());
    slow.write(&request[..request.len() - 1]);
    guard.await_metric("connections", 1);
    let mut old = guard.replace();
    slow.write(&request[request.len() - 1..]).answer().is(200, "queued");
    drop(slow);
    assert_eq!((hermes.await_runs(1), old.wait().code()), (vec![1], Some(0)));
}

#[test]
fn either_guard_may_die_while_the_old_one_is_finishing() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, ROUTES);
    hermes.script([Act::Stall]);
    guard.send(&v2("q", event(1))).is(200, "queued");
    hermes.await_requests(1);
    let mut old = guard.replace();
    guard.kill();
    guard.run();
    guard.send(&v2("q", event(2))).is(200, "queued");
    old.signal(Signal::KILL);
    assert_eq!(hermes.await_runs(2), [1, 2]);
}

#[test]
fn a_replacement_can_change_the_addresses_and_drain_timeout_bounds_the_old_guard() {
    let (hermes, admin) = (Mock::start(), Port::reserve());
    let guard = Guard::start(&hermes, &format!("limits.drain_timeout = '1s'\n{ROUTES}"));
    hermes.script([Act::Stall]);
    guard.send(&v2("q", event(1))).is(200, "queued");
    hermes.await_requests(1);
    guard.write("guard.toml", guard.read("guard.toml").replace(&guard.admin.number(), &admin.number()));
    let mut old = guard.replace();
    eventually("the old admin port to close", || !guard.admin.is_open());
    guard.cli("health").exits(0);
    assert_eq!(old.wait().code(), Some(0));
    guard.await_log(&["stopped at drain_timeout"]);
}

#[test]
fn with_no_guard_running_it_just_starts_and_the_memory_store_is_not_replaced() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "store.engine = 'memory'\n[routes.r]");
    let _running = Process::spawn(guard.command().args(["run", "--replace"]).stderr(Stdio::null()));
    eventually("the guard to serve", || guard.cli("status").code == Some(0));
    guard.cli("run --replace").exits(1).says("memory store").says("serves on");
    guard.send(&v2("r", event(1))).is(202, "accepted");
}

#[test]
fn of_replacements_that_start_at_once_one_is_left() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, ROUTES);
    let start = |_| Process::spawn(guard.command().args(["run", "--replace"]).stderr(Stdio::null()));
    let mut successors = Vec::from_iter((0..3).map(start));
    assert_eq!(guard.wait().code(), Some(0));
    let ended = wait_for("two to be replaced in turn", || {
        Some(Vec::from_iter(successors.iter_mut().filter_map(Process::exited)))
            .filter(|ended| ended.len() == 2)
    });
    assert!(ended.iter().all(|status| status.success()));
    guard.send(&v2("d", event(1))).is(202, "accepted");
    guard.cli("status").exits(0);
}

#[test]
fn reload_or_replace_replaces_only_when_a_reload_will_not_do() {
    /// A guard that the command has left in the background.
    struct Successor(Pid);
    impl Drop for Successor {
        fn drop(&mut self) {
            let _ = kill_process(self.0, Signal::KILL);
        }
    }

    let hermes = Mock::start();
    let guard = Guard::start(&hermes, ROUTES);
    guard.cli("reload --or-replace").exits(0).says("reloaded");
    guard.configure(&format!("threads = 1\nlimits.max_connections = 'many'\n{ROUTES}"));
    guard.cli("reload --or-replace").exits(78).says("max_connections");
    guard.configure("store.engine = 'memory'\nroutes.d = {}");
    guard.cli("reload --or-replace").exits(1).says("another [store]");

    guard.configure(&format!("threads = 1\n{ROUTES}"));
    let pid = guard.cli("reload --or-replace --json").exits(0).json()["pid"].as_i64().unwrap();
    let _successor = Successor(Pid::from_raw(pid as i32).unwrap());
    assert_eq!(guard.wait().code(), Some(0));
    guard.send(&v2("d", event(1))).is(202, "accepted");
    guard.cli("reload --or-replace").exits(0).says("reloaded");
}

#[test]
fn a_successor_that_is_stopped_or_killed_while_it_starts_changes_nothing() {
    let (hermes, silent) = (Mock::start(), Port::reserve());
    let guard = Guard::start(&hermes, ROUTES);
    // Its first probe of Hermes goes here, and so tells the moment.
    let listener = silent.listen();
    guard.write("next.toml", guard.read("guard.toml").replace(&hermes.webhook_url(), &silent.url()));
    for (n, signal) in [Signal::INT, Signal::TERM, Signal::KILL].into_iter().enumerate() {
        let arguments = ["--config", "next.toml", "run", "--replace"];
        let mut successor = Process::spawn(guard.command().args(arguments).stderr(Stdio::null()));
        let _probe = listener.accept().unwrap();
        successor.signal(signal);
        assert!(!successor.wait().success());
        guard.send(&v2("d", event(n))).is(202, "accepted");
    }
    assert!(!guard.log().contains("replaced"));
    assert_eq!(guard.replace().wait().code(), Some(0));
}

#[test]
fn a_guard_starts_though_the_last_successor_died_just_as_it_took_over() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, ROUTES);
    hermes.script([Act::Stall]);
    guard.send(&v2("q", event(1))).is(200, "queued");
    hermes.await_requests(1);
    let mut control = UnixStream::connect(guard.path("state/control.sock")).unwrap();
    control.write_all(b"\"Retire\"").unwrap();
    drop(control);
    eventually("the ports to close", || !guard.public.is_open() && !guard.admin.is_open());
    let _old = guard.replace();
    guard.send(&v2("d", event(2))).is(202, "accepted");
}
