//! A webhook's way through the guard.

mod answers;
mod arrival;
pub(crate) mod enrolment;
pub(crate) mod event;
pub(crate) mod handshake;
pub(crate) mod keys;
pub(crate) mod learned;
mod pinning;
mod receive;
pub(crate) mod recheck;
mod result;
mod sns;
#[cfg(test)]
mod tests;
mod unrecorded;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::arrival::Arrival;
use self::keys::KeyFetcher;
use self::receive::{Received, receive};
use self::result::ResultWait;
use self::sns::Sns;
use self::unrecorded::UnrecordedRequests;
use crate::answer::Answer;
use crate::config::{Config, LiveConfig, Route};
use crate::delivery::{self, Admission, Admitted, Event, Forwarder, ResultClaim};
use crate::hermes::webhook::Verdict;
use crate::in_flight;
use crate::outcome::{Outcome, Refusal};
use crate::scheme::Place;
use crate::store::Store;
use crate::telemetry::{Metrics, Served, Trace};
use crate::transport::Exchange;

/// How much longer than `hermes.timeout` a copy waits: until a dead replica's lease has lapsed.
const LEASE_MARGIN: Duration = Duration::from_secs(15);
/// How many deliveries one batch may go as. Its sender's retry takes up the rest.
const MAX_PARTS: usize = 8;

pub(crate) struct Door {
    config: LiveConfig,
    store: Store,
    forwarder: Arc<Forwarder>,
    metrics: Arc<Metrics>,
    unrecorded: UnrecordedRequests,
    ending_waits: CancellationToken,
    sns: Sns,
    pub keys: KeyFetcher,
    /// The store may have pins or secrets that the configuration in force lacks.
    pub has_learned: Notify,
}

/// The route served at exactly this path. No other spelling finds it.
pub(crate) fn route<'a>(config: &'a Config, path: &str) -> Option<&'a Arc<Route>> {
    config
        .routes
        .get(path.rsplit('/').next()?)
        .filter(|route| route.path == path || route.other_path.as_deref() == Some(path))
}

impl Door {
    pub(crate) fn new(
        config: LiveConfig,
        store: Store,
        forwarder: Arc<Forwarder>,
        metrics: Arc<Metrics>,
        ending_waits: CancellationToken,
    ) -> Self {
        Self {
            config,
            store,
            forwarder,
            metrics,
            unrecorded: UnrecordedRequests::default(),
            ending_waits,
            sns: Sns::default(),
            keys: KeyFetcher::default(),
            has_learned: Notify::new(),
        }
    }

    pub(crate) fn forget_removed(&self, config: &Config) {
        self.unrecorded.forget_removed(config);
        self.sns.forget_removed(config);
    }

