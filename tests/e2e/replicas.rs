//! Several guards as one, on a real Redis.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use crate::clock::without_timers;
use crate::queue::{QUEUED, enqueue, hook};
use crate::support::*;

fn replicas(hermes: &Mock, redis: &Redis, config: &str) -> [Guard; 3] {
    [(); 3].map(|()| replica(hermes, &format!("{config}\n{}", redis.store())))
}

fn replica(hermes: &Mock, config: &str) -> Guard {
    let guard = Guard::start(hermes, config);
    await_readiness(&guard, 200);
    guard
}

#[track_caller]
fn await_readiness(guard: &Guard, status: u16) {
    eventually("/readyz to change", || guard.admin_get("/readyz").status == status);
}

#[test]
fn one_event_sent_to_all_makes_one_forward_and_each_refuses_its_replay() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let guards = replicas(&hermes, &redis, "[routes.r]");
    for n in 0..10 {
        let hook = v2("r", event(n)).id(&n.to_string());
        let answers = at_once(9, |copy| guards[copy % 3].send(&hook));
        assert_eq!((count(&answers, "accepted"), count(&answers, "duplicate")), (1, 8));
        for guard in &guards {
            guard.send(&hook.id("new")).is(409, "replay");
        }
    }
    assert_eq!(hermes.requests().len(), 10);
}

#[test]
fn thirty_a_minute_admits_thirty_of_ninety_spread_over_the_replicas() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let guards = replicas(&hermes, &redis, "[routes]\nminute.rate = '30/min'\nday.rate = '30/day'");
    let burst = |route| {
        let answers = at_once(90, |n| guards[n % 3].send(&v2(route, event(n))));
        let admitted = count(&answers, "accepted");
        assert_eq!(count(&answers, "rate_limited"), 90 - admitted, "{answers:?}");
        admitted
    };
    let start = std::time::Instant::now();
    let admitted = burst("minute");
    let refilled = start.elapsed().as_secs() as usize / 2;
    assert!((30..=30 + refilled).contains(&admitted), "{admitted}");
    assert_eq!(burst("day"), 30);
}

#[test]
fn a_forward_whose_replica_died_is_retried_by_another_under_the_same_id() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let guards = replicas(&hermes, &redis, "hermes.timeout = '3s'\n[routes.r]");
    hermes.script([Act::Stall]);
    let hook = v2("r", event(1)).id("a");
    let mut wire = guards[0].connect();
    wire.write(hook.bytes());
    hermes.await_requests(1);
    guards[0].kill();
    let answer = wait_for("a 2xx", || Some(guards[1].send(&hook)).filter(Answer::is_success));
    answer.is(200, "duplicate");
    assert_eq!(hermes.run_count(), 1);
}

#[test]
fn another_replica_takes_over_a_dead_ones_queue_in_order() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let config = format!("{QUEUED}{}", redis.store());
    let first = replica(&hermes, &config);
    hermes.script([Act::Accept, Act::Stall]);
    enqueue(&first, 0..5);
    hermes.await_requests(2);
    let second = replica(&hermes, &config);
    enqueue(&second, 5..10);
    assert_eq!(hermes.requests().len(), 2, "a queue has one worker at a time");
    first.kill();
    assert_eq!(hermes.await_runs(10), Vec::from_iter(0..10));
}

#[test]
fn the_operators_commands_work_from_any_replica() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let [a, b, c] = &replicas(&hermes, &redis, QUEUED);
    a.cli("pause q").exits(0);
    for (n, guard) in [a, b, c].into_iter().enumerate() {
        guard.await_metric("queue_paused route=q", 1);
        enqueue(guard, [n]);
    }
    assert_eq!(b.deliveries("--state waiting").len(), 3);
    c.cli("deliveries show q e0 --body").exits(0).says(&event(0));
    b.cli("deliveries forget q e1").exits(0);
    c.cli("resume").exits(0);
    a.await_state("e2", "delivered");
    b.stop();
    b.cli("deliveries retry q e0").exits(0);
    assert_eq!(hermes.await_runs(3), [0, 2, 0]);
}

#[test]
fn unauthenticated_traffic_never_touches_redis() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    // Without its periodic checks, whose number would depend on how long the requests take.
    let config = format!("[routes.r]\nrate = '30/min'\n{}", redis.store());
    let guard = without_timers(Guard::new(&hermes, &config));
    guard.run();
    await_readiness(&guard, 200);
    let commands = || {
        let info: redis::InfoDict = redis.query("INFO stats");
        info.get::<usize>("total_commands_processed").unwrap()
    };
    let before = commands();
    for n in 0..500 {
        guard.send(&v2("r", "{}").with_body(event(n)).id(&n.to_string())).is(401, "bad_signature");
        guard.send(&Hook::unsigned("r", event(n))).is(401, "missing_signature");
    }
    // The bound allows for what the guard does once, just after its start.
    let used = commands() - before;
    assert!(used < 50, "{used} commands");
    guard.send(&v2("r", event(0))).is(202, "accepted");
}

