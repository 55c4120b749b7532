//! Sentinel, Redis Cluster, and waiting for replicas.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use super::large;
use crate::queue::{QUEUED, enqueue, hook};
use crate::support::*;

/// Until a test asks for a failover, so that a busy machine causes none.
const NEVER: &str = "600000";

struct Sentinel {
    _process: Process,
    port: Port,
    _dir: tempfile::TempDir,
}

impl Sentinel {
    fn start(primary: &Redis, more: &str) -> Self {
        let (port, dir) = (Port::reserve(), tempfile::tempdir().unwrap());
        let config = format!(
            "bind 127.0.0.1\nport {}\nsentinel monitor main 127.0.0.1 {} 1\n\
             sentinel down-after-milliseconds main {NEVER}\nsentinel failover-timeout main 3000\n{more}",
            port.number(),
            primary.port.number()
        );
        std::fs::write(dir.path().join("sentinel.conf"), config).unwrap();
        let mut command = Command::new("redis-server");
        command.args(["sentinel.conf", "--sentinel"]).current_dir(&dir).stdout(Stdio::null());
        let _process = Process::spawn(&mut command);
        eventually("Sentinel to listen", || port.is_open());
        Self { _process, port, _dir: dir }
    }

    /// Has it promote `replica` in place of the dead `primary`, which then follows that.
    fn fail_over(&self, primary: &Redis, replica: &Redis) {
        self.query("SENTINEL SET main down-after-milliseconds 2000");
        let port = replica.port.number();
        eventually("a new primary", || self.query("SENTINEL GET-MASTER-ADDR-BY-NAME main").contains(&port));
        self.query(&format!("SENTINEL SET main down-after-milliseconds {NEVER}"));
        follow(primary, replica);
    }

    fn query(&self, line: &str) -> String {
        format!("{:?}", query_redis::<redis::Value>(self.port.address, line))
    }
}

/// A cluster's node, with the port of its bus.
struct Node(Redis, Port);

impl Node {
    fn run(&self) {
        let options = [
            ["--cluster-enabled", "yes"],
            ["--cluster-port", &self.1.number()],
            ["--cluster-node-timeout", NEVER],
            ["--cluster-replica-validity-factor", "0"],
            ["--repl-diskless-sync-delay", "0"],
        ];
        self.0.run(&options.concat());
    }
}

/// Three primaries, of which the first has the store's slot, and last that one's replica.
fn cluster() -> [Node; 4] {
    let nodes = [(); 4].map(|()| Node(Redis::stopped(), Port::reserve()));
    nodes.iter().for_each(Node::run);
    let [first, second, third, replica] = nodes.each_ref().map(|node| &node.0);
    let slot: u16 = first.query("CLUSTER KEYSLOT hermes-guard");
    for (redis, from, to) in [(first, slot, slot), (second, 0, slot - 1), (third, slot + 1, 16383)] {
        redis.query::<()>(&format!("CLUSTER ADDSLOTSRANGE {from} {to}"));
    }
    for (n, node) in nodes.iter().enumerate() {
        node.0.query::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", n + 1));
    }
    for (node, Node(other, bus)) in nodes.iter().flat_map(|node| nodes.iter().map(move |other| (node, other)))
    {
        node.0.query::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {}", other.port.number(), bus.number()));
    }
    let id: String = first.query("CLUSTER MYID");
    eventually("the nodes to meet", || replica.query::<String>("CLUSTER NODES").contains(&id));
    replica.query::<()>(&format!("CLUSTER REPLICATE {id}"));
    eventually("the cluster to form", || {
        nodes.iter().all(|Node(node, _)| {
            node.query::<String>("CLUSTER INFO").contains("cluster_state:ok")
                && node.query::<String>("CLUSTER NODES").contains(&format!("slave {id}"))
        })
    });
    await_sync(replica);
    nodes
}

fn cluster_store(node: &Node) -> String {
    format!("{}cluster = true\n", node.0.store())
}

fn replicated() -> (Redis, Redis) {
    let (primary, replica) = (Redis::stopped(), Redis::stopped());
    primary.run(&["--repl-diskless-sync-delay", "0"]);
    follow(&replica, &primary);
    (primary, replica)
}

