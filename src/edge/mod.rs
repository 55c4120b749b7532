//! Sockets, TLS, HTTP and the limits on them: all that lies between a peer and an [`Exchange`].

mod accept;
mod connection;
mod encoding;
mod exchange;
mod front;
mod http1;
mod http2;
mod pool;
mod server;
mod socket;
mod source;
mod wire;

pub use self::accept::Addresses;
pub use self::encoding::Encoding;
pub use self::exchange::Exchange;
pub use self::pool::Room;
pub use self::server::run;
