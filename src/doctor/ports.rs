//! Can the guard reach Hermes, and can nobody else?

use std::net::{IpAddr, SocketAddr};

use url::Url;

use super::{Finding, problem, warning};
use crate::config::Config;
use crate::hermes::client::HermesClient;
use crate::hermes::health::PROBE_TIMEOUT;
use crate::hermes::home::{DASHBOARD_PORT, Exposure, Home, Listener, OtherDoor};
use crate::hermes::version::Readings;
use crate::runtime::block_on;
use crate::units;

/// One of Hermes's servers: what it is called, and how to bind it to loopback.
type HermesPort = (&'static str, &'static str);

const WEBHOOK: HermesPort =
    ("webhook", "set platforms.webhook.extra.host to 127.0.0.1 in its config.yaml, and restart it");
const API: HermesPort = (
    "API",
    "set platforms.api_server.extra.host, and API_SERVER_HOST if it has that, to 127.0.0.1, and restart it",
);
const DASHBOARD: HermesPort = ("dashboard", "start it with --host 127.0.0.1, and reach it over SSH");

pub(super) fn reachability(config: &Config) -> anyhow::Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for (key, url) in upstreams(config) {
        if !block_on(async { HermesClient::default().probe(url, PROBE_TIMEOUT).await })?.is_hermes() {
            let fix = format!("start `hermes gateway run`, or correct hermes.{key}");
            findings.push(problem("unreachable", format!("Hermes does not answer at {url}"), fix));
        }
    }
    Ok(findings)
}

/// What Hermes's configuration says of its ports.
pub(super) fn bindings(home: &Home) -> Vec<Finding> {
    let servers = [(WEBHOOK, &home.webhook), (API, &home.api), (DASHBOARD, &home.dashboard)];
    let exposure = |(server, listener)| exposure(server, listener, home.readings);
    let mut findings: Vec<_> = servers.into_iter().filter_map(exposure).collect();
    if !home.webhook.enabled && !home.routes.is_empty() {
        let place = home.webhook.disabled_at.as_deref().unwrap_or("platforms.webhook.enabled");
        let fix = format!("set {place} to true in its config.yaml");
        findings.push(warning("disabled", "Hermes's files do not turn its webhook platform on", fix));
    }
    findings
}

fn exposure((name, fix): HermesPort, listener: &Listener, readings: Readings) -> Option<Finding> {
    let under = |reading| listener.exposed.iter().find(|exposure| exposure.reading == reading);
    let Exposure { reading: first, host, place } =
        listener.exposed.iter().find(|exposure| readings.oldest <= exposure.reading)?;
    let fix = place.as_ref().map_or(fix.into(), |place| format!("set {place} to 127.0.0.1, and restart it"));
    let what = format!("Hermes's {name} port is set to listen on {}, around the guard", interface(host));
    Some(match (under(readings.oldest), under(readings.newest)) {
        (Some(_), Some(_)) => problem("exposed", what, fix),
        (Some(_), None) => problem("exposed", format!("{what}, if Hermes is {}", first.and_earlier()), fix),
        _ if readings.maybe(*first) => {
            problem("exposed", format!("{what}, if Hermes is {}", first.and_later()), fix)
        }
        _ => warning("exposed", format!("{what}, once Hermes is {}", first.and_later()), fix),
    })
}

pub(super) fn other_doors(home: &Home) -> impl Iterator<Item = Finding> {
    home.other_doors.iter().map(|OtherDoor { title, host, port, switch }| {
        let what = format!(
            "Hermes's {title} listens on port {port} of {}, which the guard does not cover",
            interface(host)
        );
        warning(
            "other_door",
            what,
            format!("let only that service reach the port, with a firewall, or remove {switch}"),
        )
    })
}

/// Telegram's default port is the guard's too.
pub(super) fn clashes(config: &Config, home: &Home) -> Vec<Finding> {
    if config.hermes.allow_remote {
        return Vec::new();
    }
    let is_ours =
        |door: &&OtherDoor| config.listen.addresses.iter().any(|address| address.port() == door.port);
    let clash = |OtherDoor { title, port, .. }: &OtherDoor| {
        let what = format!("Hermes's {title} and the guard both listen on port {port}, so one cannot start");
        problem("port", what, "give listen.address, or that platform, another port")
    };
    home.other_doors.iter().filter(is_ours).map(clash).collect()
}

