//! The guard as a system service, and behind a tunnel.

mod tunnels;
mod units;

use std::fs;

use crate::support::*;

/// A guard's folder with no configuration yet.
fn bare(hermes: &Mock) -> Guard {
    let guard = Guard::new(hermes, "");
    fs::remove_file(guard.path("guard.toml")).unwrap();
    guard
}

/// Makes these all of Hermes's subscriptions.
fn subscribe(guard: &Guard, routes: Value) {
    guard.write("hermes/webhook_subscriptions.json", routes.to_string());
}