#[test]
fn without_redis_authentic_requests_get_503_and_service_resumes_by_itself() {
    let (hermes, redis) = (Mock::start(), Redis::stopped());
    let guard = Guard::start(&hermes, &format!("[routes.r]\n{QUEUED}{}", redis.store()));
    let outage = |n: usize, end: &dyn Fn()| {
        let direct = v2("r", event(100 + n)).id(&n.to_string());
        guard.send(&direct).is(503, "store_unavailable");
        guard.send(&hook(n)).is(503, "store_unavailable");
        guard.send(&direct.with_body("{}")).is(401, "bad_signature");
        await_readiness(&guard, 503);
        assert_eq!(guard.admin_get("/healthz").status, 200);
        guard.await_metric("store_up", 0);
        assert_eq!(hermes.run_count(), 2 * n);

        end();
        await_readiness(&guard, 200);
        for request in [direct, hook(n)] {
            eventually("a 2xx", || guard.send(&request).is_success());
        }
        guard.await_state(&format!("e{n}"), "delivered");
        assert_eq!(hermes.run_count(), 2 * n + 2);
    };
    outage(0, &|| redis.run(&[]));
    redis.kill();
    outage(1, &|| redis.run(&[]));
    redis.signal(Signal::STOP);
    outage(2, &|| redis.signal(Signal::CONT));
    guard.send(&hook(0)).is(200, "duplicate");
}

#[test]
fn keys_carry_the_prefix_share_their_routes_slot_and_expire() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let config = |prefix| format!("[routes.r]\nrate = '30/min'\n{}prefix = '{prefix}'", redis.store());
    let hook = v2("r", event(1)).id("a");
    let blue = replica(&hermes, &config("blue"));
    blue.send(&hook).is(202, "accepted");
    // One key is the store's own, and no route's. It says whether the index is complete.
    eventually("the index's marker", || redis.query("EXISTS blue:{_upkeep}:probe"));
    drop(blue);
    let keys: Vec<Vec<u8>> = redis.query("KEYS *");
    let mut tags = Vec::new();
    for key in keys.iter().map(|key| String::from_utf8_lossy(key)) {
        assert!(key.starts_with("blue"), "{key}");
        tags.extend(key.split(['{', '}']).nth(1).map(String::from));
    }
    let (routes, others): (Vec<_>, Vec<_>) = tags.into_iter().partition(|tag| tag == "r");
    assert!(!routes.is_empty());
    assert_eq!(others, ["_upkeep"]);
    let info: redis::InfoDict = redis.query("INFO keyspace");
    let counts = info.get::<String>("db0").unwrap();
    let [total, expiring] = [1, 3].map(|n| counts.split(['=', ',']).nth(n).unwrap());
    assert_eq!(total, expiring, "{counts}");

    // Another prefix is another guard, which forwards what the first has seen.
    assert!(replica(&hermes, &config("green")).send(&hook).is_success());
    assert_eq!(hermes.requests().len(), 2);
}

#[test]
fn redis_is_reached_over_tls_with_a_password_that_is_never_logged() {
    let (hermes, redis, authority) = (Mock::start(), Redis::stopped(), Authority::generate());
    let (password, tls_port) = ("the-redis-password", Port::reserve());
    let store = "store = { engine = 'redis', url.env = 'REDIS_URL', ca_file = 'redis-ca.crt' }";
    let guard = Guard::new(&hermes, &format!("{store}\n[routes.r]"))
        .env("REDIS_URL", &format!("rediss://:{password}@{}", tls_port.address));
    guard.write("redis.crt", &authority.cert);
    guard.write("redis.key", &authority.key);
    let (cert, key) = (guard.path("redis.crt"), guard.path("redis.key"));
    redis.run(
        &[
            ["--requirepass", password],
            ["--tls-port", &tls_port.number()],
            ["--tls-cert-file", cert.to_str().unwrap()],
            ["--tls-key-file", key.to_str().unwrap()],
            ["--tls-auth-clients", "no"],
        ]
        .concat(),
    );

    guard.write("redis-ca.crt", Authority::generate().root);
    guard.run();
    guard.send(&v2("r", event(1))).is(503, "store_unavailable");
    guard.stop();
    guard.write("redis-ca.crt", &authority.root);
    guard.run();
    await_readiness(&guard, 200);
    guard.send(&v2("r", event(1))).is(202, "accepted");
    assert!(!guard.log().contains(password));
}

#[test]
fn no_event_is_lost_or_run_twice_while_replicas_and_redis_are_killed_at_random() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let guards = replicas(&hermes, &redis, crash::CONFIG);
    crash::run(&hermes, &guards, 8, |nth, rng| {
        if nth % 3 == 1 {
            redis.kill();
            redis.run(&[]);
        } else {
            let guard = &guards[rng.usize(..guards.len())];
            guard.kill();
            guard.run();
        }
    });
}

/// HAProxy as a TCP balancer that speaks the PROXY protocol and checks `/readyz`.
struct Balancer {
    _process: Process,
    port: Port,
    dir: tempfile::TempDir,
}

