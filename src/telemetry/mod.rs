//! Metrics, the log, and the admin port.

pub mod admin;
pub mod log;
mod metrics;

pub use self::metrics::Metrics;

/// The `route` of a request that is for none. No route's name can begin with `_`.
pub const UNKNOWN_ROUTE: &str = "_unknown";
