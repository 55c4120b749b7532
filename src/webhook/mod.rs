//! A webhook's way through the guard.

mod answers;
pub(crate) mod event;
pub(crate) mod handshake;
mod receive;
mod result;
#[cfg(test)]
mod tests;
mod unrecorded;

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use self::receive::{Received, receive};
use self::result::ResultWait;
use self::unrecorded::UnrecordedRequests;
use crate::answer::Answer;
use crate::config::{Config, Route};
use crate::delivery::{self, Admission, Admitted, Event, Forwarder};
use crate::hermes::webhook::Verdict;
use crate::in_flight::{self, Admit};
use crate::outcome::{Outcome, Refusal};
use crate::scheme::Place;
use crate::store::{Durability, Store, Txn};
use crate::telemetry::{Metrics, Served};
use crate::transport::Exchange;

/// How much longer than `hermes.timeout` a copy waits: until a dead replica's lease has lapsed.
const LEASE_MARGIN: Duration = Duration::from_secs(15);

pub(crate) struct Door {
    store: Store,
    forwarder: Arc<Forwarder>,
    metrics: Arc<Metrics>,
    unrecorded: UnrecordedRequests,
    closing: CancellationToken,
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
        store: Store,
        forwarder: Arc<Forwarder>,
        metrics: Arc<Metrics>,
        closing: CancellationToken,
    ) -> Self {
        Self { store, forwarder, metrics, unrecorded: UnrecordedRequests::default(), closing }
    }

    pub(crate) fn forget_removed(&self, config: &Config) {
        self.unrecorded.forget_removed(config);
    }

    pub(crate) async fn serve<'a>(
        &self,
        config: &Config,
        route: &'a Arc<Route>,
        exchange: &mut Exchange,
    ) -> Served<'a> {
        let mut id = None;
        // 1 to 3. Header, body and payload.
        let answer = match receive(config, route, &self.metrics, exchange).await {
            Ok(Received::Handshake(answer)) => return Served::webhook(&route.name, None, answer),
            Ok(Received::Event(event)) => {
                id.clone_from(&event.sender_id);
                // Boxed, so that a forged request pays for no memory that it will not use.
                Box::pin(self.deliver(config, route, event, exchange)).await
            }
            Err(refusal) => Err(refusal),
        };
        let claimed = || Place::first(&route.id, exchange.headers(), None).map(|(_, id)| id);
        Served::webhook(&route.name, id.or_else(claimed), answers::for_sender(route, answer))
    }

    /// A client that hangs up does not cancel the forward.
    async fn deliver(
        &self,
        config: &Config,
        route: &Arc<Route>,
        event: Arc<Event>,
        exchange: &mut Exchange,
    ) -> Result<Answer, Refusal> {
        // 4 and 5. Identity, filter and limits.
        self.unrecorded.refuse_altered_copy(route, &event.identity)?;
        let timeout = config.hermes.timeout.saturating_add(LEASE_MARGIN);
        let admission =
            in_flight::wait(Arrival { door: self, route, event: &event }, exchange, timeout).await?;

        // 6. Hermes.
        let id = event.sender_id.as_deref();
        let (answer, result) =
            match admission.ok_or(Outcome::HermesTimeout.log_detail("an earlier copy is still in flight"))? {
                Admission::Forward { attempt, doubtful_body, result } => {
                    let reply = self.forwarder.forward(config, route, attempt, &event.request).await?;
                    if doubtful_body && reply.verdict == Verdict::Duplicate {
                        return Err(delivery::id_conflict());
                    }
                    (answers::from_hermes(reply, id)?, result)
                }
                Admission::Queued(result) => (answers::own(Outcome::Queued, id), result),
                Admission::Ignored(why) => (answers::own(Outcome::Ignored, id).log_detail(why), None),
                Admission::Duplicate(result) => (answers::own(Outcome::Duplicate, id), result),
                Admission::Refused(refusal) => return Err(refusal),
            };

        // 7. The run's result, for a sender that may wait for it.
        let Some(claim) = result.filter(|_| answer.status.is_success()) else { return Ok(answer) };
        let wait = ResultWait { store: &self.store, route: &route.name, claim, closing: &self.closing };
        Ok(Box::pin(wait.answer(exchange, answer)).await)
    }
}

struct Arrival<'a> {
    door: &'a Door,
    route: &'a Arc<Route>,
    event: &'a Arc<Event>,
}

impl Admit for Arrival<'_> {
    type Admission = Admission;

    async fn admit(&self, _: &mut Exchange) -> Result<Option<Admission>, Refusal> {
        let Self { door, route, event } = *self;
        let durability = if route.is_queued() { Durability::PowerLoss } else { Durability::ProcessCrash };
        let admit = {
            let (route, event) = (route.clone(), event.clone());
            let tracking = door.forwarder.monitor.tracking();
            move |txn: &mut Txn| delivery::admit(txn, &route, &event, tracking)
        };
        let admitted = door.store.transact(&route.name, durability, admit).await;
        let may_be_queued = match &admitted {
            Ok(admitted) => matches!(admitted.admission, Some(Admission::Queued(_))),
            // A commit that was given up on may still land.
            Err(_) => route.is_queued(),
        };
        if may_be_queued {
            door.forwarder.wakeups.wake(&route.name);
        }
        if admitted.is_err() {
            // Likewise, it may have booked a place for a run.
            door.forwarder.wakeups.wake_follower();
        }
        let Admitted { admission, is_unrecorded } = admitted?;
        if is_unrecorded {
            door.unrecorded.note(route, &event.identity);
            door.metrics.unrecorded.inc();
        }
        Ok(admission)
    }
}
