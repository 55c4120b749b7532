//! Will this Redis keep what it is given?

use std::time::Duration;

use redis::InfoDict;

use super::{Finding, problem, warning};
use crate::store::{self, RedisSettings};

const TIMEOUT: Duration = Duration::from_secs(3);

pub(super) fn examine(settings: &RedisSettings) -> Vec<Finding> {
    inspect(settings).unwrap_or_else(|error| {
        vec![problem(
            "redis",
            format!("the store cannot be reached: {error}"),
            "start Redis, or correct store.url",
        )]
    })
}

fn inspect(settings: &RedisSettings) -> store::Result<Vec<Finding>> {
    let mut redis = settings.client()?.get_connection_with_timeout(TIMEOUT)?;
    redis.set_read_timeout(Some(TIMEOUT))?;
    redis::cmd("TIME").exec(&mut redis)?;
    let Ok(info) = redis::cmd("INFO").query::<InfoDict>(&mut redis) else {
        let what = "this Redis user may not run INFO, so Redis's settings cannot be checked";
        let fix = "see that it has appendonly yes, appendfsync always and maxmemory-policy noeviction";
        return Ok(vec![warning("redis", what, fix)]);
    };
    let setting = |name| info.get::<String>(name).unwrap_or_default();
    // Managed services often turn CONFIG off.
    let fsync = redis::cmd("CONFIG").arg(("GET", "appendfsync")).query::<(String, String)>(&mut redis);

    let mut findings = Vec::new();
    let policy = setting("maxmemory_policy");
    if policy != "noeviction" {
        let what = format!(
            "Redis's maxmemory-policy is {policy}, so when full it forgets deliveries, and replays run"
        );
        findings.push(problem("redis", what, "set maxmemory-policy noeviction"));
    }
    let durable = "set appendonly yes and appendfsync always";
    match (&*setting("aof_enabled"), fsync) {
        ("1", Ok((_, fsync))) if fsync == "always" => {}
        ("1", Ok((_, fsync))) => {
            let what = format!(
                "Redis's appendfsync is {fsync}, so a crash of its machine loses events that were answered 2xx"
            );
            findings.push(problem("redis", what, durable));
        }
        ("1", Err(_)) => findings.push(warning("redis", "Redis does not tell its appendfsync", durable)),
        _ => findings.push(problem(
            "redis",
            "Redis has appendonly off, so a restart loses queued events and forgets deliveries",
            durable,
        )),
    }
    if setting("cluster_enabled") == "1" {
        findings.push(problem(
            "redis",
            "Redis runs as a cluster, whose redirects the guard does not follow",
            "use a single primary",
        ));
    }
    if setting("role") != "master" {
        findings.push(problem(
            "redis",
            "store.url leads to a replica, which takes no writes",
            "give the primary's address",
        ));
    }
    Ok(findings)
}
