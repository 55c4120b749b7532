//! Accepting connections.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use super::Handler;
use super::connection::Connection;
use super::resources::Resources;
use crate::shutdown::Shutdown;
use crate::tls::Acceptors;

/// The accept loop yields after this many connections. Yielding after each would be too slow in a
/// flood, when thousands of other tasks are ready to run.
const BATCH: u64 = 64;

/// What the connections of one port share, on however many addresses it listens.
pub(crate) struct Server<H> {
    pub handler: H,
    /// `None` for a port that speaks plain HTTP/1, whatever `[listen]` says.
    pub tls: Option<Acceptors>,
    pub resources: Resources,
    pub shutdown: Shutdown,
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
