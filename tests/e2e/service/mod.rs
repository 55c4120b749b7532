//! The guard as a system service, and behind a tunnel.

mod sync;
mod system;
mod tunnels;
mod units;
mod untrusted;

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

/// After `init`, on a Hermes with these subscriptions.
fn initialized(routes: Value) -> Guard {
    let guard = bare(&Mock::stopped());
    subscribe(&guard, routes);
    guard.cli("init").exits(0);
    guard
}

/// Runs `sync`, and gives each change as "added NAME" and the like.
#[track_caller]
fn changes(guard: &Guard, flags: &str) -> Vec<String> {
    let report = guard.cli(&format!("sync --json {flags}")).exits(0).json();
    let describe = |row: &Value| ["change", "name"].map(|key| row[key].as_str().unwrap()).join(" ");
    report["changes"].as_array().unwrap().iter().map(describe).collect()
}

fn route(guard: &Guard, name: &str) -> Option<toml::Value> {
    guard.read("guard.toml").parse::<toml::Table>().unwrap().get("routes")?.get(name).cloned()
}
