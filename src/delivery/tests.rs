//! The tests of this module, and what the webhook door's simulation needs of its insides.

mod format;
mod queue;
mod states;

pub(crate) use super::attempt::Attempt;
pub(crate) use super::id::DeliveryId;
pub(crate) use super::pending::PendingVerdict;
pub(crate) use super::queue::{Queue, Step, step};
pub(crate) use super::record::Delivery;
pub(crate) use super::settle::Settled;
