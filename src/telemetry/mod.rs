//! Metrics, the log, and the admin port.

pub mod admin;
pub mod escape;
mod labels;
pub mod log;
mod metrics;
pub mod status;
pub mod systemd;

pub use self::metrics::Metrics;

/// The `route` or `client` of a request that has none. No configured name can begin with `_`.
pub const UNKNOWN: &str = "_unknown";
/// The `route` of the API door's auth failures.
const API: &str = "_api";
