//! A delivery: one event on one route, from its admission until it is forgotten.
//!
//! [`state`] has its states and the moves between them. [`admit()`] makes the first move and
//! [`settle()`] the moves that follow from Hermes's replies. Those and the [`queue`] are plain functions
//! of a transaction. [`Forwarder`], [`Workers`] and [`Operator`] run them.

mod admit;
mod alias;
mod attempt;
mod body;
mod deliver_only;
mod event;
mod forward;
mod id;
mod operator;
mod pending;
mod queue;
mod record;
mod report;
mod settle;
mod state;
#[cfg(test)]
pub mod tests;
mod version1;
mod wakeups;
mod worker;

pub use self::admit::{Admission, Admitted, admit, id_conflict};
pub use self::event::{Event, Identity};
pub use self::forward::Forwarder;
pub use self::operator::Operator;
pub use self::report::{Retried, Row, Selection, Shown, Stage, Summary};
pub use self::settle::settle;
pub use self::worker::Workers;
