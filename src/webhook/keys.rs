//! Senders' public keys from configured URLs. They are fetched by the clock, and never for a request.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, timeout_at};

use crate::config::Config;
use crate::fingerprint::Fingerprint;
use crate::scheme::{Credential, KeySet, Remote};
use crate::time::Time;
use crate::{outbound, state_dir, units};

/// How long keys are used while their server is down. A key that has been withdrawn must not live for ever.
const MAX_AGE: Duration = units::days(1);
/// How long a start or a reload waits for the keys. Their saved copy serves after that.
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
    /// Each is fetched at once, so that an operator can have a withdrawn key dropped.
    pub(crate) async fn follow(&self, config: &Config) {
        let (mut tasks, mut first_fetches) = (JoinSet::new(), Vec::new());
        for feed in feeds(config) {
            feed.load_saved();
            let (tried, first_fetch) = oneshot::channel();
            tasks.spawn(feed.refresh_forever(tried));
            first_fetches.push(first_fetch);
        }
        *self.0.lock() = tasks;
        let deadline = Instant::now() + FIRST_FETCH_TIMEOUT;
        for first_fetch in first_fetches {
            let _ = timeout_at(deadline, first_fetch).await;
        }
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
    /// A copy that is missing or damaged only has to be fetched again.
    fn load_saved(&self) {
        if let Ok(bytes) = std::fs::read(&self.file)
            && let Ok(saved) = serde_json::from_slice(&bytes)
        {
            let _ = self.fill(&saved);
        }
    }

    async fn refresh_forever(self, tried: oneshot::Sender<()>) {
        let (mut backoff, fetcher) = (FIRST_BACKOFF, outbound::Fetcher::default());
        let mut is_fresh = self.refresh_and_log(&fetcher).await;
        let _ = tried.send(());
        loop {
            sleep(if is_fresh { self.remote.refresh } else { backoff.min(self.remote.refresh) }).await;
            backoff = if is_fresh { FIRST_BACKOFF } else { backoff.saturating_mul(2) };
            is_fresh = self.refresh_and_log(&fetcher).await;
        }
    }

    /// Returns whether it succeeded.
    async fn refresh_and_log(&self, fetcher: &outbound::Fetcher) -> bool {
        let error = self.refresh(fetcher).await.err();
        let had_failed = self.sets.iter().any(|set| set.error().is_some());
        self.sets.iter().for_each(|set| set.set_error(error.clone()));
        let url = &self.remote.url[..url::Position::AfterPath];
        match (had_failed, &error) {
            (false, Some(cause)) => tracing::error!(%url, %cause, "cannot fetch a sender's keys"),
            (true, None) => tracing::info!(%url, "fetched a sender's keys again"),
            _ => {}
        }
        error.is_none()
    }

    async fn refresh(&self, fetcher: &outbound::Fetcher) -> Result<(), String> {
        let saved = Saved { text: fetcher.get(&self.remote.url).await?, fetched: Time::now() };
        self.fill(&saved).map_err(|cause| format!("its answer {cause}"))?;
        let file = self.file.clone();
        let _ = spawn_blocking(move || state_dir::write(&file, &serde_json::to_vec(&saved)?)).await;
        Ok(())
    }

    /// Every set is offered the text, even after one has refused it. Returns the first error.
    fn fill(&self, Saved { fetched, text }: &Saved) -> Result<(), String> {
        let results = Vec::from_iter(self.sets.iter().map(|set| set.replace(text, *fetched + MAX_AGE)));
        results.into_iter().collect()
    }
}
