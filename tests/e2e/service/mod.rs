//! The guard as a system service.

mod units;
