//! `[store]`

use secrecy::SecretString;

use super::reader::{Section, Value};
use super::secret;
use crate::store::{Primary, RedisSettings, Settings, Topology};
use crate::units;

const REDIS_KEYS: [&str; 6] = ["url", "prefix", "ca_file", "sentinel", "cluster", "wait_replicas"];

pub(super) fn read(section: &Section) -> Settings {
    let engines = [("sqlite", "sqlite"), ("memory", "memory"), ("redis", "redis"), ("valkey", "redis")];
    let engine = section.parse("engine", units::choice(&engines)).unwrap_or("sqlite");
    for (key, owner) in REDIS_KEYS.map(|key| (key, "redis")).into_iter().chain([("max_size", "memory")]) {
        if let Some(value) = section.value(key)
            && engine != owner
        {
            value.at.reject(format!("is only for engine = {owner:?}; set that, or remove this"));
        }
    }
    match engine {
        "memory" => {
            Settings::Memory { max_size: section.parse("max_size", units::size).unwrap_or(256 << 20) }
        }
        "redis" => redis(section).map_or(Settings::Sqlite, Settings::Redis),
        _ => Settings::Sqlite,
    }
}

fn redis(section: &Section) -> Option<RedisSettings> {
    let prefix = section.parse("prefix", |text| {
        let parts: Result<Vec<_>, _> = text.trim_end_matches(':').split(':').map(units::name).collect();
        parts.map(|parts| parts.join(":"))
    });
    let ca = section.value("ca_file").and_then(|path| path.at.read(&path.path()?));
    let wait_replicas = section.parse("wait_replicas", |text| units::whole_number(text, 0..=16)).unwrap_or(0);
    let topology = topology(section);
    let source = section.required("url", "\"redis://127.0.0.1:6379\"")?;
    let urls = source.items().iter().map(url).collect::<Option<Vec<_>>>()?;
    let settings = RedisSettings {
        urls,
        topology: topology?,
        prefix: prefix.unwrap_or_else(|| "hermes-guard".into()),
        ca,
        wait_replicas,
    };
    if settings.topology == Topology::Single && settings.urls.len() > 1 {
        return source
            .at
            .error("several URLs are Sentinels or a cluster's nodes; set `sentinel` or `cluster`");
    }
    let shape = match settings.topology {
        Topology::Single => "write a URL like \"redis://:PASSWORD@HOST:6379/0\"",
        Topology::Sentinel(_) => {
            "write URLs like \"redis://:PASSWORD@HOST:26379\", all with the same password"
        }
        Topology::Cluster => "write URLs like \"redis://:PASSWORD@HOST:6379\", all with the same password",
    };
    let for_ca = if settings.ca.is_some() { "; `ca_file` needs rediss:// and a PEM file" } else { "" };
    let checked = settings.check().map_err(|_| format!("{shape}{for_ca}"));
    source.at.check(checked.map(|()| settings))
}

fn url(source: &Value) -> Option<SecretString> {
    match source.raw().as_str() {
        Some(url) => {
            let has_password = url::Url::parse(url.trim()).is_ok_and(|url| url.password().is_some());
            let url = url.trim().into();
            if has_password {
                source.at.note_secret();
                source.at.conceal(&url);
            }
            Some(url)
        }
        None => secret::single(source, &secret::not_in_hermes),
    }
}

fn topology(section: &Section) -> Option<Topology> {
    let is_cluster = section.get("cluster").unwrap_or(false);
    let Some(sentinel) = section.value("sentinel") else {
        return Some(if is_cluster { Topology::Cluster } else { Topology::Single });
    };
    if is_cluster {
        return sentinel.at.error("a cluster has no Sentinels; remove this, or `cluster`");
    }
    if !sentinel.raw().is_table() {
        return sentinel
            .at
            .error("write { primary = \"NAME\" }, with the name by which Sentinel monitors it");
    }
    let sentinel = sentinel.section()?;
    let text = |text: &str| Ok(text.to_owned());
    let password =
        sentinel.value("password").and_then(|value| secret::single(&value, &secret::not_in_hermes));
    let username = sentinel.parse("username", text);
    let name = sentinel.required("primary", "\"mymaster\"")?.parse(text)?;
    if username.is_some() && !sentinel.sets("password") {
        return sentinel.at.error("`username` needs a `password` beside it");
    }
    Some(Topology::Sentinel(Primary { name, username, password }))
}
