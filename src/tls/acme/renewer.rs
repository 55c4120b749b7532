//! The task that decides when to order a certificate, and for which domains.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::time::{Instant, sleep, timeout};

use super::order::ORDER_TIMEOUT;
use super::schedule::Schedule;
use super::{Acme, Issued};
use crate::tls::{Certificates, Tls};

const POLL: Duration = Duration::from_secs(1);
/// The pause after an order grows fourfold between these. Let's Encrypt allows five failures an hour.
const FIRST_BACKOFF: Duration = Duration::from_secs(15);
const MAX_BACKOFF: Duration = Duration::from_hours(1);

impl Certificates {
    /// Orders a certificate whenever the served one is due, or is not the one that is configured.
    pub(crate) async fn renew_forever(self: Arc<Self>) {
        let mut renewer: Option<Renewer> = None;
        loop {
            let acme = match &self.settings.lock().source {
                Tls::Acme(acme) => Some(acme.clone()),
                _ => None,
            };
            if renewer.as_ref().map(|renewer| &renewer.acme) != acme.as_ref() {
                *self.order_error.lock() = None;
                renewer = acme.map(Renewer::new);
            }
            if let Some(renewer) = &mut renewer {
                renewer.step(&self).await;
            }
            self.storage.flush();
            sleep(POLL).await;
        }
    }
}

/// Replaced when the ACME settings change, which resets its backoffs.
struct Renewer {
    acme: Acme,
    /// When to renew the served certificate.
    schedule: Option<Schedule>,
    /// Between orders for every configured domain.
    full: Backoff,
    /// Between orders for just the domains that the served certificate has.
    partial: Backoff,
}

impl Renewer {
    fn new(acme: Acme) -> Self {
        Self { acme, schedule: None, full: Backoff::default(), partial: Backoff::default() }
    }

    async fn step(&mut self, certificates: &Certificates) {
        let served = certificates.issued.load_full();
        let is_due = self.is_due(certificates, served.as_ref()).await;
        let covered = served.as_ref().map(|served| served.covered(&self.acme)).unwrap_or_default();
        let is_complete = covered == self.acme.domains;

        if !is_due && is_complete && served.is_some_and(|served| served.is_from(&self.acme)) {
            self.full = Backoff::default();
            *certificates.order_error.lock() = None;
        } else if self.full.has_passed() {
            let result = self.renew(certificates, &self.acme.domains).await;
            *certificates.order_error.lock() = self.full.record(result);
        } else if !is_due {
            self.partial = Backoff::default();
        } else if !is_complete && !covered.is_empty() && self.partial.has_passed() {
            // A new domain that cannot be issued must not let the others expire.
            let result = self.renew(certificates, &covered).await;
            self.partial.record(result);
        }
    }

    async fn is_due(&mut self, certificates: &Certificates, served: Option<&Arc<Issued>>) -> bool {
        let Some(served) = served else { return true };
        self.schedule.take_if(|schedule| !schedule.is_for(served));
        let schedule = self.schedule.get_or_insert_with(|| Schedule::new(served.clone()));
        let state_dir = certificates.settings.lock().state_dir.clone();
        schedule.update(&self.acme, self.acme.account(&certificates.storage, &state_dir)).await;
        schedule.is_due()
    }

    async fn renew(&self, certificates: &Certificates, domains: &[String]) -> anyhow::Result<()> {
        let state_dir = certificates.settings.lock().state_dir.clone();
        let replaces = self.schedule.as_ref().and_then(Schedule::replaces);
        let issued =
            timeout(ORDER_TIMEOUT, self.acme.order(certificates, &state_dir, domains, replaces)).await;
        certificates.challenges.lock().clear();
        let pem = issued.context("the authority took too long")??;
        Issued::parse(&pem).context("the authority sent a certificate that cannot be used")?;
        self.acme.store(&certificates.storage, &state_dir, domains, &pem);
        // The configuration may have changed during the order, so it decides what is served.
        certificates.load(&certificates.settings.lock())?;
        tracing::info!(domains = domains.join(" "), "certificate issued");
        Ok(())
    }
}

/// The pause between orders. It applies after a success too, and is reset only once the new certificate
/// is seen not to be due. Otherwise a wrong clock, or an authority that always says "renew now", would
/// use up the rate limit in seconds.
struct Backoff {
    until: Instant,
    next: Duration,
}

impl Backoff {
    fn has_passed(&self) -> bool {
        self.until <= Instant::now()
    }

    /// Starts the pause after an order. Logs a failure, and returns its cause.
    fn record(&mut self, result: anyhow::Result<()>) -> Option<String> {
        let backoff = self.next;
        self.until = Instant::now() + backoff;
        self.next = backoff.saturating_mul(4).min(MAX_BACKOFF);
        let cause = format!("{:#}", result.err()?);
        tracing::error!(cause, retry_in_s = backoff.as_secs(), "cannot get a certificate");
        Some(cause)
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self { until: Instant::now(), next: FIRST_BACKOFF }
    }
}
