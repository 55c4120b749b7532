//! Where one of Hermes's servers listens.

use std::net::{IpAddr, SocketAddr};

use serde_json::Value;
use strum::IntoEnumIterator;

use super::platform::Platform;
use super::value::{is_true, number};
use crate::hermes::version::Reading;

#[derive(Debug)]
pub(crate) struct Listener {
    pub enabled: bool,
    /// Empty for every interface.
    pub host: String,
    pub port: u16,
    /// Each reading under which it listens beyond loopback, oldest first, with the host.
    pub exposed: Vec<(Reading, String)>,
}

impl Listener {
    pub(super) fn of(platform: &Platform, default_host: &str, default_port: u16) -> Self {
        let host = |reading| {
            let setting = platform.under(reading, "host");
            setting
                .map_or(default_host.into(), |host| host.value.as_str().unwrap_or_default().trim().to_owned())
        };
        let is_enabled = |reading| platform.under(reading, "enabled").is_some_and(|on| is_true(&on.value));
        let hosts =
            Reading::iter().filter(|&reading| is_enabled(reading)).map(|reading| (reading, host(reading)));
        Self {
            enabled: is_true(&platform.get("enabled")),
            host: platform.get("host").as_str().unwrap_or(default_host).trim().into(),
            port: port(&platform.get("port")).unwrap_or(default_port),
            exposed: hosts.filter(|(_, host)| !is_loopback(host)).collect(),
        }
    }

    /// One that every version reads alike.
    pub(super) fn new(enabled: bool, host: &str, port: u16) -> Self {
        let readings = Reading::iter().filter(|_| enabled && !is_loopback(host));
        Self {
            enabled,
            host: host.into(),
            port,
            exposed: readings.map(|reading| (reading, host.into())).collect(),
        }
    }

    /// Where the guard reaches it, once it is bound to loopback.
    pub(crate) fn url(&self) -> String {
        let ip = self.host.parse().ok().filter(IpAddr::is_loopback);
        format!("http://{}", SocketAddr::new(ip.unwrap_or([127, 0, 0, 1].into()), self.port))
    }
}

pub(super) fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

pub(super) fn port(value: &Value) -> Option<u16> {
    number(value)?.try_into().ok()
}
