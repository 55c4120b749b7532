//! What the configuration says of listeners: `[listen]` and `[limits]`.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ipnet::IpNet;

use crate::tls::Tls;

/// The part of a configuration that the transport may see.
pub(crate) trait Settings: Send + Sync + 'static {
    fn listen(&self) -> &Listen;
    fn limits(&self) -> &Limits;
}

#[derive(Clone, Debug, Default)]
pub struct Listen {
    pub addresses: Vec<SocketAddr>,
    /// If there are any, the API is served only here.
    pub api: Vec<SocketAddr>,
    pub tls: Tls,
    pub trusted_proxies: Vec<IpNet>,
    pub proxy_protocol: bool,
    pub health: bool,
    /// What a sender puts before a route's path. It has no final slash.
    pub public_url: Option<String>,
    /// Empty, or like `/hooks`.
    pub path_prefix: String,
    /// More hosts for the self-signed certificate.
    pub names: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub header_timeout: Duration,
    pub body_timeout: Duration,
    pub idle_timeout: Duration,
    pub drain_delay: Duration,
    pub drain_timeout: Duration,
    /// In its place, once another guard has taken over.
    pub replaced_timeout: Duration,
    pub max_connections: usize,
    pub buffer_memory: usize,
}

impl Listen {
    pub fn trusts(&self, address: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.contains(&address))
    }

    /// A request's path or target without `path_prefix`, which a proxy may have taken off already.
    pub fn strip_prefix<'a>(&self, path: &'a str) -> &'a str {
        // A prefix such as `/webhooks` is also how a path without it begins.
        let is_served = |rest: &str| {
            let area = rest.strip_prefix('/').and_then(|rest| rest.split(['/', '?']).next());
            matches!(area, Some("webhooks" | "p" | "v1" | "api" | "health"))
        };
        match path.strip_prefix(&self.path_prefix) {
            Some(rest) if !self.path_prefix.is_empty() && is_served(rest) => rest,
            _ => path,
        }
    }

    /// The URL at which senders reach `path`, if the configuration tells.
    pub fn url_of(&self, path: &str) -> Option<String> {
        self.public_url.as_ref().map(|base| format!("{base}{path}"))
    }

    /// The hosts by which senders may call the guard, for a self-signed certificate.
    pub fn host_names(&self) -> Vec<String> {
        let mut names = ["localhost", "127.0.0.1", "::1"].map(String::from).to_vec();
        names.extend_from_slice(&self.names);
        let bound = self.addresses.iter().chain(&self.api).map(|address| address.ip());
        names.extend(bound.filter(|ip| !ip.is_unspecified()).map(|ip| ip.to_string()));
        let public = self.public_url.as_deref().and_then(|url| url::Url::parse(url).ok());
        if let Some(host) = public.as_ref().and_then(url::Url::host_str) {
            names.push(host.trim_matches(['[', ']']).to_owned());
        }
        names.sort();
        names.dedup();
        names
    }

    /// The URL at which this machine reaches the listener bound to `address`.
    pub fn local_url(&self, address: SocketAddr) -> String {
        format!("{}://{}", if matches!(self.tls, Tls::Off) { "http" } else { "https" }, reachable(address))
    }
}

/// Loopback, in place of "every interface".
pub(crate) fn reachable(address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(ip) if ip.is_unspecified() => (std::net::Ipv4Addr::LOCALHOST, address.port()).into(),
        IpAddr::V6(ip) if ip.is_unspecified() => (std::net::Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    }
}
