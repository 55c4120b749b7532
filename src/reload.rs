//! A new configuration without a restart: on HUP, on request, or when a file changes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tokio::sync::Mutex;
use tokio::time::sleep;

use crate::config::{Config, Watched};
use crate::guard::Guard;
use crate::hermes::home::Home;

const POLL: Duration = Duration::from_millis(500);

/// Holds the files of the last attempt, good or bad. The lock also makes reloads take turns.
pub struct Reloader(Mutex<Vec<Watched>>);

impl Reloader {
    pub fn new(config: &Config) -> Self {
        Self(Mutex::new(config.origin.files.clone()))
    }
}

impl Guard {
    /// A failure changes nothing but the log and a metric.
    pub async fn reload(self: &Arc<Self>) -> anyhow::Result<Arc<Config>> {
        let result = self.try_reload(&mut *self.reloader.0.lock().await).await;
        self.metrics.reload_success.set(result.is_ok().into());
        match &result {
            Ok(config) => tracing::info!(routes = config.routes.len(), "reloaded"),
            Err(error) => {
                format!("{error:#}").lines().for_each(|cause| tracing::error!(cause, "reload failed"))
            }
        }
        result
    }

    async fn try_reload(self: &Arc<Self>, watched: &mut Vec<Watched>) -> anyhow::Result<Arc<Config>> {
        let current = self.config();
        let previous = current.clone();
        let loaded = tokio::task::spawn_blocking(move || previous.reload()).await?;
        watched.clone_from(
            &loaded.as_ref().map_or_else(|invalid| &*invalid.origin, |config| &config.origin).files,
        );
        let next = Arc::new(loaded?);
        // The rest was checked against these settings, so it cannot be applied without them.
        if let settings @ [_, ..] = &*current.needs_restart(&next) {
            bail!(
                "changing {} needs a restart; until then, the whole file is left unapplied",
                settings.join(", ")
            );
        }
        self.adopt(next.clone())?;
        log_home_errors(&next);
        self.wake_queues();
        Ok(next)
    }

    /// Polling sees through every kind of replacement, Kubernetes's symlink swap included.
    pub async fn watch_files(self: Arc<Self>) {
        let mut before = Vec::new();
        loop {
            sleep(POLL).await;
            let loaded = self.reloader.0.lock().await.clone();
            let now: Vec<_> = loaded.iter().map(|file| Watched::new(&file.path)).collect();
            let changed = now.iter().zip(&loaded).filter(|(now, loaded)| now != loaded);
            let (settled, changing): (Vec<_>, Vec<_>) =
                changed.map(|(now, _)| now).partition(|file| before.contains(*file));
            // A file that is still changing may be half written. But the agent could keep one of
            // Hermes's changing for ever, so those hold up no other.
            let hermess = Home::files(&self.config().hermes.home);
            if !settled.is_empty() && changing.iter().all(|file| hermess.contains(&file.path)) {
                let _ = self.reload().await;
            }
            before = now;
        }
    }
}

pub fn log_home_errors(config: &Config) {
    for cause in &config.origin.home_errors {
        tracing::error!(%cause, "cannot use Hermes's home");
    }
}
