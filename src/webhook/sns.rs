//! The two things that Amazon SNS has its subscriber fetch: a certificate, and the URL that confirms a
//! subscription. Both are on the host of a configured topic, and neither is fetched for a stranger.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use url::Url;

use super::handshake;
use crate::answer::Answer;
use crate::config::{Config, Route};
use crate::outbound::Fetcher;
use crate::outcome::{Outcome, Refusal};

/// After a failure, a route fetches nothing for this long. SNS tries again after 20 s.
const BACKOFF: Duration = Duration::from_secs(5);
const MAX_REMEMBERED: usize = 32;

#[derive(Default)]
pub(super) struct Sns {
    fetcher: Fetcher,
    /// By route. Each makes one request at a time.
    fetched: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Fetched>>>>,
}

#[derive(Default)]
struct Fetched {
    /// The latest answers, so that neither a request that has waited nor a replayed confirmation has one fetched again.
    answers: Vec<(Url, String)>,
    failed_at: Option<Instant>,
}

impl Sns {
    /// For a request that has brought the route's `verify_token`.
    pub(super) async fn load_certificate(&self, route: &Route, url: &Url) -> Result<(), Refusal> {
        let Some(keys) = route.verifier.named_keys() else { return Ok(()) };
        let loaded = if keys.has(url.as_str()) {
            Ok(())
        } else {
            self.get(route, url, |text| keys.add(url.as_str(), text)).await
        };
        keys.set_error(loaded.clone().err());
        loaded.map_err(|cause| {
            Outcome::KeysUnavailable.log_detail(format!("cannot fetch SNS's certificate: {cause}"))
        })
    }

    /// For an authentic message.
    pub(super) async fn confirm(&self, route: &Route, url: &Url) -> Result<Answer, Refusal> {
        match self.get(route, url, |_| Ok(())).await {
            Ok(()) => Ok(handshake::plain("").log_detail("confirmed the subscription")),
            Err(cause) => {
                Err(Outcome::KeysUnavailable.log_detail(format!("cannot confirm the subscription: {cause}")))
            }
        }
    }

    pub(super) fn forget_removed(&self, config: &Config) {
        self.fetched.lock().retain(|route, _| config.routes.contains_key(route));
    }

    async fn get(
        &self,
        route: &Route,
        url: &Url,
        take: impl Fn(&str) -> Result<(), String>,
    ) -> Result<(), String> {
        let fetched = self.fetched.lock().entry(route.name.clone()).or_default().clone();
        let mut fetched = fetched.lock().await;
        if let Some((_, text)) = fetched.answers.iter().find(|(known, _)| known == url) {
            return take(text);
        }
        if fetched.failed_at.is_some_and(|at| at.elapsed() < BACKOFF) {
            return Err("the last try failed a moment ago".into());
        }
        let answer = self.fetcher.get(url).await.and_then(|text| take(&text).map(|()| text));
        fetched.failed_at = answer.is_err().then(Instant::now);
        fetched.answers.insert(0, (url.clone(), answer?));
        fetched.answers.truncate(MAX_REMEMBERED);
        Ok(())
    }
}