fn follow(replica: &Redis, primary: &Redis) {
    replica.run(&["--repl-diskless-sync-delay", "0", "--replicaof", "127.0.0.1", &primary.port.number()]);
    await_sync(replica);
}

fn await_sync(replica: &Redis) {
    eventually("the replica to catch up", || replica.info("master_link_status") == "up");
}

fn ready(hermes: &Mock, config: &str) -> Guard {
    let guard = Guard::start(hermes, config);
    eventually("the guard to be ready", || guard.admin_get("/readyz").status == 200);
    guard
}

/// Has two guards queue events while the replica falls behind, kills the primary, and calls `fail_over`.
/// A sender never sends again what got a 2xx. Returns how many events did, and how many of those never ran.
fn lost_in_failover(store: &str, primary: &Redis, replica: &Redis, fail_over: impl Fn()) -> (usize, usize) {
    let hermes = Mock::start();
    let guards = [(); 2].map(|()| ready(&hermes, &format!("{QUEUED}{store}")));
    eventually("the queue to pause", || guards[0].cli("pause").code == Some(0));
    let (next, answers, accepted) = (AtomicUsize::new(0), AtomicUsize::new(0), AtomicUsize::new(0));
    let is_over = AtomicBool::new(false);
    let await_more = |what, count: &AtomicUsize| {
        let goal = count.load(Relaxed) + 40;
        eventually(what, || count.load(Relaxed) >= goal);
    };
    let send = |sender: usize| {
        while !is_over.load(Relaxed) && next.load(Relaxed) < 5000 {
            let hook = hook(next.fetch_add(1, Relaxed));
            eventually("a 2xx", || {
                let answer = guards[sender % 2].send(&hook);
                answers.fetch_add(1, Relaxed);
                answer.is_success()
            });
            accepted.fetch_add(1, Relaxed);
            let_pass(0.05);
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| at_once(4, send));
        await_more("events before the lag", &accepted);
        replica.signal(Signal::STOP);
        // Or it would find all that it has missed in its socket.
        primary.query::<()>("CLIENT KILL TYPE replica");
        await_more("answers during the lag", &answers);
        primary.kill();
        replica.signal(Signal::CONT);
        fail_over();
        await_more("events after the failover", &accepted);
        is_over.store(true, Relaxed);
    });
    eventually("the queue to resume", || guards[1].cli("resume").code == Some(0));
    guards[1].await_metric("queue_depth route=q", 0);
    let ran = BTreeSet::from_iter(hermes.runs().iter().map(|run| run.json()["n"].as_u64().unwrap()));
    assert_eq!(ran.len(), hermes.run_count(), "an event ran twice");
    let accepted = accepted.into_inner();
    (accepted, accepted - ran.len())
}

fn lost_under_sentinel(wait_replicas: u32) -> (usize, usize) {
    let ((primary, replica), gone) = (replicated(), Port::reserve());
    let sentinel = Sentinel::start(&primary, "");
    eventually("Sentinel to know the replica", || sentinel.query("SENTINEL REPLICAS main").contains("ok"));
    let store = format!(
        "[store]
         engine = 'redis'
         url = ['redis://{}', 'redis://{}']
         sentinel.primary = 'main'
         wait_replicas = {wait_replicas}",
        gone.address, sentinel.port.address
    );
    lost_in_failover(&store, &primary, &replica, || sentinel.fail_over(&primary, &replica))
}

#[test]
fn no_acknowledged_event_is_lost_when_sentinel_promotes_a_replica_that_lagged() {
    let (accepted, lost) = lost_under_sentinel(1);
    assert_eq!(lost, 0, "of {accepted}");
}

/// So the failover above is one that could lose events.
#[test]
fn without_wait_replicas_the_same_failover_loses_events() {
    let (accepted, lost) = lost_under_sentinel(0);
    assert!(lost >= 30, "{lost} of {accepted}");
}

