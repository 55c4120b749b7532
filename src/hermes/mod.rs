//! Everything that the guard assumes about Hermes.

pub mod client;
pub mod webhook;
