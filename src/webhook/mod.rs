//! A webhook's way through the guard.

pub mod admission;
mod answers;
pub mod event;
pub mod filter;
pub mod identity;
pub mod overflow;
mod receive;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use self::admission::{Admission, Admitted};
use self::event::Event;
use self::receive::{Received, receive};
use crate::answer::Answer;
use crate::config::{self, Config, Route};
use crate::edge::Exchange;
use crate::guard::Guard;
use crate::hermes::webhook::{Reply, Verdict};
use crate::outcome::{Outcome, Refusal};
use crate::scheme::Place;
use crate::store::{Patience, Survives, Txn};

/// The route served at exactly this path. No other spelling finds it.
pub fn route<'a>(config: &'a Config, path: &str) -> Option<&'a Arc<Route>> {
    config.routes.get(path.rsplit('/').next()?).filter(|route| route.path == path)
}

/// Returns the answer, and the sender's ID for the log.
pub async fn serve(
    guard: &Arc<Guard>,
    config: &Config,
    route: &Arc<Route>,
    exchange: &mut Exchange,
) -> (Answer, Option<String>) {
    let mut id = None;
    let answer = match receive(guard, config, route, exchange).await {
        Ok(Received::Handshake(answer)) => return (answer, None),
        Ok(Received::Event(event)) => {
            id.clone_from(&event.id);
            // Boxed, so that a forged request pays for no room that it will not use.
            Box::pin(deliver(guard, config, route, event, exchange)).await
        }
        Err(refusal) => Err(refusal),
    };
    let claimed = || Place::first(&route.id, exchange.headers(), None).map(|(_, id)| id);
    (answers::for_sender(route, answer), id.or_else(claimed))
}

/// A client that hangs up does not cancel the forward.
async fn deliver(
    guard: &Arc<Guard>,
    config: &Config,
    route: &Arc<Route>,
    event: Arc<Event>,
    exchange: &mut Exchange,
) -> Result<Answer, Refusal> {
    // 4 and 5. Identity, filter and rate.
    let id = event.id.as_deref();
    let admission = admit(guard, config, route, &event, exchange).await;
    if admission.is_err() && route.delivery == config::Delivery::Queued {
        // A commit that was given up on may still land.
        guard.wake_queue(&route.name);
    }
    let (attempt, doubtful_body) = match admission? {
        Admission::Forward { attempt, doubtful_body } => (attempt, doubtful_body),
        Admission::Queued => {
            guard.wake_queue(&route.name);
            return Ok(answers::own(Outcome::Queued, id));
        }
        Admission::Ignored(why) => return Ok(answers::own(Outcome::Ignored, id).because(why)),
        Admission::Duplicate => return Ok(answers::own(Outcome::Duplicate, id)),
        Admission::InFlight => {
            return Err(Outcome::HermesTimeout.because("an earlier copy is still in flight"));
        }
        Admission::Refused(refusal) => return Err(refusal),
    };

    // 6. Hermes.
    let mut reply = guard.leased(route, &attempt, guard.send(config, route, &attempt, &event.parcel)).await;
    match guard.record(route, attempt, reply.clone()).await {
        Ok(settled) if settled.is_unconfirmed => reply = Reply::unconfirmed(),
        // Only the store can say what it is a duplicate of.
        Err(error) if reply.verdict == Verdict::Duplicate => return Err(error.into()),
        _ => {}
    }
    if doubtful_body && reply.verdict == Verdict::Duplicate {
        return Err(identity::id_conflict());
    }
    answers::from_hermes(reply, id)
}

/// A copy of an event in flight waits for its outcome, which another replica may be deciding.
async fn admit(
    guard: &Guard,
    config: &Config,
    route: &Arc<Route>,
    event: &Arc<Event>,
    exchange: &mut Exchange,
) -> Result<Admission, Refusal> {
    let survives =
        if route.delivery == config::Delivery::Queued { Survives::PowerLoss } else { Survives::Kill };
    guard.overflow.refuse_altered_copy(route, &event.identity)?;
    let mut patience = Patience::until(Instant::now() + config.hermes.timeout + Duration::from_secs(15));
    loop {
        let admit = {
            let (route, event) = (route.clone(), event.clone());
            move |txn: &mut Txn| admission::admit(txn, &route, &event)
        };
        let Admitted { admission, is_left_out } = guard.store.transact(&route.name, survives, admit).await?;
        if is_left_out {
            guard.overflow.note(route, &event.identity);
            guard.metrics.unrecorded.inc();
        }
        match admission {
            Admission::InFlight if exchange.on_sufferance(patience.wait()).await? => {}
            admission => return Ok(admission),
        }
    }
}