fn interface(host: &str) -> &str {
    if host.is_empty() { "every interface" } else { host }
}

/// Whether the guard's URLs have the ports that Hermes's configuration has.
pub(super) fn port_mismatches(config: &Config, home: &Home) -> Vec<Finding> {
    let disagrees = |(key, url): (&str, &Url)| {
        let theirs: &Listener = if key == "api_url" { &home.api } else { &home.webhook };
        let what = format!("hermes.{key} is {url}, but Hermes's files say port {}", theirs.port);
        (units::is_loopback(url) && url.port_or_known_default() != Some(theirs.port))
            .then(|| warning("port", what, format!("set hermes.{key} = \"{}\"", theirs.url())))
    };
    upstreams(config).filter_map(disagrees).collect()
}

/// What this machine's socket table says of Hermes's ports.
pub(super) fn sockets(config: &Config, home: Option<&Home>) -> Vec<Finding> {
    let Ok(v4) = std::fs::read_to_string("/proc/net/tcp") else {
        return vec![warning(
            "exposed",
            "this system's socket table cannot be read",
            "check by hand that Hermes listens on loopback only",
        )];
    };
    let tables = v4 + &std::fs::read_to_string("/proc/net/tcp6").unwrap_or_default();
    let local_port = |url: &Url| if units::is_loopback(url) { url.port_or_known_default() } else { None };
    let servers = [
        (WEBHOOK, [local_port(&config.hermes.webhook_url), home.map(|home| home.webhook.port)]),
        (API, [local_port(&config.hermes.api_url), home.map(|home| home.api.port)]),
        (DASHBOARD, [Some(home.map_or(DASHBOARD_PORT, |home| home.dashboard.port)), None]),
    ];
    let exposed = tables.lines().filter_map(listening).filter(|address| !address.ip().is_loopback());
    exposed
        .filter_map(|address| {
            let ((name, fix), _) = servers.iter().find(|(_, ports)| ports.contains(&Some(address.port())))?;
            Some(problem(
                "exposed",
                format!("Hermes's {name} port is open on {address}, around the guard"),
                *fix,
            ))
        })
        .collect()
}

/// The URLs that this configuration uses, by their keys.
fn upstreams(config: &Config) -> impl Iterator<Item = (&'static str, &Url)> {
    let hermes = &config.hermes;
    let webhook =
        (config.probe_target().url == &hermes.webhook_url).then_some(("webhook_url", &hermes.webhook_url));
    webhook.into_iter().chain(config.api_in_use().map(|url| ("api_url", url)))
}

/// The address on a line of `/proc/net/tcp`, if that socket listens. It is written as 32-bit words
/// in the machine's own byte order.
fn listening(line: &str) -> Option<SocketAddr> {
    let [_, local, _, "0A", ..] = *line.split_whitespace().collect::<Vec<_>>() else { return None };
    let (ip, port) = local.split_once(':')?;
    let words = hex::decode(ip).ok()?;
    let bytes: Vec<u8> =
        words.as_chunks().0.iter().flat_map(|&word| u32::from_be_bytes(word).to_ne_bytes()).collect();
    let ip = <[u8; 4]>::try_from(&*bytes)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(&*bytes).map(IpAddr::from));
    Some((ip.ok()?.to_canonical(), u16::from_str_radix(port, 16).ok()?).into())
}

#[cfg(test)]
mod tests {
    use super::listening;

    #[test]
    #[cfg(target_endian = "little")]
    fn the_socket_table_gives_the_addresses_that_listen() {
        let address = |local: &str, state: &str| {
            listening(&format!(" 0: {local} 00000000:0000 {state} 0")).map(|a| a.to_string())
        };
        assert_eq!(address("00000000:21C4", "0A").unwrap(), "0.0.0.0:8644");
        assert_eq!(address("0100007F:21C4", "0A").unwrap(), "127.0.0.1:8644");
        assert_eq!(address("00000000000000000000000001000000:21C2", "0A").unwrap(), "[::1]:8642");
        assert_eq!(address("0100007F:21C4", "01"), None);
    }
}
