//! Everything that the guard assumes about Hermes.

pub(crate) mod api;
pub(crate) mod client;
pub(crate) mod connect;
mod dotenv;
pub(crate) mod health;
pub(crate) mod home;
pub(crate) mod plugin;
pub(crate) mod version;
pub(crate) mod webhook;
