//! The tests of this module, and what the webhook door's simulation needs of its insides.

mod format;
mod queue;
mod states;

pub use super::attempt::Attempt;
pub use super::id::DeliveryId;
pub use super::pending::PendingVerdict;
pub use super::queue::{Queue, Step, step};
pub use super::record::Delivery;
pub use super::settle::Settled;
