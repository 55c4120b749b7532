//! Where Redis is, and what a write must survive.

use std::fmt;

use redis::{ConnectionInfo, IntoConnectionInfo};
use secrecy::{ExposeSecret, SecretString};

use crate::store::Result;

#[derive(Clone)]
pub struct RedisSettings {
    /// The server, the Sentinels, or some of the cluster's nodes.
    pub urls: Vec<SecretString>,
    pub topology: Topology,
    pub prefix: String,
    /// PEM certificates to trust instead of the system's.
    pub ca: Option<Vec<u8>>,
    /// How many of Redis's replicas must have a write before it counts.
    pub wait_replicas: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Topology {
    Single,
    Sentinel(Primary),
    Cluster,
}

/// What Sentinel is asked for. Without a password of its own, the primary gets the URL's credentials.
#[derive(Clone, Debug)]
pub struct Primary {
    pub name: String,
    pub username: Option<String>,
    pub password: Option<SecretString>,
}

impl RedisSettings {
    /// Which servers and database are meant. It holds no password.
    pub(in crate::store) fn location(&self) -> String {
        let servers = self.servers().unwrap_or_default();
        let name = |server: &ConnectionInfo| format!("{}/{}", server.addr(), server.redis_settings().db());
        let servers = Vec::from_iter(servers.iter().map(name)).join(", ");
        match &self.topology {
            Topology::Sentinel(primary) => format!("{} of {servers}", primary.name),
            Topology::Single | Topology::Cluster => servers,
        }
    }

    pub(super) fn servers(&self) -> Result<Vec<ConnectionInfo>> {
        self.urls.iter().map(|url| Ok(url.expose_secret().into_connection_info()?)).collect()
    }
}

impl PartialEq for RedisSettings {
    fn eq(&self, other: &Self) -> bool {
        let Self { urls, topology, prefix, ca, wait_replicas } = self;
        urls.iter().map(ExposeSecret::expose_secret).eq(other.urls.iter().map(ExposeSecret::expose_secret))
            && (topology, prefix, ca) == (&other.topology, &other.prefix, &other.ca)
            && *wait_replicas == other.wait_replicas
    }
}

impl PartialEq for Primary {
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] =
            [self, other].map(|primary| primary.password.as_ref().map(|p| p.expose_secret()));
        (&self.name, &self.username, ours) == (&other.name, &other.username, theirs)
    }
}

impl fmt::Debug for RedisSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisSettings").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
