//! Will this Redis keep what it is given?

use std::cmp::Ordering;

use super::{Finding, problem, warning};
use crate::runtime::block_on;
use crate::store::{self, RedisReport, RedisSettings, Topology};

pub(super) fn examine(settings: &RedisSettings) -> Vec<Finding> {
    match ask(settings) {
        Ok(report) => judge(settings, report),
        Err(error) => {
            let what = format!("the store cannot be reached: {error}");
            vec![problem("redis", what, "start Redis, or correct store.url")]
        }
    }
}

fn ask(settings: &RedisSettings) -> store::Result<RedisReport> {
    block_on(settings.report())?
}

fn judge(settings: &RedisSettings, RedisReport { info, appendfsync }: RedisReport) -> Vec<Finding> {
    let Some(info) = info else {
        let what = "this Redis user may not run INFO, so Redis's settings cannot be checked";
        let fix = "see that it has appendonly yes, appendfsync always and maxmemory-policy noeviction";
        return vec![warning("redis", what, fix)];
    };
    let setting = |name| info.get::<String>(name).unwrap_or_default();
    if setting("redis_mode") == "sentinel" {
        let fix = "set store.sentinel = { primary = \"NAME\" }";
        return vec![problem("redis", "store.url leads to a Sentinel", fix)];
    }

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
    if setting("cluster_enabled") == "1" && settings.topology != Topology::Cluster {
        findings.push(problem("redis", "store.url leads to a node of a cluster", "set store.cluster = true"));
    }
    if setting("role") != "master" {
        findings.push(problem(
            "redis",
            "store.url leads to a replica, which takes no writes",
            "give the primary's address",
        ));
    }
    findings.extend(replication(settings.wait_replicas, info.get("connected_slaves").unwrap_or(0)));
    findings
}

fn replication(wanted: u32, replicas: u32) -> Option<Finding> {
    let state = format!("store.wait_replicas is {wanted}, and Redis's primary has {replicas}");
    match wanted.cmp(&replicas) {
        Ordering::Equal => None,
        Ordering::Greater => {
            let what = format!("{state}, so every event gets 503");
            Some(problem("redis", what, "bring the replicas back, or lower store.wait_replicas"))
        }
        Ordering::Less => {
            let what = format!("{state}, so a failover can lose events that were answered 2xx");
            Some(warning("redis", what, format!("set store.wait_replicas = {replicas}")))
        }
    }
}
