//! Following events to the ends of their runs, on the real Hermes. `slow` has the tests that restart it.

mod callbacks;
mod history;
mod limits;
mod operating;
mod plugin;
mod results;
mod retries;
mod rig;

use std::sync::LazyLock;

use self::rig::{hermes_with, running};
use crate::support::*;

/// Tests share it, so each has IDs of its own.
static HERMES: LazyLock<RealHermes> = LazyLock::new(|| running(hermes_with(json!({}))));

/// The shared Hermes, which has finished starting or is about to.
fn guard(config: &str) -> Guard {
    Guard::start(&*HERMES, &format!("hermes.startup_wait = '0s'\n{config}"))
}

/// How often the answer to `id` has reached the target.
fn posted(id: &str) -> usize {
    HERMES.lines_of("comments").iter().filter(|line| **line == format!("answer to {id}")).count()
}