#[test]
fn no_acknowledged_event_is_lost_when_a_cluster_promotes_a_replica_that_lagged() {
    let nodes = cluster();
    let [primary, .., replica] = &nodes;
    // The only node that is configured is the one that dies.
    let store = format!("{}wait_replicas = 1", cluster_store(primary));
    let (accepted, lost) = lost_in_failover(&store, &primary.0, &replica.0, || {
        let set_timeout = |milliseconds| {
            for Node(node, _) in &nodes[1..] {
                node.query::<()>(&format!("CONFIG SET cluster-node-timeout {milliseconds}"));
            }
        };
        set_timeout("2000");
        eventually("a new primary", || replica.0.info("role") == "master");
        set_timeout(NEVER);
        let guard = Guard::new(&Mock::stopped(), &cluster_store(&nodes[1]));
        eventually("the cluster to serve", || guard.cli("deliveries list").code == Some(0));
        primary.run();
    });
    assert_eq!(lost, 0, "of {accepted}");
}

/// With queues that are draining, and a direct route, while Hermes misbehaves.
#[test]
fn no_event_runs_twice_when_the_primary_dies_with_attempts_in_flight() {
    let (hermes, (primary, replica)) = (Mock::start(), replicated());
    let sentinel = Sentinel::start(&primary, "");
    eventually("Sentinel to know the replica", || sentinel.query("SENTINEL REPLICAS main").contains("ok"));
    let routes = crash::CONFIG.replace("r3 = {}", "r3 = { delivery = 'direct' }");
    let store = format!("url = 'redis://{}'\nsentinel.primary = 'main'", sentinel.port.address);
    let config = format!("{routes}\n[store]\nengine = 'redis'\nwait_replicas = 1\n{store}");
    let guards = [(); 2].map(|()| ready(&hermes, &config));
    crash::run_events(&hermes, &guards, 400, &[200, 202, 429, 500, 502, 503, 504], 1, |_, _| {
        replica.signal(Signal::STOP);
        primary.query::<()>("CLIENT KILL TYPE replica");
        let_pass(0.3);
        primary.kill();
        replica.signal(Signal::CONT);
        sentinel.fail_over(&primary, &replica);
    });
}

#[test]
fn a_cluster_is_found_from_any_node_and_serves_all_that_one_server_does() {
    let (hermes, nodes) = (Mock::start(), cluster());
    let config =
        format!("{QUEUED}max_body = '2MiB'\n[routes.r]\nrate = '1/day'\n{}", cluster_store(&nodes[1]));
    let guard = ready(&hermes, &config);
    guard.send(&large(0, 1_500_000)).is(200, "queued");
    guard.await_state("e0", "delivered");
    guard.send(&v2("r", event(1))).is(202, "accepted");
    guard.send(&v2("r", event(2))).is(429, "rate_limited");
    assert_eq!(guard.deliveries("").len(), 3);
    eventually("the history", || guard.outcomes("").contains(&"rate_limited".into()));
    guard.cli("store backup backup.db").exits(0);
    eventually("a warning", || guard.cli("doctor").text().contains("a failover can lose events"));
    assert_eq!([&nodes[1], &nodes[2]].map(|node| node.0.query::<u32>("DBSIZE")), [0, 0]);
    Guard::new(&hermes, &nodes[0].0.store()).cli("doctor").says("set store.cluster = true");
}

#[test]
fn a_duplicate_of_a_queued_event_waits_for_the_replicas_too() {
    let (hermes, (primary, replica)) = (Mock::stopped(), replicated());
    // It has no maintenance by which to learn of the lag.
    let config = format!("{QUEUED}{}wait_replicas = 1", primary.store());
    let guard = crate::clock::without_timers(Guard::new(&hermes, &config));
    guard.run();
    eventually("the queue to pause", || guard.cli("pause").code == Some(0));
    enqueue(&guard, [0]);
    guard.send(&hook(0)).is(200, "duplicate");
    // It writes nothing, and cannot tell whether the replica has what it finds.
    replica.signal(Signal::STOP);
    guard.send(&hook(0)).is(503, "store_unavailable");
}

