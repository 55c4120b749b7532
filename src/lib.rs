//! hermes-guard stands between the internet and Hermes Agent, and keeps three promises: nothing
//! unauthenticated reaches Hermes; one event makes one agent run; no lost event gets a 2xx.
//!
//! This library exists for the tests and benches, and is not a public API. Start reading at
//! [`webhook`]; `docs/architecture.md` is the map.

// Nothing that a peer sends may cause a panic or an overflow. Where an invariant rules one out,
// `#[expect]` states the invariant.
#![cfg_attr(
    not(test),
    warn(
        clippy::arithmetic_side_effects,
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::string_slice,
        clippy::unwrap_used
    )
)]

pub mod answer;
pub mod api;
pub mod app;
pub mod cli;
pub mod config;
pub mod control;
pub mod delivery;
pub mod doctor;
pub mod fingerprint;
pub mod hermes;
pub mod in_flight;
pub mod outcome;
pub mod payload;
pub mod scheme;
pub mod shutdown;
pub mod state_dir;
pub mod store;
pub mod telemetry;
pub mod time;
pub mod tls;
pub mod transport;
pub mod units;
pub mod webhook;