impl Balancer {
    fn start(guards: &[Guard]) -> Self {
        let (port, dir) = (Port::reserve(), tempfile::tempdir().unwrap());
        let mut config = format!(
            "global
               maxconn 100
               nbthread 1
               stats socket {}
             listen guards
               bind {}
               mode tcp
               option httpchk GET /readyz
               default-server send-proxy-v2 check inter 200ms fall 1 rise 1
               # No retries, which could hide a replica that closed its port too early.
               retries 0\n",
            dir.path().join("stats").display(),
            port.address,
        );
        for timeout in ["connect", "check", "client", "server"] {
            config += &format!("timeout {timeout} 60s\n");
        }
        for (n, guard) in guards.iter().enumerate() {
            config += &format!("server g{n} {} port {}\n", guard.address(), guard.admin.number());
        }
        fs::write(dir.path().join("haproxy.cfg"), config).unwrap();
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
        let mut command = Command::new("haproxy");
        command.env("PATH", path).args(["-db", "-q", "-f", "haproxy.cfg"]).current_dir(&dir);
        let _process = Process::spawn(&mut command);
        eventually("HAProxy to listen", || port.is_open());
        Self { _process, port, dir }
    }

    /// One column of the statistics of guard `n`.
    fn stat(&self, n: usize, name: &str) -> String {
        let mut stats = String::new();
        let mut socket = UnixStream::connect(self.dir.path().join("stats")).unwrap();
        socket.write_all(b"show stat\n").unwrap();
        socket.read_to_string(&mut stats).unwrap();
        let row = stats.lines().find(|line| line.starts_with(&format!("guards,g{n},")));
        let column = stats.split(',').position(|heading| heading == name);
        row.unwrap().split(',').nth(column.unwrap()).unwrap().into()
    }
}

#[test]
fn a_rolling_restart_behind_haproxy_fails_no_request() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    // The first replica sees its delay out, and the others have theirs cut short.
    let guards = ["5s", "10m", "10m"].map(|delay| {
        let config = format!(
            "listen = {{ proxy_protocol = true, trusted_proxies = ['127.0.0.1/32'] }}
             limits.drain_delay = '{delay}'
             [routes.r]
             {}",
            redis.store()
        );
        replica(&hermes, &config)
    });
    let balancer = Balancer::start(&guards);
    let sent = AtomicUsize::new(0);
    thread::scope(|scope| {
        let restarts = scope.spawn(|| {
            for (n, guard) in guards.iter().enumerate() {
                guard.signal(Signal::TERM);
                eventually("HAProxy to drop the replica", || balancer.stat(n, "status") == "DOWN");
                eventually("its connections to end", || balancer.stat(n, "scur") == "0");
                if n > 0 {
                    guard.signal(Signal::INT);
                }
                assert_eq!(guard.wait().code(), Some(0));
                guard.run();
                eventually("the replica to serve again", || {
                    guard.metric("requests_total outcome=accepted") > Some(0.0)
                });
            }
        });
        at_once(4, |_| {
            while !restarts.is_finished() {
                let request = v2("r", event(sent.fetch_add(1, Relaxed))).bytes();
                Wire::plain(balancer.port.address).write(request).answer().is(202, "accepted");
                let_pass(0.02);
            }
        });
    });
    assert_eq!(hermes.run_count(), sent.into_inner());
    assert!(guards.iter().all(|guard| guard.log().contains("accepted")));
}

#[test]
fn a_full_redis_takes_no_new_event_but_its_queue_still_drains() {
    let (hermes, redis) = (Mock::stopped(), Redis::start());
    let guard = replica(&hermes, &format!("{QUEUED}rate = '100/s'\n{}", redis.store()));
    enqueue(&guard, 0..3);
    redis.query::<()>("CONFIG SET maxmemory 1");
    guard.send(&hook(3)).is(503, "store_unavailable");
    hermes.run();
    assert_eq!(hermes.await_runs(3), [0, 1, 2]);
    guard.await_state("e2", "delivered");
    guard.cli("deliveries forget q e2").exits(0);
}

#[test]
fn a_redis_that_has_become_a_replica_makes_the_guard_unready() {
    let (hermes, redis, primary) = (Mock::start(), Redis::start(), Port::reserve());
    let guard = replica(&hermes, &redis.store());
    redis.query::<()>(&format!("REPLICAOF 127.0.0.1 {}", primary.number()));
    await_readiness(&guard, 503);
    redis.query::<()>("REPLICAOF NO ONE");
    await_readiness(&guard, 200);
}

#[test]
fn a_replica_on_which_the_route_is_direct_sends_what_another_left_queued() {
    let (hermes, down, redis) = (Mock::start(), Mock::stopped(), Redis::start());
    let _direct = replica(&hermes, &format!("[routes.q]\n{}", redis.store()));
    let queued = replica(&down, &format!("{QUEUED}{}", redis.store()));
    enqueue(&queued, [0]);
    queued.stop();
    assert_eq!(hermes.await_runs(1), [0]);
}
