//! The real binary, tested from outside. `scripts/setup test` installs what these tests start.

mod support;

mod acme;
mod api;
mod bodies;
mod cli;
mod deliveries;
mod deploy;
mod docs;
mod doctor;
mod filters;
mod forwarding;
mod framing;
mod handshakes;
mod hermes_home;
mod identity;
mod init;
mod lifecycle;
mod limits;
mod proxies;
mod queue;
mod real_hermes;
mod refusals;
mod reload;
mod replicas;
mod sdks;
mod selftest;
mod senders;
mod siege;
mod signatures;
mod state_dir;
mod telemetry;
mod tls;
mod verify;
