//! A verdict of Hermes's that the store could not take, kept for the next process.
//!
//! It is all in the name of an empty file, which even a full disk has room for.

use std::fs;
use std::path::{Path, PathBuf};

use super::attempt::Attempt;
use crate::hermes::webhook::Verdict;
use crate::state_dir;
use crate::time::Time;

const PREFIX: &str = "unrecorded";

#[derive(Clone, Debug)]
pub(crate) struct PendingVerdict {
    state_dir: PathBuf,
    pub route: String,
    pub attempt: Attempt,
    pub verdict: Verdict,
}

impl PendingVerdict {
    pub(crate) fn new(state_dir: &Path, route: &str, attempt: &Attempt, verdict: Verdict) -> Self {
        Self { state_dir: state_dir.to_owned(), route: route.to_owned(), attempt: attempt.clone(), verdict }
    }

    pub(crate) fn find(state_dir: &Path) -> Vec<Self> {
        let entries = fs::read_dir(state_dir).into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::parse(state_dir, entry.file_name().to_str()?)).collect()
    }

    pub(crate) fn parse(state_dir: &Path, name: &str) -> Option<Self> {
        let parts: Vec<_> = name.splitn(7, '.').collect();
        let [PREFIX, verdict, upstream_id, number, follows_unknown, queued, route] = *parts else {
            return None;
        };
        let queued = queued.parse().ok().map(Time::from_millis);
        let attempt =
            Attempt::restored(upstream_id, number.parse().ok()?, follows_unknown.parse().ok()?, queued)?;
        Some(Self::new(state_dir, route, &attempt, verdict.parse().ok()?))
    }

    pub(crate) fn name(&self) -> String {
        let Attempt { upstream_id, number, follows_unknown, queued, .. } = &self.attempt;
        let queued = queued.map_or("direct".into(), |queued| queued.millis().to_string());
        format!("{PREFIX}.{}.{upstream_id}.{number}.{follows_unknown}.{queued}.{}", self.verdict, self.route)
    }

    pub(super) fn detail(&self) -> String {
        match self.verdict {
            Verdict::Accepted | Verdict::Delivered | Verdict::Duplicate => String::new(),
            verdict => format!("{verdict}, before a restart"),
        }
    }

    pub(super) fn write(&self) {
        if let Err(error) = state_dir::open_or_create(&self.state_dir.join(self.name())) {
            tracing::error!(%error, route = self.route, "cannot note Hermes's answer; a restart would forget it");
        }
    }

    pub(super) fn remove(self) {
        let _ = fs::remove_file(self.state_dir.join(self.name()));
    }
}
