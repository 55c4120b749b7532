//! A sender's claim to the result of its event's run.

use super::report::RunReport;
use crate::config::Route;
use crate::delivery::event::Identity;
use crate::delivery::id::DeliveryId;
use crate::delivery::record::Delivery;
use crate::store::{Durability, Result, Store, Txn};

/// The right to read one delivery's result.
#[derive(Clone, Copy, Debug)]
pub struct ResultClaim(DeliveryId);

pub(crate) enum Awaited {
    Pending,
    Ended(Box<RunReport>),
    /// It has no tracked run, and will have none.
    Never,
}

impl ResultClaim {
    /// A signed timestamp proves a request fresh, and a token proves that it is the sender's. Any other
    /// signature is good for ever, so it may only join a run that is young and has yet to end.
    pub(crate) fn of(txn: &Txn, route: &Route, identity: &Identity, delivery: &Delivery) -> Option<Self> {
        let is_young = txn.wall.distance(delivery.received) <= route.verifier.tolerance;
        let is_fresh =
            || identity.stale_at.is_some() || route.scheme().is_token() || (is_young && is_pending(delivery));
        (route.runs.results && is_fresh()).then_some(Self(delivery.id))
    }

    pub(crate) async fn look(self, store: &Store, route: &str) -> Result<Awaited> {
        let look = move |txn: &mut Txn| {
            Ok(match txn.get::<Delivery>(&self.0)? {
                Some(delivery) if is_pending(&delivery) => Awaited::Pending,
                delivery => match delivery.as_ref().and_then(Delivery::current_run) {
                    Some(run) => Awaited::Ended(RunReport::new(run, txn.wall).into()),
                    None => Awaited::Never,
                },
            })
        };
        Ok(match store.transact(route, Durability::ProcessCrash, look).await? {
            Awaited::Ended(run) => {
                Awaited::Ended(run.for_sender(store.load_unless_damaged(route, &self.0).await?).into())
            }
            awaited => awaited,
        })
    }
}

/// Whether its last run is still to end, retries included.
fn is_pending(delivery: &Delivery) -> bool {
    delivery.is_running() || delivery.state().is_on_its_way()
}
