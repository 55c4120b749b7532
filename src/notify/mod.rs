//! Telling an operator when something needs them, and again when that is over.

mod ledger;
mod message;
mod send;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::ledger::{Ledger, Observation, SCOPE};
pub(crate) use self::message::Message;
pub(crate) use self::send::send;
use crate::config::{Config, Notify};
use crate::hermes::client::HermesClient;
use crate::store::{Durability, Store, Txn};
use crate::telemetry::Metrics;
use crate::time::Time;

const FIRST_BACKOFF: Duration = Duration::from_mins(1);
const MAX_BACKOFF: Duration = Duration::from_mins(15);
/// Once what a stranger brought about is over, nothing of that kind is told for this long.
const STRANGERS_QUIET: Duration = Duration::from_hours(24);

/// Something that needs an operator. Its texts hold nothing that a sender or the agent wrote.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Concern {
    /// The same for as long as it lasts.
    pub key: String,
    pub text: String,
    pub fix: String,
    /// What is said when it is over.
    #[serde(skip)]
    pub all_clear: String,
    /// It is told again when this rises.
    #[serde(skip)]
    pub level: u64,
    /// Whether a lower level is real, and not only another replica's view.
    #[serde(skip)]
    pub can_fall: bool,
    /// A restart ends it, without mending it.
    #[serde(skip)]
    pub is_in_memory: bool,
    /// A stranger can bring it about.
    #[serde(skip)]
    pub is_of_strangers: bool,
}

pub(crate) struct Notifier<'a> {
    store: &'a Store,
    hermes: &'a HermesClient,
    metrics: &'a Metrics,
    /// As last seen in the store, or as changed while the store was down.
    ledger: Ledger,
    is_unsaved: bool,
    /// Of what a stranger can bring about, which must never cause a write to the store.
    strangers: Ledger,
    /// Failed attempts in a row.
    failures: u32,
    started: Time,
}

/// How often the concerns are looked at.
pub(crate) fn period(settings: &Notify) -> Duration {
    settings.after.div_f64(4.0).clamp(Duration::from_millis(250), Duration::from_secs(10))
}

impl<'a> Notifier<'a> {
    pub(crate) fn new(store: &'a Store, hermes: &'a HermesClient, metrics: &'a Metrics) -> Self {
        Self {
            store,
            hermes,
            metrics,
            ledger: Ledger::default(),
            is_unsaved: false,
            strangers: Ledger::default(),
            failures: 0,
            started: Time::now(),
        }
    }

    /// Sends a message if one is due. `is_complete` is false if some concerns could not be looked for.
    pub(crate) async fn observe(
        &mut self,
        config: &Config,
        settings: &Notify,
        concerns: Vec<Concern>,
        is_complete: bool,
    ) {
        let (&Notify { after, interval, .. }, started) = (settings, self.started);
        // Long enough for every replica to have looked.
        let over_after = after.max(period(settings).saturating_mul(3));
        let (of_strangers, concerns) = concerns.into_iter().partition(|concern| concern.is_of_strangers);
        let observation = Observation { concerns, is_complete, started, after, over_after };
        if let Some(message) = self.update(move |ledger, now| ledger.observe(now, &observation)).await {
            let (is_sent, quiet_for) = self.attempt(config, &message, interval).await;
            self.update(move |ledger, now| ledger.settle(now, &message, is_sent, quiet_for)).await;
        }
        let observation =
            Observation { concerns: of_strangers, is_complete: true, started, after, over_after };
        if let Some(message) = self.strangers.observe(Time::now(), &observation) {
            let (is_sent, quiet_for) = self.attempt(config, &message, interval).await;
            let is_over = is_sent && message.problems.is_empty();
            self.strangers.settle(
                Time::now(),
                &message,
                is_sent,
                if is_over { STRANGERS_QUIET } else { quiet_for },
            );
        }
    }

    /// Returns whether it was sent, and how long to wait before the next.
    async fn attempt(&mut self, config: &Config, message: &Message, interval: Duration) -> (bool, Duration) {
        let Err(cause) = send(config, self.hermes, message).await else {
            tracing::info!(problems = message.problems.len(), resolved = message.resolved.len(), "notified");
            self.failures = 0;
            return (true, interval);
        };
        self.metrics.notifications_failed.inc();
        if self.failures == 0 {
            tracing::warn!(cause, "a notification will be retried");
        }
        let backoff = interval.min(FIRST_BACKOFF).saturating_mul(2_u32.saturating_pow(self.failures));
        self.failures = self.failures.saturating_add(1);
        (false, backoff.min(MAX_BACKOFF))
    }

    /// In the store, so that replicas and restarts do not repeat a message. While that is down, in memory.
    async fn update<T: Send + 'static>(
        &mut self,
        change: impl Fn(&mut Ledger, Time) -> T + Clone + Send + Sync + 'static,
    ) -> T {
        let (unsaved, in_store) = (self.is_unsaved.then(|| self.ledger.clone()), change.clone());
        let work = move |txn: &mut Txn| {
            let stored: Ledger = txn.get_unless_damaged(&())?.unwrap_or_default();
            let mut ledger = stored.clone();
            unsaved.iter().for_each(|unsaved| ledger.merge(unsaved));
            let result = in_store(&mut ledger, txn.now);
            if ledger != stored {
                txn.put(&(), &ledger, Time::NEVER)?;
            }
            Ok((ledger, result))
        };
        match self.store.transact(SCOPE, Durability::ProcessCrash, work).await {
            Ok((ledger, result)) => {
                (self.ledger, self.is_unsaved) = (ledger, false);
                result
            }
            Err(_) => {
                self.is_unsaved = true;
                change(&mut self.ledger, Time::now())
            }
        }
    }
}
