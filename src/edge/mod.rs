//! Sockets, TLS, HTTP and the limits on them: all that lies between a peer and an [`Exchange`].

mod accept;
mod connection;
mod descriptors;
mod encoding;
mod exchange;
mod front;
mod http1;
mod http2;
mod pool;
mod purge;
mod room;
mod server;
mod share;
mod socket;
mod source;
pub mod wire;

pub use self::accept::Addresses;
pub use self::descriptors::{Descriptor, Descriptors};
pub use self::encoding::Encoding;
pub use self::exchange::{Exchange, Work};
pub use self::room::Room;
pub use self::server::run;
