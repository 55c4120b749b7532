//! A new configuration without a restart.

use std::fs;
use std::os::unix::fs::symlink;
use std::thread;
use std::time::Instant;

use crate::api::{Caller, clients, dripped, prompt};
use crate::clock::{on_a_fake_clock, set_clock};
use crate::support::*;

const OTHER_SECRET: &str = "another-secret-that-is-long-enough";

#[test]
fn a_hundred_reloads_fail_no_request_admit_no_replay_and_refill_no_budget() {
    let (real, hermes) = (RealHermes::shared(), Mock::start());
    let config = |n: usize| {
        let routes = format!("[routes.r]\nmax_body = '{}KiB'\n[routes.scarce]\nrate = '1/day'", 1 + n % 2);
        format!("hermes.api_url = '{}'\n{}{routes}", real.api_url(), clients())
    };
    let guard = Guard::start(&hermes, &config(0));
    guard.send(&v2("scarce", event(0))).is(202, "accepted");
    let call = Caller(&guard, "a").request("POST", "/v1/responses");
    let called = Instant::now();
    let stream = call.json(&json!({"input": prompt("[[drip:600]]"), "stream": true})).send().unwrap();

    let mut wire = guard.connect();
    let mut sent = 0;
    for n in 1..=100 {
        thread::scope(|scope| {
            let reload = scope.spawn(|| {
                guard.configure(&config(n));
                guard.cli("reload").exits(0).says("reloaded: 2 routes");
            });
            loop {
                sent += 1;
                let hook = v2("r", event(sent));
                wire.write(hook.id(&format!("e{sent}")).bytes()).answer().is(202, "accepted");
                wire.write(hook.id(&format!("replay{sent}")).bytes()).answer().is(409, "replay");
                wire.write(v2("scarce", event(sent)).bytes()).answer().is(429, "rate_limited");
                if reload.is_finished() {
                    break;
                }
            }
        });
    }
    assert_eq!(hermes.run_count(), sent + 1);
    // Token `n` is made at least `n` seconds after the call, so this one follows the last reload.
    let after_the_reloads = called.elapsed().as_secs() + 1;
    assert!(dripped(stream).any(|number| number == after_the_reloads));
}

#[test]
fn hup_reloads() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    guard.signal(Signal::HUP);
    guard.await_log(&["reloaded"]);
    guard.send(&v2("r", event(1))).is(202, "accepted");
}

#[test]
fn a_bad_file_changes_nothing_and_shows_until_it_is_mended() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    guard.configure("[routes.r]\nrate = 'fast'\n[routes.new]");
    guard.await_metric("config_reload_success", 0);
    guard.await_log(&["reload failed", "routes.r.rate"]);
    guard.cli("reload").exits(78).says("is not a rate");
    guard.cli("status").exits(0).says("the last reload FAILED");
    guard.send(&v2("r", event(1))).is(202, "accepted");
    guard.send(&v2("new", event(2))).is(404, "unknown_route");

    guard.write("guard.toml", guard.read("guard.toml") + "[unclosed");
    guard.cli("reload").exits(78).says("this is not TOML");
    guard.cli("health").exits(0);

    guard.configure("[routes.r]\n[routes.new]");
    guard.await_metric("config_reload_success", 1);
    guard.send(&v2("new", event(2))).is(202, "accepted");
}

#[test]
fn a_setting_that_needs_a_restart_is_named() {
    let guard = Guard::start(&Mock::start(), "[routes.r]");
    guard.configure("threads = 3\nstore.engine = 'memory'\n[routes.r]");
    guard.cli("reload").exits(1).says("changing threads, store needs a restart");
    guard.configure("state_dir = 'elsewhere'\n[routes.r]");
    guard.cli("reload").exits(1).says("state_dir needs a restart");
}

#[test]
fn fewer_cores_are_no_change_of_the_configuration() {
    let guard = Guard::new(&Mock::start(), "");
    guard.configure_verbatim("");
    guard.run();
    let mut one = rustix::thread::CpuSet::new();
    one.set(rustix::thread::sched_getcpu());
    for thread in std::fs::read_dir(format!("/proc/{}/task", guard.pid().as_raw_nonzero())).unwrap() {
        let id = thread.unwrap().file_name().to_str().unwrap().parse().unwrap();
        // A thread may have ended meanwhile.
        let _ = rustix::thread::sched_setaffinity(rustix::process::Pid::from_raw(id), &one);
    }
    guard.cli("reload").exits(0);
}

