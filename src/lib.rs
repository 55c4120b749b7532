//! hermes-guard stands between the internet and Hermes Agent, and keeps three promises: nothing
//! unauthenticated reaches Hermes; one event makes one finished run, or the operator is told; no lost
//! event gets a 2xx.
//!
//! This library exists for the benches and fuzzers, and is not a public API. Start reading at
//! `webhook/mod.rs`; `docs/architecture.md` is the map.

#![warn(unreachable_pub)]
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

mod answer;
mod api;
mod app;
mod cli;
mod config;
mod console;
mod control;
mod delivery;
mod doctor;
mod fingerprint;
mod hermes;
mod history;
mod in_flight;
mod inspect;
mod notify;
mod outbound;
mod outcome;
mod payload;
mod runtime;
mod scheme;
mod shutdown;
mod state_dir;
mod store;
mod telemetry;
mod test_request;
mod time;
mod tls;
mod transport;
mod units;
mod webhook;

pub use self::cli::main;
// For the benches and fuzzers.
pub use self::config::{Config, Problem, Route};
pub use self::delivery::{Admission, Event, admit, settle};
pub use self::hermes::plugin::Tracking;
pub use self::hermes::webhook::{Reply, Verdict};
pub use self::outcome::Outcome;
pub use self::payload::{Path, Payload};
pub use self::scheme::{Algorithm, Draft, Place, Scheme, TimestampSource, Topic, Verifier, diagnose};
pub use self::store::{Durability, Settings, Store, Txn};
pub use self::time::Time;
pub use self::transport::wire::stream;
pub use self::webhook::event::describe;
pub use self::webhook::handshake::answer as answer_handshake;
