//! What `init` tells.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::edge::Edge;
use crate::cli::output::{printable, table};
use crate::cli::sync::LeftOut;
use crate::config::{Adoption, Config};
use crate::doctor::{self, Finding};
use crate::hermes::home::Home;

#[derive(Default, Serialize)]
pub(super) struct Report {
    file: PathBuf,
    hermes_home: Option<PathBuf>,
    routes: Vec<ServedRoute>,
    pub left_out: Vec<LeftOut>,
    /// What is still for the operator to do.
    pub notes: Vec<String>,
    /// What would keep a sender's rarer events from running.
    advice: Vec<String>,
    /// How to set up what `--behind` names.
    #[serde(skip_serializing_if = "Option::is_none")]
    tunnel: Option<String>,
    #[serde(flatten)]
    pub system: Option<SystemSteps>,
    #[serde(skip)]
    pub adopted: Vec<Adoption>,
    #[serde(skip)]
    findings: Vec<Finding>,
}

#[derive(Serialize)]
pub(super) struct SystemSteps {
    pub dry_run: bool,
    pub steps: Vec<String>,
}

#[derive(Serialize)]
struct ServedRoute {
    name: String,
    url: String,
    scheme: String,
    delivery: String,
    evidence: String,
}

impl Report {
    pub(super) fn new(file: &Path, home: Option<&Home>) -> Self {
        let mut report = Self { file: file.to_owned(), ..Self::default() };
        let Some(home) = home else { return report };
        report.hermes_home = Some(home.dir.clone());
        for (name, route) in &home.routes {
            match Adoption::of(name, route, None) {
                Ok(adoption) => report.adopted.push(adoption),
                Err(reason) => report.left_out.push(LeftOut { name: name.clone(), reason }),
            }
        }
        if home.api.enabled
            && let Err(fault) = &home.api_key
        {
            report
                .left_out
                .push(LeftOut { name: "the API server".into(), reason: format!("its key {fault}") });
        }
        report.findings = doctor::examine_home(home);
        report.notes.extend(report.findings.iter().map(ToString::to_string));
        report
    }

    pub(super) fn add_routes(&mut self, config: &Config) {
        let port = config.listen.addresses.first().map_or(443, |address| address.port());
        let served = config.routes.values().map(|route| ServedRoute {
            name: route.name.clone(),
            url: config
                .listen
                .url_of(&route.path)
                .unwrap_or(format!("https://THIS-HOST:{port}{}", route.path)),
            scheme: route.scheme().name.clone(),
            delivery: route.delivery.to_string(),
            evidence: (self.adopted.iter().find(|adoption| adoption.name == route.name))
                .map_or("the default".into(), |adoption| adoption.evidence.clone()),
        });
        self.routes = served.collect();
        self.notes.extend(doctor::new_warnings(config, &self.findings).map(ToString::to_string));
        let advice = config.advice_on_size().chain(config.advice_on_same_bytes());
        self.advice = advice.map(|advice| advice.to_string()).collect();
    }

    pub(super) fn add_edge(&mut self, edge: &Edge, port: u16) {
        self.notes.extend(edge.note().map(String::from));
        self.tunnel = edge.instructions(port);
    }

    pub(super) fn describe(&self) -> String {
        let source = self.hermes_home.as_ref().map(|home| format!(", from {}", home.display()));
        let source = printable(&source.unwrap_or_default());
        let (first, next) = match &self.system {
            None => (format!("Wrote {}{source}.", self.file.display()), "hermes-guard run"),
            Some(SystemSteps { dry_run: true, steps }) => (
                format!("Would set up the service{source}:\n\n{}", steps.join("\n")),
                "run this as root, without --dry-run",
            ),
            Some(SystemSteps { dry_run: false, steps }) => {
                (format!("Set up the service{source}:\n\n{}", steps.join("\n")), "sudo hermes-guard doctor")
            }
        };
        let mut parts = vec![first];
        if !self.routes.is_empty() {
            let row = |route: &ServedRoute| {
                [route.url.clone(), route.delivery.clone(), format!("{} ({})", route.scheme, route.evidence)]
            };
            let header = ["URL TO GIVE THE SENDER", "DELIVERY", "SCHEME"].map(String::from);
            parts.push(table([header].into_iter().chain(self.routes.iter().map(row))));
        }
        let notes = self.notes.iter().chain(&self.advice).map(|note| format!("note: {}", printable(note)));
        let notes = Vec::from_iter(self.left_out.iter().map(LeftOut::to_string).chain(notes));
        parts.extend((!notes.is_empty()).then(|| notes.join("\n")));
        parts.extend(self.tunnel.clone());
        parts.push(format!("Next: {next}"));
        parts.join("\n\n")
    }
}
