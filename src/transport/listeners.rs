//! Listening sockets: bound here, or taken over from the guard that this one replaces.

use std::io;
use std::net::{SocketAddr, TcpListener};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use super::Listen;

const BACKLOG: i32 = 8192;

/// What a socket is for. It prints as the key that sets its address.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
pub(crate) enum Port {
    #[strum(serialize = "listen.address")]
    Public,
    #[strum(serialize = "listen.api")]
    Api,
    #[strum(serialize = "admin.address")]
    Admin,
}

pub(crate) struct Listener {
    pub port: Port,
    /// As the configuration has it, so perhaps with port 0.
    pub configured: SocketAddr,
    pub socket: TcpListener,
}

/// As bound, so with any port 0 resolved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Addresses {
    pub public: Vec<SocketAddr>,
    #[serde(default)]
    pub api: Vec<SocketAddr>,
    pub admin: SocketAddr,
}

impl Listener {
    pub(crate) fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { socket: self.socket.try_clone()?, ..*self })
    }

    /// Called before anything else starts, so that a busy port is a plain error at once. Of `inherited`,
    /// those that the configuration still names are used, and the others are dropped.
    pub(crate) fn open_all(
        settings: &Listen,
        admin: SocketAddr,
        mut inherited: Vec<Self>,
    ) -> anyhow::Result<Vec<Self>> {
        let public = settings.addresses.iter().map(|&address| (Port::Public, address));
        let api = settings.api.iter().map(|&address| (Port::Api, address));
        let wanted = Vec::from_iter(public.chain(api).chain([(Port::Admin, admin)]));
        // Alone, [::] takes IPv4 too. Beside an IPv4 address, it must be IPv6-only or the two would conflict.
        let only_v6 = |port| wanted.iter().any(|(_, other)| other.is_ipv4() && other.port() == port);
        let open = |&(port, configured): &(Port, SocketAddr)| {
            let is_same =
                |old: &Self| old.configured == configured && (old.port == port || configured.port() != 0);
            let socket = match inherited.iter().position(is_same) {
                Some(index) => inherited.remove(index).socket,
                None => listen(configured, only_v6(configured.port())).with_context(|| {
                    match inherited.iter().find(|old| old.configured.port() == configured.port()) {
                        Some(old) => format!("cannot listen on {configured} while the running guard has {}; restart it instead", old.configured),
                        None => format!("cannot listen on {configured}; free it, or change {port}"),
                    }
                })?,
            };
            Ok(Self { port, configured, socket })
        };
        wanted.iter().map(open).collect()
    }
}

impl Addresses {
    pub(crate) fn of(listeners: &[Listener]) -> anyhow::Result<Self> {
        let bound = |port| {
            let sockets = listeners.iter().filter(|listener| listener.port == port);
            sockets.map(|listener| listener.socket.local_addr()).collect::<io::Result<Vec<_>>>()
        };
        let admin = bound(Port::Admin)?.pop().context("there is no admin port")?;
        Ok(Self { public: bound(Port::Public)?, api: bound(Port::Api)?, admin })
    }
}

pub(crate) fn listen(address: SocketAddr, only_v6: bool) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(only_v6)?;
    }
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit this.
    socket.set_tcp_nodelay(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
