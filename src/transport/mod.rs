//! Sockets, TLS, HTTP and the limits on them: all that lies between a peer and a [`Handler`].

mod accept;
mod connection;
mod deadline;
mod descriptors;
mod encoding;
mod exchange;
mod http1;
mod http2;
mod listeners;
mod pool;
mod resources;
mod settings;
mod share;
mod socket;
mod source;
pub(crate) mod wire;

use std::net::IpAddr;
use std::sync::Arc;

pub(crate) use self::accept::Server;
pub(crate) use self::descriptors::{Descriptor, Descriptors};
pub(crate) use self::encoding::Encoding;
pub(crate) use self::exchange::{Exchange, Work};
pub(crate) use self::listeners::{Addresses, Listener, Port, listen};
pub(crate) use self::resources::Resources;
pub(crate) use self::settings::{Limits, Listen, Settings, reachable};
pub(crate) use self::source::require_source;
use crate::outcome::{Refusal, TlsFailure};

/// What answers the requests on a port.
pub(crate) trait Handler: Send + Sync + 'static {
    type Config: Settings;

    /// The configuration in force. A request keeps the one that it began with.
    fn config(&self) -> Arc<Self::Config>;

    /// Answers one request. `refusal` is what is already known to be wrong with it.
    fn handle(
        &self,
        config: &Self::Config,
        exchange: &mut Exchange,
        refusal: Option<Refusal>,
    ) -> impl Future<Output = ()> + Send;

    /// Whether a new connection's peer is to be asked for a certificate.
    fn wants_certificate(&self, _config: &Self::Config) -> bool {
        false
    }

    /// Hears of a peer that began a TLS handshake and did not finish it.
    fn handshake_failed(&self, _source: IpAddr, _failure: TlsFailure) {}
}
