//! When to renew: in the window that the authority suggests (ARI, RFC 9773), or else with a third of
//! the life left.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use instant_acme::{Account, CertificateIdentifier};
use tokio::time::{Instant, timeout};

use super::{Acme, Issued};
use crate::time::Time;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The bounds on the authority's `Retry-After`.
const MIN_INTERVAL: Duration = Duration::from_secs(5);
const MAX_INTERVAL: Duration = Duration::from_hours(6);
const INTERVAL_AFTER_ERROR: Duration = Duration::from_hours(1);

pub(super) struct Schedule {
    issued: Arc<Issued>,
    renew_at: Time,
    window: Option<RangeInclusive<Time>>,
    next_query: Instant,
}

impl Schedule {
    pub(super) fn new(issued: Arc<Issued>) -> Self {
        #[expect(clippy::arithmetic_side_effects, reason = "the divisor is not zero")]
        let renew_at = issued.life.end - issued.life.end.since(issued.life.start) / 3;
        Self { issued, renew_at, window: None, next_query: Instant::now() }
    }

    pub(super) fn is_for(&self, issued: &Issued) -> bool {
        self.issued.certificate.cert == issued.certificate.cert
    }

    pub(super) fn is_due(&self) -> bool {
        self.renew_at <= Time::now()
    }

    /// What a new order replaces. Only an authority that gives renewal information takes that.
    pub(super) fn replaces(&self) -> Option<&CertificateIdentifier<'static>> {
        self.window.as_ref().and(self.issued.id.as_ref())
    }

    /// Asks the authority, if it is time to. With no answer, the schedule stays as it was.
    pub(super) async fn update(
        &mut self,
        acme: &Acme,
        account: impl Future<Output = anyhow::Result<Account>>,
    ) {
        let Some(id) = &self.issued.id else { return };
        if Instant::now() < self.next_query
            || !self.issued.is_from(acme)
            || self.issued.life.end <= Time::now()
        {
            return;
        }
        let answer = timeout(TIMEOUT, async { query(&account.await?, id).await }).await;
        let interval = match answer.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok((window, retry_after)) => {
                self.follow(window);
                retry_after.clamp(MIN_INTERVAL, MAX_INTERVAL)
            }
            Err(error) => {
                if !matches!(error.downcast_ref(), Some(instant_acme::Error::Unsupported(_))) {
                    tracing::warn!(cause = format!("{error:#}"), "cannot get renewal information");
                }
                INTERVAL_AFTER_ERROR
            }
        };
        self.next_query = Instant::now() + interval;
    }

    /// A random time in the window spreads the authority's load. However late the window, a tenth of
    /// the life is left for retries.
    fn follow(&mut self, window: RangeInclusive<Time>) {
        if self.window.as_ref() == Some(&window) {
            return;
        }
        let life = &self.issued.life;
        let chosen = Time::from_millis(fastrand::i64(window.start().millis()..=window.end().millis()));
        #[expect(clippy::arithmetic_side_effects, reason = "the divisor is not zero")]
        let latest = life.end - life.end.since(life.start) / 10;
        self.renew_at = chosen.min(latest);
        self.window = Some(window);
        tracing::info!(at = %self.renew_at, "certificate renewal scheduled");
    }
}

/// The suggested window, which is not empty, and when to ask again.
async fn query(
    account: &Account,
    id: &CertificateIdentifier<'_>,
) -> anyhow::Result<(RangeInclusive<Time>, Duration)> {
    let (info, retry_after) = account.renewal_info(id).await?;
    let window = info.suggested_window;
    let [start, end] = [window.start, window.end].map(|time| Time::from_secs(time.unix_timestamp()));
    ensure!(start <= end, "the suggested window ends before it starts");
    Ok((start..=end, retry_after))
}
