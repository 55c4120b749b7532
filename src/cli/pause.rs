//! `pause` and `resume`

use std::path::Path;

use serde_json::json;

use super::output::Format;
use crate::control::{self, StoreCommand};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Default: every queued route. Direct routes are never held
    route: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(file: &Path, args: Args, paused: bool) -> anyhow::Result<()> {
    let routes: Vec<String> =
        control::run_store_command(file, StoreCommand::Pause { route: args.route, paused })?;
    args.format.report(&json!({ "paused": paused, "routes": routes }), |_| {
        match (routes.join(", "), paused) {
            (routes, true) => format!("paused: {routes}; events are queued until `hermes-guard resume`"),
            (routes, false) if routes.is_empty() => "there is no queue to resume".into(),
            (routes, false) => format!("resumed: {routes}"),
        }
    });
    Ok(())
}
