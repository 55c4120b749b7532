//! The real binary, tested from outside. `scripts/setup test` installs what these tests start.

#![allow(clippy::disallowed_methods, reason = "these tests keep their own time, apart from the guard's")]

mod support;

mod acme;
mod answers;
mod api;
mod auto;
mod bodies;
mod cli;
mod clock;
mod console;
mod deliveries;
mod deploy;
mod docs;
mod doctor;
mod filters;
mod forwarding;
mod framing;
mod handshakes;
mod hermes_answers;
mod hermes_home;
mod hermes_versions;
mod history;
mod identity;
mod init;
mod lifecycle;
mod limits;
mod notify;
mod proxies;
mod queue;
mod real_hermes;
mod refusals;
mod reload;
mod replace;
mod replicas;
mod roots;
mod runs;
mod sdks;
mod selftest;
mod senders;
mod service;
mod siege;
mod signatures;
mod startup;
mod state_dir;
mod store;
mod telemetry;
mod tls;
mod tunnels;
mod upgrade;
mod verify;
