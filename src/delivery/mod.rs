//! A delivery: one event on one route, from its admission until it is forgotten.
//!
//! [`state`] has its states and the moves between them. [`admit()`] makes the first move and
//! [`settle()`] the moves that follow from Hermes's replies. Those and the [`queue`] are plain functions
//! of a transaction. [`Forwarder`], [`Workers`] and [`Operator`] run them. What Hermes has taken goes on
//! as a [`run`].

mod action;
mod admit;
mod alias;
mod attempt;
mod body;
mod coalesced;
mod conflict;
mod deliver_only;
mod entries;
mod event;
mod filtered;
mod forward;
mod held;
mod id;
mod items;
mod lookup;
mod operator;
mod pending;
pub(crate) mod pin;
mod queue;
mod record;
mod report;
mod run;
mod settle;
mod sift;
mod state;
#[cfg(test)]
pub(crate) mod tests;
mod version1;
mod wakeups;
mod worker;

pub(crate) use self::action::Action;
pub(crate) use self::admit::Admitted;
pub use self::admit::{Admission, admit};
pub(crate) use self::conflict::{OTHER_ID, altered, id_conflict, replay};
pub use self::event::Event;
pub(crate) use self::event::Identity;
pub(crate) use self::forward::Forwarder;
pub(crate) use self::operator::Operator;
pub(crate) use self::pending::PendingVerdict;
pub(crate) use self::report::{Changed, Row, Selection, Shown, Stage, Summary};
pub(crate) use self::run::record::CallbackState;
pub(crate) use self::run::report::RunReport;
pub(crate) use self::run::result::{Awaited, ResultClaim};
pub(crate) use self::run::summary::{BudgetUse, RunSummary};
pub use self::settle::settle;
pub(crate) use self::sift::sift;
pub(crate) use self::worker::Workers;
