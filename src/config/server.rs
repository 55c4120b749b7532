//! The tables that hold for the whole guard: `[listen]`, `[log]`, `[limits]`, `[store]` and `[history]`.

use std::time::Duration;

use super::reader::{Section, Value};
use super::secret;
use crate::store::{self, RedisSettings};
use crate::telemetry::log::LogFormat;
use crate::tls::{self, Acme, Tls};
use crate::transport::{Limits, Listen};
use crate::{history, units};

pub(super) fn listen(section: &Section) -> Listen {
    let mut addresses = section.list("address", units::address);
    if addresses.is_empty() {
        addresses.push(([0, 0, 0, 0], 8443).into());
    }
    let mut listen = Listen {
        addresses,
        tls: section.value("tls").and_then(|value| tls(&value)).unwrap_or(Tls::SelfSigned),
        trusted_proxies: section.list("trusted_proxies", units::network),
        proxy_protocol: section.get("proxy_protocol").unwrap_or(false),
        health: section.get("health").unwrap_or(true),
        public_url: section
            .parse("public_url", units::web_url)
            .map(|url| url.as_str().trim_end_matches('/').to_owned()),
    };
    if let (None, Tls::Acme(acme)) = (&listen.public_url, &listen.tls) {
        listen.public_url = acme.domains.first().map(|domain| format!("https://{domain}"));
    }
    let public = listen.addresses.iter().any(|address| !address.ip().is_loopback());
    let exposed = public && listen.trusted_proxies.is_empty();
    let at = |key| section.value(key).map_or_else(|| section.at.clone(), |value| value.at);
    match listen.tls {
        Tls::Off if exposed => at("tls").reject(
            "\"off\" would expose tokens and payloads; listen on loopback, or name the proxy that ends TLS in trusted_proxies",
        ),
        Tls::SelfSigned if exposed => at("tls").warn(
            "public senders will refuse a self-signed certificate; give `tls` your own files, or set up ACME",
        ),
        Tls::Acme(_) if listen.addresses.iter().all(|address| address.port() != 443) => {
            at("tls").warn("ACME's challenge arrives on port 443; listen there, or forward that port here");
        }
        _ => {}
    }
    if listen.proxy_protocol && listen.trusted_proxies.is_empty() {
        at("proxy_protocol").reject("name the load balancers that speak it in trusted_proxies");
    }
    listen
}

fn tls(value: &Value) -> Option<Tls> {
    if !value.raw().is_table() {
        return value.parse(|text| match &*text.to_lowercase().replace(['_', ' '], "-") {
            "off" => Ok(Tls::Off),
            "self-signed" => Ok(Tls::SelfSigned),
            _ => Err("use \"self-signed\", \"off\", { cert = \"…\", key = \"…\" } or { acme = { domains = [\"…\"] } }".into()),
        });
    }
    let section = value.section()?;
    if let Some(table) = section.value("acme") {
        return acme(&table.section()?).map(Tls::Acme);
    }
    let chain = section.required("cert", "\"PATH.pem\"").and_then(|path| path.at.read(&path.path()?));
    let key = section.required("key", "\"PATH.pem\"").and_then(|path| path.at.read_secret(&path.path()?));
    value.at.check(tls::certified(&chain?, &key?)).map(Tls::Files)
}

fn acme(section: &Section) -> Option<Acme> {
    if let Some(domains) = section.required("domains", "[\"hooks.example.com\"]")
        && domains.items().is_empty()
    {
        domains.at.reject("the list is empty; name the host that senders call");
    }
    let email = |text: &str| {
        if text.contains('@') {
            Ok(text.to_owned())
        } else {
            Err(format!("{text:?} is not an email address"))
        }
    };
    let ca_file =
        section.value("ca_file").and_then(|value| value.path().filter(|path| value.at.read(path).is_some()));
    Some(Acme {
        domains: section.list("domains", units::domain),
        email: section.parse("email", email),
        directory: section
            .parse("directory", units::web_url)
            .map_or(tls::acme::LETS_ENCRYPT.into(), String::from),
        ca_file,
    })
}

pub(super) fn log_format(section: &Section) -> LogFormat {
    section
        .parse("format", units::choice(&[("text", LogFormat::Text), ("json", LogFormat::Json)]))
        .unwrap_or(LogFormat::Text)
}

pub(super) fn limits(section: &Section) -> Limits {
    let seconds =
        |key, default| section.parse_time(key, units::duration).unwrap_or(Duration::from_secs(default));
    Limits {
        header_timeout: seconds("header_timeout", 10),
        body_timeout: seconds("body_timeout", 30),
        idle_timeout: seconds("idle_timeout", 75),
        drain_delay: section.parse_time("drain_delay", units::delay).unwrap_or_default(),
        drain_timeout: seconds("drain_timeout", 60),
        max_connections: section
            .parse("max_connections", units::count)
            .map_or(10_000, |count| count.get() as usize),
        buffer_memory: section.parse("buffer_memory", units::size).unwrap_or(128 << 20),
    }
}

pub(super) fn store(section: &Section) -> store::Settings {
    let engines = [("sqlite", "sqlite"), ("memory", "memory"), ("redis", "redis"), ("valkey", "redis")];
    let engine = section.parse("engine", units::choice(&engines)).unwrap_or("sqlite");
    for (key, owner) in [("max_size", "memory"), ("url", "redis"), ("prefix", "redis"), ("ca_file", "redis")]
    {
        if let Some(value) = section.value(key)
            && engine != owner
        {
            value.at.reject(format!("is only for engine = {owner:?}; set that, or remove this"));
        }
    }
    match engine {
        "memory" => {
            store::Settings::Memory { max_size: section.parse("max_size", units::size).unwrap_or(256 << 20) }
        }
        "redis" => redis(section).map_or(store::Settings::Sqlite, store::Settings::Redis),
        _ => store::Settings::Sqlite,
    }
}

pub(super) fn history(section: &Section, store: &store::Settings) -> history::Settings {
    let max_size = |text: &str| match units::size(text)? {
        size if size < 64 << 10 => Err("write 64KiB or more; to keep no history, set enabled = false".into()),
        size => Ok(size as u64),
    };
    // The other engines keep it in memory.
    let default_size = if *store == store::Settings::Sqlite { 256 << 20 } else { 16 << 20 };
    history::Settings {
        is_enabled: section.get("enabled").unwrap_or(true),
        max_age: section.parse_time("max_age", units::duration).unwrap_or(units::days(14)),
        max_size: section.parse("max_size", max_size).unwrap_or(default_size),
    }
}

fn redis(section: &Section) -> Option<RedisSettings> {
    let prefix = section.parse("prefix", |text| {
        text.trim_end_matches(':')
            .split(':')
            .map(units::name)
            .collect::<Result<Vec<_>, _>>()
            .map(|parts| parts.join(":"))
    });
    let ca = section.value("ca_file").and_then(|path| path.at.read(&path.path()?));
    let source = section.required("url", "\"redis://127.0.0.1:6379\"")?;
    let url = match source.raw().as_str() {
        Some(url) => url.trim().into(),
        None => secret::single(&source, &secret::not_in_hermes)?,
    };
    let settings = RedisSettings { url, prefix: prefix.unwrap_or_else(|| "hermes-guard".into()), ca };
    let shape =
        "write a URL like \"redis://:PASSWORD@HOST:6379/0\"; `ca_file` needs rediss:// and a PEM file";
    source.at.check(settings.client().map(|_| settings).map_err(|_| shape))
}