#[test]
fn a_secret_is_taken_up_when_kubernetes_swaps_its_symlink() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "[routes.r]\nsecret = { file = 'secret' }");
    guard.write("..v1/secret", SECRET);
    guard.write("..v2/secret", OTHER_SECRET);
    symlink("..v1", guard.path("..data")).unwrap();
    symlink("..data/secret", guard.path("secret")).unwrap();
    guard.run();
    guard.send(&v2("r", event(1))).is(202, "accepted");

    symlink("..v2", guard.path("..data_tmp")).unwrap();
    fs::rename(guard.path("..data_tmp"), guard.path("..data")).unwrap();
    guard.await_log(&["reloaded"]);
    guard.send(&v2("r", event(2))).is(401, "bad_signature");
    guard.send(&Sender::new("hermes-v2").secret(OTHER_SECRET).sign("r", event(2))).is(202, "accepted");
}

#[test]
fn a_new_certificate_is_served_to_new_connections_while_old_ones_go_on() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "listen.tls = { cert = 'cert.pem', key = 'key.pem' }\n[routes.r]");
    let install = |authority: Authority| {
        guard.write("root.crt", authority.root);
        guard.write("cert.pem", authority.cert);
        guard.write("key.pem", authority.key);
    };
    install(Authority::generate());
    guard.run();
    let mut old = guard.connect();
    old.write(v2("r", event(1)).bytes()).answer().is(202, "accepted");

    install(Authority::generate());
    guard.await_log(&["reloaded"]);
    guard.connect().write(v2("r", event(2)).bytes()).answer().is(202, "accepted");
    old.write(v2("r", event(3)).bytes()).answer().is(202, "accepted");
}

#[test]
fn raising_the_tolerance_does_not_let_an_old_request_in_again() {
    let hermes = Mock::start();
    let guard = on_a_fake_clock(&hermes, "[routes.r]\ntolerance = '2m'");
    let hook = v2("r", event(1));
    guard.send(&hook.id("first")).is(202, "accepted");
    // Past the tolerance, and the margin by which a signature outlives it. A running guard would
    // doubt the jump, and let nothing expire.
    guard.stop();
    set_clock(&guard, "+200");
    guard.run();
    guard.send(&hook.id("second")).is(401, "stale_timestamp");
    guard.configure("[routes.r]\ntolerance = '8h'");
    guard.cli("reload").exits(0);
    guard.send(&hook.id("second")).is(409, "replay");
}

#[test]
fn a_secrets_count_of_uses_follows_it_through_a_rotation() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "routes.r.secret = { file = 'old' }");
    guard.write("old", SECRET);
    guard.write("new", "the-secret-that-comes-next");
    guard.run();
    let uses = || {
        let secrets = guard.status()["routes"][0]["secrets"].clone();
        json!(Vec::from_iter(
            secrets.as_array().unwrap().iter().map(|secret| [&secret["source"], &secret["uses"]])
        ))
    };
    guard.send(&v2("r", event(1))).is(202, "accepted");
    guard.send(&v2("r", event(2))).is(202, "accepted");

    guard.reconfigure("routes.r.secret = [{ file = 'new' }, { file = 'old' }]");
    assert_eq!(uses(), json!([["file new", 0], ["file old", 2]]));
    guard
        .send(&Sender::new("hermes-v2").secret("the-secret-that-comes-next").sign("r", event(3)))
        .is(202, "accepted");
    let said = guard.cli("status").exits(0).says("file old").text();
    assert!(!said.contains(SECRET));
    guard.reconfigure("routes.r.secret = { file = 'new' }");
    assert_eq!(uses(), json!([["file new", 1]]));
    guard.write("new", "another-secret-in-the-same-file");
    guard.cli("reload").exits(0);
    assert_eq!(uses(), json!([["file new", 0]]));
}
