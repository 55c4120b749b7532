//! The tests that need the binary of release 0.1.0. `scripts/test-upgrade` builds it and runs them.

#![allow(clippy::disallowed_methods, reason = "these tests keep their own time, apart from the guard's")]

#[allow(dead_code, unused_imports, reason = "the `e2e` target uses the rest")]
#[path = "../rig/mod.rs"]
mod rig;
#[allow(dead_code, unused_imports, reason = "the `e2e` target uses the rest")]
#[path = "../../support/mod.rs"]
mod support;

mod refusal;
mod replicas;
mod scale;
mod write_fixtures;

use support::Guard;

/// Has `guard` run the release in place of this build, from now on.
fn as_release(guard: Guard) -> Guard {
    let binary = std::env::var("RELEASED_BINARY").expect("run these tests with scripts/test-upgrade");
    let mut config: toml::Table = guard.read("guard.toml").parse().unwrap();
    // The release has no such key.
    config["hermes"].as_table_mut().unwrap().remove("startup_wait");
    guard.write("guard.toml", config.to_string());
    guard.env("RELEASED_BINARY", &binary).prelude(r#"shift; set -- "$RELEASED_BINARY" "$@""#)
}
