//! `console`: a web page, served by a process of its own that relays to the control socket.

mod access;
mod assets;
mod handler;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;

use self::access::Access;
use self::handler::{Console, Settings};
use crate::runtime::block_on;
use crate::shutdown::Shutdown;
use crate::tls::Tls;
use crate::transport::{self, Limits, Listen, Resources, Server};

const LIMITS: Limits = Limits {
    header_timeout: Duration::from_secs(10),
    body_timeout: Duration::from_secs(30),
    idle_timeout: Duration::from_secs(75),
    drain_delay: Duration::ZERO,
    replaced_timeout: Duration::ZERO,
    drain_timeout: Duration::ZERO,
    max_connections: 128,
    buffer_memory: 64 << 20,
};

/// Serves until the process is ended. `ready` is given the address, as bound, once it listens.
pub(crate) fn serve(
    config_file: &Path,
    address: SocketAddr,
    token: String,
    ready: impl FnOnce(SocketAddr),
) -> anyhow::Result<()> {
    let listener = transport::listen(address, false)
        .with_context(|| format!("cannot listen on {address}; free it, or pass another --address"))?;
    let address = listener.local_addr()?;
    let listen = Listen { addresses: vec![address], tls: Tls::Off, ..Listen::default() };
    let handler = Console {
        config_file: config_file.into(),
        access: Access { token, address: address.ip() },
        settings: Arc::new(Settings { listen, limits: LIMITS }),
    };
    let resources = Resources::new(None);
    resources.resize(LIMITS.max_connections, LIMITS.buffer_memory);
    let server = Arc::new(Server { handler, tls: None, resources, shutdown: Shutdown::default() });
    block_on(async {
        server.serve(listener)?;
        ready(address);
        std::future::pending().await
    })?
}
