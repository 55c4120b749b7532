//! Everything that the guard assumes about Hermes.

pub mod api;
pub mod client;
pub mod connect;
mod dotenv;
pub mod health;
pub mod home;
pub mod webhook;
