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

#[derive(Debug)]
pub struct Listen {
    pub addresses: Vec<SocketAddr>,
    pub tls: Tls,
    pub trusted_proxies: Vec<IpNet>,
    pub proxy_protocol: bool,
    pub health: bool,
    /// With no final slash.
    pub public_url: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub header_timeout: Duration,
    pub body_timeout: Duration,
    pub idle_timeout: Duration,
    pub drain_delay: Duration,
    pub drain_timeout: Duration,
    pub max_connections: usize,
    pub buffer_memory: usize,
}

impl Listen {
    pub fn trusts(&self, address: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.contains(&address))
    }

    /// The hosts by which senders may call the guard, for a self-signed certificate.
    pub fn host_names(&self) -> Vec<String> {
        let mut names = ["localhost", "127.0.0.1", "::1"].map(String::from).to_vec();
        let bound = self.addresses.iter().map(|address| address.ip());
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
