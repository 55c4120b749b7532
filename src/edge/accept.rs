//! Listening sockets.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};
use tokio_rustls::TlsAcceptor;

use super::connection::{Connection, Port};
use super::purge;
use super::room::Room;
use crate::config::Config;
use crate::guard::Guard;

const BACKLOG: i32 = 8192;
/// Connections accepted between turns of the other tasks, of which a flood makes thousands.
const BATCH: u64 = 64;

/// As bound, so with any port 0 resolved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Addresses {
    pub public: Vec<SocketAddr>,
    pub admin: SocketAddr,
}

pub struct Listeners {
    public: Vec<TcpListener>,
    admin: TcpListener,
}

impl Listeners {
    /// Before anything else starts, so that a busy port is a plain error at once.
    pub fn bind(config: &Config) -> anyhow::Result<(Self, Addresses)> {
        let addresses = &config.listen.addresses;
        // Alone, [::] takes IPv4 too. Beside an IPv4 address, it must leave that to the other.
        let only_v6 = |port| addresses.iter().any(|other| other.is_ipv4() && other.port() == port);
        let bind = |address: SocketAddr, key| {
            listen(address, only_v6(address.port()))
                .with_context(|| format!("cannot listen on {address}; free it, or change {key}"))
        };
        let public: Vec<_> =
            addresses.iter().map(|&address| bind(address, "listen.address")).collect::<Result<_, _>>()?;
        let admin = bind(config.admin, "admin.address")?;
        let bound = Addresses {
            public: public.iter().map(TcpListener::local_addr).collect::<Result<_, _>>()?,
            admin: admin.local_addr()?,
        };
        Ok((Self { public, admin }, bound))
    }

    pub fn serve(self, guard: &Arc<Guard>) -> anyhow::Result<()> {
        let tls = TlsAcceptor::from(guard.certificates.server_config()?);
        for listener in self.public {
            tracing::info!(address = %listener.local_addr()?, "listening");
            let port = Port::Public(tls.clone());
            guard.tasks.spawn(accept(guard.clone(), listener.try_into()?, port, guard.room.clone()));
        }
        tracing::info!(address = %self.admin.local_addr()?, "admin listening");
        let room = Room::new(None);
        room.resize(64, 16 << 20);
        tokio::spawn(accept(guard.clone(), self.admin.try_into()?, Port::Admin, room));
        tokio::spawn(purge::run());
        Ok(())
    }
}

fn listen(address: SocketAddr, only_v6: bool) -> std::io::Result<TcpListener> {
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

/// The admin port goes on until the process ends, so that a drain can be watched.
async fn accept(guard: Arc<Guard>, listener: tokio::net::TcpListener, port: Port, room: Room) {
    let public = matches!(port, Port::Public(_));
    for count in 1.. {
        let accepted = tokio::select! {
            biased;
            () = guard.closing.cancelled(), if public => return,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((socket, peer)) => {
                if let Ok(connection) =
                    Connection::new(guard.clone(), port.clone(), &room, peer.ip().to_canonical())
                {
                    let tracked = public.then(|| guard.tasks.token());
                    tokio::spawn(async move {
                        connection.serve(socket).await;
                        drop(tracked);
                    });
                }
                // Lets those who were shed close their sockets before more are opened.
                if count % BATCH == 0 {
                    tokio::task::yield_now().await;
                }
            }
            Err(error) => {
                guard.room.descriptors.shed_if_exhausted(&error);
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
    }
}
