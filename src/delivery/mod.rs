//! A delivery: one event on one route, from its admission until it is forgotten.

mod admit;
mod event;
mod forward;
mod identity;
mod operator;
pub mod pending;
pub mod queue;
mod record;
mod report;
mod settle;
#[cfg(test)]
mod tests;
mod wakeups;
mod worker;

pub use self::admit::{Admission, Admitted, admit};
pub use self::event::Event;
pub use self::forward::Forwarder;
pub use self::identity::{Identity, id_conflict};
pub use self::operator::Operator;
pub use self::record::*;
pub use self::report::{Retried, Row, Selection, Shown, Stage, Summary};
pub use self::settle::{Settled, settle};
pub use self::worker::Workers;
