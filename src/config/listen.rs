//! `[listen]`, and whether an `allow_from` can tell senders apart behind it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;

use super::reader::{Section, Value};
use crate::tls::{self, Acme, Tls};
use crate::transport::Listen;
use crate::units;

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

pub(super) fn read(section: &Section) -> Listen {
    let mut addresses = section.list("address", units::address);
    if addresses.is_empty() {
        addresses.push(([0, 0, 0, 0], 8443).into());
    }
    let tls = section.value("tls").and_then(|value| tls(&value)).unwrap_or(Tls::SelfSigned);
    let path_prefix = section.parse("path_prefix", path_prefix).unwrap_or_default();
    let listen = Listen {
        addresses,
        api: section.list("api", units::address),
        trusted_proxies: section.list("trusted_proxies", units::network),
        proxy_protocol: section.get("proxy_protocol").unwrap_or(false),
        health: section.get("health").unwrap_or(true),
        public_url: public_url(section, &tls, &path_prefix),
        names: section.list("names", host),
        path_prefix,
        tls,
    };
    let exposed = !is_local(&listen.addresses) && listen.trusted_proxies.is_empty();
    let at = |key| section.location_of(key);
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
    if matches!(listen.tls, Tls::Off) && !is_local(&listen.api) {
        let cause = "with tls = \"off\", API keys would cross the network in the clear";
        match listen.trusted_proxies.iter().all(|proxy| proxy.addr().is_loopback()) {
            true => at("api").reject(format!(
                "{cause}; listen on loopback, or name the proxy that ends TLS in trusted_proxies"
            )),
            false => at("api").warn(format!("{cause}, unless only your proxy reaches this address")),
        }
    }
    if listen.api.iter().any(|api| api.port() != 0 && listen.addresses.contains(api)) {
        at("api")
            .reject("is also in `address`; give the API another port, or remove this to serve both there");
    }
    if !listen.names.is_empty() && !matches!(listen.tls, Tls::SelfSigned) {
        at("names").warn("has no effect, since it is only for tls = \"self-signed\"; remove it");
    }
    listen
}

/// Warns if the section's `allow_from` would be held against a proxy or a tunnel
/// and not against the sender behind it.
pub(super) fn check_allow_from(section: &Section, allowed: &[IpNet], listen: &Listen) {
    const FIX: &str = "name the proxy in listen.trusted_proxies, and have it send X-Forwarded-For";
    let Some(value) = section.value("allow_from") else { return };
    if allowed.is_empty() {
        return;
    }
    let proxy = listen.trusted_proxies.iter().find(|proxy| allowed.iter().any(|own| overlaps(own, proxy)));
    let admits_loopback = allowed.iter().any(has_loopback);
    let trusts_loopback = LOOPBACK.iter().any(|&ip| listen.trusts(ip));
    if let Some(proxy) = proxy
        && !listen.proxy_protocol
    {
        value.at.warn(format!(
            "admits the proxy at {proxy}, and so anyone for whom it sends no X-Forwarded-For; list only the senders' own addresses"
        ));
    } else if admits_loopback && proxy.is_none() {
        value.at.warn(format!(
            "admits loopback, and so the whole internet through any tunnel or proxy on this machine; list the senders' own addresses, {FIX}"
        ));
    } else if is_local(&listen.addresses)
        && !trusts_loopback
        && !allowed.iter().any(|own| own.addr().is_loopback())
    {
        value.at.warn(format!(
            "would judge the proxy's address and refuse every sender, since the guard listens only on loopback; {FIX}"
        ));
    }
}

/// Warns if a proxy's address would be taken for the sender's own.
pub(super) fn check_trust_from(section: &Section, trusted: &[IpNet], listen: &Listen) {
    let Some(value) = section.value("trust_from") else { return };
    let is_proxy = |own: &IpNet| listen.trusted_proxies.iter().any(|proxy| overlaps(own, proxy));
    let whom = if trusted.iter().any(|own| own.prefix_len() == 0) {
        "every address"
    } else if trusted.iter().any(is_proxy) && !listen.proxy_protocol {
        "a proxy, and so anyone for whom it sends no X-Forwarded-For"
    } else if trusted.iter().any(|own| !is_proxy(own) && has_loopback(own)) {
        "loopback, and so the whole internet through any tunnel or proxy on this machine"
    } else {
        return;
    };
    value
        .at
        .warn(format!("lets a captured request run again from {whom}; list only the sender's own addresses"));
}

fn overlaps(a: &IpNet, b: &IpNet) -> bool {
    a.contains(b) || b.contains(a)
}

fn has_loopback(network: &IpNet) -> bool {
    LOOPBACK.iter().any(|ip| network.contains(ip))
}

fn is_local(addresses: &[SocketAddr]) -> bool {
    addresses.iter().all(|address| address.ip().is_loopback())
}

/// One with no path of its own gets the prefix.
fn public_url(section: &Section, tls: &Tls, path_prefix: &str) -> Option<String> {
    match (section.parse("public_url", units::web_url), tls) {
        (Some(url), _) => {
            let prefix = if url.path() == "/" { path_prefix } else { "" };
            Some(format!("{}{prefix}", url.as_str().trim_end_matches('/')))
        }
        (None, Tls::Acme(acme)) => {
            acme.domains.first().map(|domain| format!("https://{domain}{path_prefix}"))
        }
        (None, _) => None,
    }
}

/// `hooks`, `/hooks` and `/hooks/` are one prefix.
fn path_prefix(text: &str) -> Result<String, String> {
    let is_plain = |segment: &str| {
        !matches!(segment, "." | "..")
            && segment.chars().all(|c| c.is_ascii_alphanumeric() || "-._~%@+=,".contains(c))
    };
    let segments = text.split('/').filter(|segment| !segment.is_empty());
    if !segments.clone().all(is_plain) {
        return Err(format!("{text:?} is not a path; write one like \"/hooks\", with no host, query or *"));
    }
    Ok(segments.flat_map(|segment| ["/", segment]).collect())
}

/// A host's name or address.
fn host(text: &str) -> Result<String, String> {
    let address = text.trim_matches(['[', ']']).parse::<IpAddr>();
    address.map(|address| address.to_string()).or_else(|_| units::domain(text))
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
    value.at.check(tls::certified_key(&chain?, &key?)).map(Tls::Files)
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
