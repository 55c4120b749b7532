//! Will this Redis keep what it is given?

use std::cmp::Ordering;

use redis::InfoDict;

use super::{Finding, problem, warning};
use crate::runtime::block_on;
use crate::store::{self, RedisReport, RedisSettings};

/// By a part of the error, in lower case. The first that matches wins.
const FIXES: [(&str, &str); 13] = [
    ("not found in sentinel", "set store.sentinel.primary to the name by which Sentinel monitors it"),
    ("sentinel node", "give store.url the Sentinels' addresses, or remove store.sentinel"),
    ("cluster support disabled", "remove store.cluster"),
    ("unknown command", "if store.url leads to a Sentinel, set store.sentinel = { primary = \"NAME\" }"),
    ("crossslot", "store.url leads to a node of a cluster, so set store.cluster = true"),
    ("'role'", "add +role to the ACL of Redis's user"),
    ("noperm", "let Redis's user have the keys of store.prefix, and the commands +@all -@dangerous +role"),
    ("auth", "correct the password in store.url, or for a primary under Sentinel in store.sentinel"),
    ("wrongpass", "correct the password in store.url, or for a primary under Sentinel in store.sentinel"),
    ("certificate", "set store.ca_file to the authority that signed Redis's certificate"),
    ("reset by peer", "if Redis speaks TLS, write rediss:// in store.url"),
    ("in time", "start Redis, or correct store.url; rediss:// is only for a Redis that speaks TLS"),
    ("ask:", "finish moving the store's slot"),
];

pub(super) fn examine(settings: &RedisSettings) -> Vec<Finding> {
    let report = block_on(settings.report()).unwrap_or_else(|error| Err(error.into()));
    let RedisReport { access, replicas, info, appendfsync } = match report {
        Ok(report) => report,
        Err(error) => return vec![unreachable(&error)],
    };
    if let Err(error) = access {
        return vec![unreachable(&error)];
    }
    let mut findings = match info {
        Some(info) => durability(&info, appendfsync),
        None => {
            let what = "this Redis user may not run INFO, so Redis's settings cannot be checked";
            let fix = "see that it has appendonly yes, appendfsync always and maxmemory-policy noeviction";
            vec![warning("redis", what, fix)]
        }
    };
    findings.extend(replicas.and_then(|replicas| replication(settings.wait_replicas, replicas)));
    findings
}

fn unreachable(error: &store::Error) -> Finding {
    let text = error.to_string().to_lowercase();
    let fix = FIXES.iter().find(|(part, _)| text.contains(part));
    let fix = fix.map_or("start Redis, or correct store.url", |(_, fix)| fix);
    problem("redis", format!("the store cannot be reached: {error}"), fix)
}

fn durability(info: &InfoDict, appendfsync: Option<String>) -> Vec<Finding> {
    let setting = |name| info.get::<String>(name).unwrap_or_default();
    let mut findings = Vec::new();
    let policy = setting("maxmemory_policy");
    if policy != "noeviction" {
        let what = format!(
            "Redis's maxmemory-policy is {policy}, so when full it forgets deliveries, and replays run"
        );
        findings.push(problem("redis", what, "set maxmemory-policy noeviction"));
    }
    let durable = "set appendonly yes and appendfsync always";
    match (&*setting("aof_enabled"), appendfsync) {
        ("1", Some(fsync)) if fsync == "always" => {}
        ("1", Some(fsync)) => {
            let what = format!(
                "Redis's appendfsync is {fsync}, so a crash of its machine loses events that were answered 2xx"
            );
            findings.push(problem("redis", what, durable));
        }
        ("1", None) => findings.push(warning("redis", "Redis does not tell its appendfsync", durable)),
        _ => findings.push(problem(
            "redis",
            "Redis has appendonly off, so a restart loses queued events and forgets deliveries",
            durable,
        )),
    }
    if setting("role") != "master" {
        findings.push(problem(
            "redis",
            "store.url leads to a replica, which takes no writes",
            "give the primary's address",
        ));
    }
    findings
}

fn replication(wanted: u32, replicas: u32) -> Option<Finding> {
    let state = format!("store.wait_replicas is {wanted}, and {replicas} of Redis's replicas answer");
    match wanted.cmp(&replicas) {
        Ordering::Equal => None,
        Ordering::Greater => {
            let what = format!("{state}, so every event gets 503");
            Some(problem("redis", what, "bring the replicas back, or lower store.wait_replicas"))
        }
        Ordering::Less => {
            let what = format!("{state}, so a failover can lose events that were answered 2xx");
            Some(warning("redis", what, "set store.wait_replicas to the number of replicas"))
        }
    }
}