    pub(crate) async fn serve<'a>(
        &self,
        config: &Config,
        route: &'a Arc<Route>,
        exchange: &mut Exchange,
    ) -> Served<'a> {
        let (name, mut id, mut trace) = (&route.name, None, Trace::default());
        let mut route = Cow::Borrowed(route);
        // 1 to 3. Header, body and payload.
        let answer = match receive(self, config, &mut route, exchange, &mut trace).await {
            Ok(Received::Handshake(answer)) => return Served::webhook(name, None, trace, answer),
            Ok(Received::Confirmation(url)) => Box::pin(self.sns.confirm(&route, &url)).await,
            Ok(Received::Event(event)) => {
                id.clone_from(&event.sender_id);
                // Boxed, so that a forged request pays for no memory that it will not use.
                Box::pin(self.deliver(config, &route, event, exchange, &mut trace)).await
            }
            Err(refusal) => Err(refusal),
        };
        let claimed = || Place::first(&route.id, exchange.headers(), None).map(|(_, id)| id);
        let answer = answers::silenced(&route, exchange.headers(), answers::for_sender(&route, answer));
        Served::webhook(name, id.or_else(claimed), trace, answer)
    }

    /// A client that hangs up does not cancel the forward.
    async fn deliver(
        &self,
        config: &Config,
        route: &Arc<Route>,
        event: Arc<Event>,
        exchange: &mut Exchange,
        trace: &mut Trace,
    ) -> Result<Answer, Refusal> {
        // 4 to 6. Identity, filter, limits and Hermes.
        let (answer, result) = self.take(config, route, &event, Some(exchange), trace).await?;

        // 7. The run's result, for a sender that may wait for it.
        let claim = match result {
            Some(claim) if answer.status.is_success() => claim,
            _ => return Ok(answer),
        };
        let wait =
            ResultWait { store: &self.store, route: &route.name, claim, ending_waits: &self.ending_waits };
        Ok(Box::pin(wait.answer(exchange, answer)).await)
    }

    /// Steps 4 to 6 for an event that an operator hands in, which has no sender waiting.
    pub(crate) async fn submit<'a>(
        &self,
        config: &Config,
        route: &'a Arc<Route>,
        event: Arc<Event>,
    ) -> Served<'a> {
        let mut trace = Trace { is_authentic: true, content: event.identity.content, ..Trace::default() };
        let answer = self.take(config, route, &event, None, &mut trace).await.map(|(answer, _)| answer);
        Served::webhook(&route.name, event.sender_id.clone(), trace, answers::for_sender(route, answer))
    }

    /// Admits the event and passes it on. That is repeated for a batch with items whose answer was lost,
    /// since those go apart from the others.
    async fn take(
        &self,
        config: &Config,
        route: &Arc<Route>,
        event: &Arc<Event>,
        mut sender: Option<&mut Exchange>,
        trace: &mut Trace,
    ) -> Result<(Answer, Option<ResultClaim>), Refusal> {
        let arrival = Arrival::new(self, route, event, trace)?;
        let timeout = config.hermes.timeout.saturating_add(LEASE_MARGIN);
        for _ in 0..MAX_PARTS {
            // 4 and 5. Identity, filter and limits.
            let admitted = match &mut sender {
                Some(exchange) => in_flight::wait(arrival, exchange, timeout).await?,
                None => arrival.admit_once().await?,
            };
            let has_more = admitted.as_ref().is_some_and(|admitted| admitted.has_more);

            // 6. Hermes.
            let (answer, result) = self.pass_on(config, route, event, admitted, trace).await?;
            if !has_more || !answer.status.is_success() {
                return Ok((answer, result));
            }
        }
        Err(Outcome::Overloaded
            .log_detail("the batch has items of too many deliveries whose answers were lost"))
    }

    async fn pass_on(
        &self,
        config: &Config,
        route: &Arc<Route>,
        event: &Event,
        admitted: Option<Admitted>,
        trace: &mut Trace,
    ) -> Result<(Answer, Option<ResultClaim>), Refusal> {
        let Some(Admitted {
            admission: Some(admission),
            delivery,
            is_new,
            is_unrecorded,
            part,
            has_more,
            ..
        }) = admitted
        else {
            return Err(Outcome::HermesTimeout.log_detail("an earlier copy is still in flight"));
        };
        trace.guard_id = delivery.map(|id| id.to_string());
        trace.may_be_copy = !is_new || is_unrecorded;
        let request = part.as_deref().unwrap_or(&event.request);
        if is_new && !route.is_queued() {
            trace.body = Some(request.body.clone());
        }
        let id = event.sender_id.as_deref();
        Ok(match admission {
            Admission::Forward { attempt, doubtful_body, result } => {
                let reply = self.forwarder.forward(config, route, attempt, request).await?;
                // The rest of a batch goes first, and its last part comes to the same refusal.
                if doubtful_body && reply.verdict == Verdict::Duplicate && !has_more {
                    return Err(delivery::id_conflict(event));
                }
                (answers::from_hermes(reply, id)?, result)
            }
            Admission::Queued(result) => (answers::own(Outcome::Queued, id), result),
            Admission::Ignored(why) => (answers::own(Outcome::Ignored, id).log_detail(why), None),
            Admission::Duplicate(result) => (answers::own(Outcome::Duplicate, id), result),
            Admission::Refused(refusal) => return Err(refusal),
        })
    }
}
