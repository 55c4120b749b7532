//! Finding the primary that holds the store: at one address, through Sentinel, or in a cluster.

use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr};
use redis::sentinel::{SentinelClient, SentinelClientBuilder, SentinelServerType};
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ConnectionInfo, Pipeline, RedisFuture,
    TlsCertificates, TlsMode, Value,
};
use secrecy::ExposeSecret;

use super::keys::Keys;
use super::{Primary, RedisSettings, Topology};
use crate::store::{Error, Result};

/// A cluster's client connects to every node, and waits this long for one that has stalled.
const NODE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Connector {
    settings: RedisSettings,
    /// A cluster's nodes as they were last seen, in case all that are configured have gone.
    seen: Vec<ConnectionInfo>,
}

/// A connection on which every command, with keys or without, goes to the store's primary.
#[derive(Clone)]
pub(super) enum Link {
    Server(MultiplexedConnection),
    Cluster(ClusterConnection, Route),
}

impl Connector {
    /// Checks the settings, and contacts nothing.
    pub(super) fn new(settings: &RedisSettings) -> Result<Self> {
        let connector = Self { settings: settings.clone(), seen: Vec::new() };
        match &settings.topology {
            Topology::Single => drop(connector.server()?),
            Topology::Sentinel(primary) => drop(connector.sentinels(primary)?),
            Topology::Cluster => drop(connector.cluster()?),
        }
        Ok(connector)
    }

    pub(super) async fn connect(&mut self) -> Result<Link> {
        let client = match &self.settings.topology {
            Topology::Single => self.server()?,
            Topology::Sentinel(primary) => self.sentinels(primary)?.async_get_client().await?,
            Topology::Cluster => {
                let route = Route::with_key(Keys::new(&self.settings).store_id(), SlotAddr::Master);
                let mut connection = self.cluster()?.get_async_connection().await?;
                self.seen = self.nodes_of(&mut connection).await?;
                return Ok(Link::Cluster(connection, route));
            }
        };
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        Ok(Link::Server(client.get_multiplexed_async_connection_with_config(&config).await?))
    }

    fn server(&self) -> Result<Client> {
        Ok(match self.certificates() {
            None => Client::open(self.first()?)?,
            Some(certificates) => Client::build_with_tls(self.first()?, certificates)?,
        })
    }

    fn sentinels(&self, primary: &Primary) -> Result<SentinelClient> {
        let (first, servers) = (self.first()?, self.settings.servers()?);
        let of_url = first.redis_settings();
        if servers.iter().any(|server| server.redis_settings().password() != of_url.password()) {
            return Err(Error::new("the Sentinels' URLs have different passwords"));
        }
        let addresses = servers.iter().map(|server| server.addr().clone());
        let mut builder = SentinelClientBuilder::new(addresses, &primary.name, SentinelServerType::Master)?
            .set_client_to_redis_db(of_url.db());
        if let Some(username) = of_url.username() {
            builder = builder.set_client_to_sentinel_username(username);
        }
        if let Some(password) = of_url.password() {
            builder = builder.set_client_to_sentinel_password(password);
        }
        let (username, password) = match &primary.password {
            Some(password) => (primary.username.as_deref(), Some(password.expose_secret())),
            None => (of_url.username(), of_url.password()),
        };
        if let Some(username) = username {
            builder = builder.set_client_to_redis_username(username);
        }
        if let Some(password) = password {
            builder = builder.set_client_to_redis_password(password);
        }
        if matches!(first.addr(), ConnectionAddr::TcpTls { .. }) {
            builder = builder.set_client_to_redis_tls_mode(TlsMode::Secure);
        }
        if let Some(certificates) = self.certificates() {
            builder = builder
                .set_client_to_sentinel_certificates(certificates.clone())
                .set_client_to_redis_certificates(certificates);
        }
        Ok(builder.build()?)
    }

    /// It must not retry: a commit whose answer was lost would be sent again, and taken for a conflict.
    fn cluster(&self) -> Result<ClusterClient> {
        let mut nodes = self.seen.clone();
        let is_new = |server: &ConnectionInfo| self.seen.iter().all(|seen| seen.addr() != server.addr());
        nodes.extend(self.settings.servers()?.into_iter().filter(is_new));
        let mut builder = ClusterClient::builder(nodes).retries(0).connection_timeout(NODE_TIMEOUT);
        if let Some(certificates) = self.certificates() {
            builder = builder.certs(certificates);
        }
        Ok(builder.build()?)
    }

    async fn nodes_of(&self, cluster: &mut ClusterConnection) -> Result<Vec<ConnectionInfo>> {
        let first = self.first()?;
        let ranges: Vec<Vec<Value>> = redis::cmd("CLUSTER").arg("SLOTS").query_async(cluster).await?;
        let mut nodes = Vec::<ConnectionInfo>::new();
        // A range is its first slot, its last slot, and then each node's host, port and more.
        for node in ranges.iter().flat_map(|range| range.iter().skip(2)) {
            let Some([Value::BulkString(name), Value::Int(number), ..]) = node.as_sequence() else {
                continue;
            };
            let mut address = first.addr().clone();
            if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } = &mut address
            {
                (*host, *port) = (String::from_utf8_lossy(name).into(), *number as u16);
            }
            if !name.is_empty() && nodes.iter().all(|known| *known.addr() != address) {
                nodes.push(first.clone().set_addr(address));
            }
        }
        Ok(nodes)
    }

    fn first(&self) -> Result<ConnectionInfo> {
        self.settings.servers()?.into_iter().next().ok_or_else(|| Error::new("Redis has no URL"))
    }

    fn certificates(&self) -> Option<TlsCertificates> {
        self.settings.ca.clone().map(|ca| TlsCertificates { client_tls: None, root_cert: Some(ca) })
    }
}

impl ConnectionLike for Link {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        match self {
            Self::Server(server) => server.req_packed_command(command),
            Self::Cluster(cluster, route) => {
                let node = RoutingInfo::SingleNode(SingleNodeRoutingInfo::SpecificNode(*route));
                Box::pin(cluster.route_command(command.clone(), node))
            }
        }
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        commands: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        match self {
            Self::Server(server) => server.req_packed_commands(commands, offset, count),
            Self::Cluster(cluster, route) => {
                let node = SingleNodeRoutingInfo::SpecificNode(*route);
                Box::pin(cluster.route_pipeline(commands.clone(), offset, count, node))
            }
        }
    }

    fn get_db(&self) -> i64 {
        match self {
            Self::Server(server) => server.get_db(),
            Self::Cluster(cluster, _) => cluster.get_db(),
        }
    }
}
