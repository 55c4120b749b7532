//! Senders' public keys from configured URLs. They are fetched by the clock, and never for a request.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use crate::config::Config;
use crate::fingerprint::Fingerprint;
use crate::scheme::{Credential, KeySet, Remote};
use crate::time::Time;
use crate::{outbound, state_dir, units};

/// How long keys are used while their server is down. A key that has been withdrawn must not live for ever.
const MAX_AGE: Duration = units::days(1);
/// How long a start or a reload waits for keys that it has no copy of.
const FIRST_FETCH_TIMEOUT: Duration = Duration::from_secs(3);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct KeyFetcher(Mutex<JoinSet<()>>);

/// One URL, and the routes' sets that it fills.
struct Feed {
    remote: Remote,
    /// Its copy in `state_dir`, which outlasts a reload and a restart.
    file: PathBuf,
    sets: Vec<Arc<KeySet>>,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    fetched: Time,
    text: String,
}

impl KeyFetcher {
    /// Fills the key sets of `config` and keeps them fresh, in place of those of the configuration before.
    pub(crate) async fn follow(&self, config: &Config) {
        let (mut tasks, mut sets) = (JoinSet::new(), Vec::new());
        for feed in feeds(config) {
            let age = feed.load_saved().map(|fetched| Time::now().distance(fetched));
            let due_in = age.map_or(Duration::ZERO, |age| feed.remote.refresh.saturating_sub(age));
            sets.extend(feed.sets.iter().cloned());
            tasks.spawn(feed.refresh_forever(due_in));
        }
        *self.0.lock() = tasks;
        let first_fetches = async {
            while sets.iter().any(|set| !set.is_usable(Time::now()) && set.error().is_none()) {
                sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = timeout(FIRST_FETCH_TIMEOUT, first_fetches).await;
    }
}

/// For a command, which fetches nothing: the keys that the guard last fetched.
pub(crate) fn load_saved(config: &Config) {
    for feed in feeds(config) {
        feed.load_saved();
    }
}

fn feeds(config: &Config) -> impl Iterator<Item = Feed> {
    let credentials = config.routes.values().flat_map(|route| &route.verifier.credentials);
    let mut by_url = BTreeMap::new();
    for set in credentials.filter_map(Credential::key_set) {
        let Some(remote) = &set.remote else { continue };
        let feed = by_url.entry(&remote.url).or_insert_with(|| Feed {
            remote: remote.clone(),
            file: config.state_dir.join(format!("keys-{}.json", Fingerprint::of(remote.url.as_str()))),
            sets: Vec::new(),
        });
        feed.remote.refresh = feed.remote.refresh.min(remote.refresh);
        feed.sets.push(set.clone());
    }
    by_url.into_values()
}

impl Feed {
    /// Returns when the copy was fetched.
    fn load_saved(&self) -> Option<Time> {
        let saved: Saved = serde_json::from_slice(&std::fs::read(&self.file).ok()?).ok()?;
        self.fill(&saved).ok().map(|()| saved.fetched)
    }

    async fn refresh_forever(self, mut pause: Duration) {
        let (mut backoff, fetcher) = (FIRST_BACKOFF, outbound::Fetcher::default());
        loop {
            sleep(pause).await;
            let error = self.refresh(&fetcher).await.err();
            (pause, backoff) = match error {
                None => (self.remote.refresh, FIRST_BACKOFF),
                Some(_) => (backoff.min(self.remote.refresh), backoff.saturating_mul(2)),
            };
            let before = self.sets.iter().map(|set| set.set_error(error.clone())).max().flatten();
            let url = &self.remote.url[..url::Position::AfterPath];
            match (before, error) {
                (None, Some(cause)) => tracing::error!(%url, %cause, "cannot fetch a sender's keys"),
                (Some(_), None) => tracing::info!(%url, "fetched a sender's keys again"),
                _ => {}
            }
        }
    }

    async fn refresh(&self, fetcher: &outbound::Fetcher) -> Result<(), String> {
        let saved = Saved { text: fetcher.get(&self.remote.url).await?, fetched: Time::now() };
        self.fill(&saved).map_err(|cause| format!("its answer {cause}"))?;
        let file = self.file.clone();
        // Without the copy, the next reload or start only has to fetch them.
        let _ = spawn_blocking(move || state_dir::write(&file, &serde_json::to_vec(&saved)?)).await;
        Ok(())
    }

    fn fill(&self, Saved { fetched, text }: &Saved) -> Result<(), String> {
        let results = Vec::from_iter(self.sets.iter().map(|set| set.replace(text, *fetched + MAX_AGE)));
        results.into_iter().collect()
    }
}
