//! Hermes says 502 for a `deliver_only` target, and the store is away just then.

use std::os::unix::fs::MetadataExt;

use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

use crate::queue::{QUEUED, enqueue};
use crate::support::*;

const LEASE: f64 = 10.0;

fn deliver_only() -> Mock {
    let hermes = Mock::start();
    hermes.rule(|_| Act::Deliver);
    hermes
}

#[test]
fn a_502_outlasts_an_outage_of_redis_that_is_longer_than_the_lease() {
    let (hermes, redis) = (deliver_only(), Redis::start());
    let config = format!("{QUEUED}[routes.r]\n{}", redis.store());
    let guards = [(); 2].map(|()| Guard::start(&hermes, &config));
    hermes.script([Act::FailDeliverySlowly; 2]);
    let direct = v2("r", event(100)).id("a");
    let mut wire = guards[0].connect();
    wire.write(direct.bytes());
    enqueue(&guards[0], [0]);
    hermes.await_requests(2);
    redis.kill();
    hermes.release();
    wire.answer().is(502, "error");
    let_pass(LEASE + 1.0);
    redis.run(&[]);
    wait_for("a 2xx", || Some(guards[1].send(&direct)).filter(Answer::is_success)).is(200, "delivered");
    guards[1].await_state("e0", "delivered");
    assert_eq!(hermes.run_count(), 2);
}

#[test]
fn a_502_from_a_replica_that_was_cut_off_undoes_the_duplicate_that_another_got() {
    let (hermes, redis) = (deliver_only(), Redis::start());
    let link = Link::to(redis.port.address, f64::MAX);
    let store = redis.store().replace(&redis.port.number(), &link.port.number());
    let cut_off = Guard::start(&hermes, &format!("{QUEUED}{store}"));
    hermes.script([Act::FailDeliverySlowly]);
    enqueue(&cut_off, [0]);
    hermes.await_requests(1);
    link.set_cut(true);
    hermes.release();
    let other = Guard::start(&hermes, &format!("{QUEUED}{}", redis.store()));
    other.await_log(&["attempt", "duplicate"]);
    link.set_cut(false);
    assert_eq!(hermes.await_runs(1), [0]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_verdict_outlasts_a_disk_that_takes_no_writes_and_a_kill() {
    for (act, requests) in [(Act::FailDeliverySlowly, 2), (Act::Stall, 1)] {
        let hermes = deliver_only();
        let guard = Guard::start(&hermes, QUEUED);
        hermes.script([act]);
        enqueue(&guard, [0]);
        hermes.await_requests(1);
        let no_room = Rlimit { current: Some(0), ..getrlimit(Resource::Fsize) };
        prlimit(Some(guard.pid()), Resource::Fsize, no_room).unwrap();
        hermes.release();
        let note = || {
            let mut files = guard.path("state").read_dir().unwrap().flatten();
            files.find(|file| file.file_name().to_string_lossy().starts_with("unrecorded."))
        };
        eventually("the verdict to be noted", || note().is_some());
        assert_eq!(note().unwrap().metadata().unwrap().mode() & 0o777, 0o600);
        guard.kill();
        guard.run();
        guard.await_state("e0", "delivered");
        assert_eq!((hermes.run_count(), hermes.requests().len()), (1, requests));
        assert!(note().is_none());
    }
}