#[test]
fn while_replicas_are_missing_nothing_is_written_and_the_guard_says_why() {
    let (hermes, (primary, replica)) = (Mock::start(), replicated());
    let guard = ready(&hermes, &format!("[routes.r]\n{QUEUED}{}wait_replicas = 1", primary.store()));
    replica.kill();
    eventually("the guard to be unready", || guard.admin_get("/readyz").status == 503);
    guard.send(&hook(0)).is(503, "store_unavailable");
    guard.send(&v2("r", event(1))).is(503, "store_unavailable");
    assert_eq!(primary.query::<Vec<String>>("KEYS *:delivery:*"), [""; 0]);
    guard.cli("status").says("store.wait_replicas is 1");
    guard.cli("doctor").exits(1).says("every event gets 503");
    let elsewhere = Guard::new(&hermes, "");
    let copy = format!("store copy --to {}", elsewhere.path("guard.toml").display());
    guard.cli(&copy).exits(1).says("a guard is running");
    follow(&replica, &primary);
    eventually("a 2xx", || guard.send(&hook(0)).is_success());
    assert_eq!(hermes.await_runs(1), [0]);
}

#[test]
fn sentinel_and_the_primary_can_each_have_a_password() {
    let (hermes, primary) = (Mock::start(), Redis::stopped());
    primary.run(&["--requirepass", "of-the-primary"]);
    let sentinel =
        Sentinel::start(&primary, "sentinel auth-pass main of-the-primary\nrequirepass of-sentinel");
    let config = format!(
        "[routes.r]
         [store]
         engine = 'redis'
         url = 'redis://:of-sentinel@{}/3'
         sentinel = {{ primary = 'main', password.value = 'of-the-primary' }}",
        sentinel.port.address
    );
    let guard = ready(&hermes, &config);
    guard.send(&v2("r", event(0))).is(202, "accepted");
    assert!(!["of-sentinel", "of-the-primary"].iter().any(|password| guard.log().contains(password)));
    guard.stop();
    guard.configure(&config.replace("sentinel = ", "# ").replace("/3", ""));
    guard.cli("doctor").exits(1).says("leads to a Sentinel");
}

#[test]
fn settings_that_contradict_each_other_are_refused_with_the_fix() {
    for (settings, message) in [
        ("url = ['redis://a', 'redis://b']", "set `sentinel` or `cluster`"),
        ("url = []", "write a URL like"),
        ("url = 'redis://a'\nsentinel = 'main'", "write { primary = \"NAME\" }"),
        ("url = 'redis://a'\nsentinel.primary = 'main'\ncluster = true", "a cluster has no Sentinels"),
        ("url = 'redis://a'\nsentinel = { primary = 'main', username = 'u' }", "needs a `password`"),
        ("url = ['redis://:x@a', 'redis://:y@b']\ncluster = true", "all with the same password"),
        ("url = ['redis://:x@a', 'redis://:y@b']\nsentinel.primary = 'main'", "all with the same password"),
        ("url = 'redis://a'\nwait_replicas = -1", "wait_replicas"),
    ] {
        let guard = Guard::new(&Mock::stopped(), &format!("[store]\nengine = 'redis'\n{settings}"));
        guard.cli("check").exits(78).says(message);
    }
}

#[test]
fn doctor_names_the_setting_that_keeps_the_store_away_even_for_a_restricted_user() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    redis.query::<()>("ACL SETUSER guard on >password ~hermes-guard:* +@all -@dangerous +role");
    let sentinel = Sentinel::start(&redis, "");
    let [direct, through] = [redis.port.address, sentinel.port.address];
    let restricted = format!("url = 'redis://guard:password@{direct}'");
    let primary = "username = 'guard', password.value = 'password'";
    for (settings, fix) in [
        (format!("{restricted}\nprefix = 'other'"), "have the keys of store.prefix"),
        (format!("{restricted}\nwait_replicas = 1"), "every event gets 503"),
        (format!("{restricted}\ncluster = true"), "remove store.cluster"),
        (format!("{restricted}\nsentinel.primary = 'main'"), "the Sentinels' addresses"),
        (format!("url = 'redis://guard:wrong@{direct}'"), "correct the password"),
        (format!("url = 'redis://{through}'\nsentinel.primary = 'mian'"), "set store.sentinel.primary"),
        (
            format!("url = 'redis://{through}'\nsentinel = {{ primary = 'main', {primary} }}"),
            "may not run INFO",
        ),
    ] {
        Guard::new(&hermes, &format!("[store]\nengine = 'redis'\n{settings}")).cli("doctor").says(fix);
    }
}
