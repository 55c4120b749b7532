//! Listening sockets.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};
use tokio_rustls::TlsAcceptor;

use super::Handler;
use super::connection::Connection;
use super::resources::Resources;
use crate::shutdown::Shutdown;

const BACKLOG: i32 = 8192;
/// The accept loop yields after this many connections. Yielding after each would be too slow in a
/// flood, when thousands of other tasks are ready to run.
const BATCH: u64 = 64;

/// As bound, so with any port 0 resolved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Addresses {
    pub public: Vec<SocketAddr>,
    pub admin: SocketAddr,
}

pub(crate) struct Listeners {
    pub public: Vec<TcpListener>,
    pub admin: TcpListener,
}

/// What the connections of one port share, on however many addresses it listens.
pub(crate) struct Server<H> {
    pub handler: H,
    /// `None` for a port that speaks plain HTTP/1, whatever `[listen]` says.
    pub tls: Option<TlsAcceptor>,
    pub resources: Resources,
    pub shutdown: Shutdown,
}

impl Listeners {
    /// Called before anything else starts, so that a busy port is a plain error at once.
    pub(crate) fn bind(addresses: &[SocketAddr], admin: SocketAddr) -> anyhow::Result<(Self, Addresses)> {
        // Alone, [::] takes IPv4 too. Beside an IPv4 address, it must be IPv6-only or the two would conflict.
        let only_v6 = |port| addresses.iter().any(|other| other.is_ipv4() && other.port() == port);
        let bind = |address: SocketAddr, key| {
            listen(address, only_v6(address.port()))
                .with_context(|| format!("cannot listen on {address}; free it, or change {key}"))
        };
        let public: Vec<_> =
            addresses.iter().map(|&address| bind(address, "listen.address")).collect::<Result<_, _>>()?;
        let admin = bind(admin, "admin.address")?;
        let bound = Addresses {
            public: public.iter().map(TcpListener::local_addr).collect::<Result<_, _>>()?,
            admin: admin.local_addr()?,
        };
        Ok((Self { public, admin }, bound))
    }
}

impl<H: Handler> Server<H> {
    /// Accepts connections in the background, until `shutdown` is closing.
    pub(crate) fn serve(self: &Arc<Self>, listener: TcpListener) -> std::io::Result<()> {
        self.shutdown.tasks.spawn(self.clone().accept(listener.try_into()?));
        Ok(())
    }

    async fn accept(self: Arc<Self>, listener: tokio::net::TcpListener) {
        for count in 1_u64.. {
            let accepted = tokio::select! {
                biased;
                () = self.shutdown.closing.cancelled() => return,
                accepted = listener.accept() => accepted,
            };
            match accepted {
                Ok((socket, peer)) => {
                    if let Ok(connection) = Connection::new(self.clone(), peer.ip().to_canonical()) {
                        self.shutdown.tasks.spawn(connection.serve(socket));
                    }
                    // Lets the connections that were shed close their sockets before more are accepted.
                    if count.is_multiple_of(BATCH) {
                        tokio::task::yield_now().await;
                    }
                }
                Err(error) => {
                    self.resources.descriptors.shed_if_exhausted(&error);
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
            }
        }
    }
}

pub(crate) fn listen(address: SocketAddr, only_v6: bool) -> std::io::Result<TcpListener> {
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
