//! Where one of Hermes's servers listens.

use std::net::{IpAddr, SocketAddr};

use strum::IntoEnumIterator;

use super::platform::{Platform, Setting};
use super::value::{is_loopback, is_true, port};
use crate::hermes::version::Reading;

#[derive(Debug)]
pub(crate) struct Listener {
    pub enabled: bool,
    /// Empty for every interface.
    pub host: String,
    pub port: u16,
    /// One for each reading under which it listens beyond loopback, oldest first.
    pub exposed: Vec<Exposure>,
    /// The place that turns it off, if one does.
    pub disabled_at: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Exposure {
    pub reading: Reading,
    pub host: String,
    /// Where the host is set, unless it is the default.
    pub place: Option<String>,
}

impl Listener {
    pub(super) fn of(platform: &Platform, default_host: &str, default_port: u16) -> Self {
        let exposure = |reading| match platform.under(reading, "host") {
            Some(Setting { value, place, .. }) => Exposure {
                reading,
                host: value.as_str().unwrap_or_default().trim().into(),
                place: Some(place),
            },
            None => Exposure { reading, host: default_host.into(), place: None },
        };
        let is_enabled = |reading| platform.under(reading, "enabled").is_some_and(|on| is_true(&on.value));
        let exposures = Reading::iter().filter(|&reading| is_enabled(reading)).map(exposure);
        let switch = platform.under(platform.readings.oldest, "enabled");
        Self {
            enabled: is_true(&platform.get("enabled")),
            host: platform.get("host").as_str().unwrap_or(default_host).trim().into(),
            port: port(&platform.get("port")).unwrap_or(default_port),
            exposed: exposures.filter(|exposure| !is_loopback(&exposure.host)).collect(),
            disabled_at: switch.filter(|switch| !is_true(&switch.value)).map(|switch| switch.place),
        }
    }

    /// One that every version reads alike.
    pub(super) fn new(enabled: bool, host: &str, port: u16) -> Self {
        let mut exposed = Vec::new();
        if enabled && !is_loopback(host) {
            exposed.extend(Reading::iter().map(|reading| Exposure {
                reading,
                host: host.into(),
                place: None,
            }));
        }
        Self { enabled, host: host.into(), port, exposed, disabled_at: None }
    }

    /// Where the guard reaches it, once it is bound to loopback.
    pub(crate) fn url(&self) -> String {
        let ip = self.host.parse().ok().filter(IpAddr::is_loopback);
        format!("http://{}", SocketAddr::new(ip.unwrap_or([127, 0, 0, 1].into()), self.port))
    }
}
