//! `routes`

use std::path::Path;

use super::output::{Format, table};
use crate::control::{self, Command};
use crate::inspect::{self, RouteSetup};

const NO_PUBLIC_URL: &str = "These URLs are this machine's own. Set listen.public_url to what senders call.";

/// What the running guard serves, or else what the file would have it serve.
pub(super) fn run(file: &Path, format: Format) -> anyhow::Result<()> {
    let routes: Vec<RouteSetup> = match control::request_if_running(file, &Command::Routes) {
        Ok(Some(routes)) => routes,
        _ => {
            let config = super::load_config(file)?;
            inspect::routes(&config, &config.listen.addresses)
        }
    };
    format.report(&routes, |routes| {
        let Some(first) = routes.first() else { return "There are no routes.".into() };
        let row = |route: &RouteSetup| {
            let query = if route.needs_verify_token { "?verify_token=…" } else { "" };
            [
                route.name.clone(),
                format!("{}{query}", route.url),
                route.scheme.clone(),
                route.delivery.clone(),
            ]
        };
        let header = ["ROUTE", "URL", "SCHEME", "DELIVERY"].map(String::from);
        let rows = table([header].into_iter().chain(routes.iter().map(row)));
        if first.is_public_url { rows } else { format!("{rows}\n\n{NO_PUBLIC_URL}") }
    });
    Ok(())
}
