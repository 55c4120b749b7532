//! A delivery's agent run, from Hermes's 202 to its end.
//!
//! The [`gate`] lets an attempt go if the caps, the budgets and the provider allow, and books it a
//! place on the [`board`]. Hermes's reply [`begin`]s the run. The [`Follower`] asks the plugin about
//! all that is on the board, and [`end`] decides what follows: nothing, a retry, or parking. Retries
//! and callbacks wait as [`timer`]s, which the [`Scheduler`] carries out.

pub(super) mod begin;
pub(super) mod board;
mod budget;
mod callback;
mod end;
mod follow;
mod follower;
pub(super) mod gate;
mod provider;
pub(super) mod record;
pub(super) mod report;
pub(super) mod result;
mod scheduler;
pub(super) mod summary;
#[cfg(test)]
mod tests;
mod timer;

pub(super) use self::callback::CallbackBody;
pub(crate) use self::follower::Follower;
pub(crate) use self::scheduler::Scheduler;
