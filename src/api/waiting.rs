//! How a call waits to be admitted: for the first call with its key, and for its turn at the limits.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::Door;
use super::admission::{self, Admission, Limit};
use super::call::Call;
use super::concurrency::{Lane, WaitingCall};
use crate::config::Client;
use crate::in_flight::{self, Admit};
use crate::outcome::{Outcome, Refusal};
use crate::store::Txn;
use crate::transport::Exchange;

/// How long a call waits for its client's lock. With a stalled store, each call in line would
/// otherwise wait out the store timeouts of all those before it.
const TENANT_LOCK_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Arrival<'a> {
    pub door: &'a Door,
    pub client: &'a Arc<Client>,
    pub call: &'a Arc<Call>,
    /// The end of the client's `max_wait`.
    pub deadline: Instant,
}

impl Arrival<'_> {
    /// `copy_timeout` is how long a copy of a call in flight waits for that call's answer.
    pub(super) async fn wait(
        self,
        exchange: &mut Exchange,
        copy_timeout: Duration,
    ) -> Result<Admission, Refusal> {
        let admission = in_flight::wait(self, exchange, copy_timeout).await?;
        admission.ok_or_else(|| Outcome::HermesTimeout.public_message("The first call is still running"))
    }

    fn lane(&self) -> Lane {
        self.door.concurrency.lane(self.client, self.call.target.endpoint)
    }

    async fn ask_store(&self, exchange: &mut Exchange, is_first: bool) -> Result<Option<Admission>, Refusal> {
        let Self { door, client, call, .. } = *self;
        // A kept answer counts against `buffer_memory` only after it has been read from the store, so
        // each client may read only one at a time.
        let _lock = if call.idempotency.is_some() {
            let Ok(lock) = timeout(TENANT_LOCK_TIMEOUT, exchange.lock_tenant()).await else {
                return Err(Outcome::StoreUnavailable.log_detail("earlier calls are waiting for it"));
            };
            Some(lock?)
        } else {
            None
        };
        let admit = {
            let (client, call, lane) = (client.clone(), call.clone(), self.lane());
            move |txn: &mut Txn| admission::admit(txn, &client, &call, || lane.take(is_first))
        };
        Ok(door.store.transact(&client.scope, call.durability(), admit).await?)
    }
}

impl Admit for Arrival<'_> {
    type Admission = Admission;

    /// At a limit the call joins its client's line, and asks again at its turn or at the deadline.
    /// Meanwhile it can be shed, and it ends if its caller leaves.
    async fn admit(&self, exchange: &mut Exchange) -> Result<Option<Admission>, Refusal> {
        let mut place: Option<WaitingCall> = None;
        loop {
            self.door.require_still_granted(self.client, self.call, exchange)?;
            let admission =
                self.ask_store(exchange, place.as_ref().is_some_and(WaitingCall::is_first)).await?;
            let not_before = match &admission {
                Some(Admission::Limited(Limit::Concurrency(_))) => Instant::now(),
                Some(Admission::Limited(Limit::Rate(wait))) => Instant::now() + *wait,
                _ => return Ok(admission),
            };
            if not_before >= self.deadline {
                return Ok(admission);
            }
            let place = match &mut place {
                Some(place) => place,
                empty => empty.insert(self.lane().join_line()?),
            };
            let turn = timeout_at(self.deadline, async {
                sleep_until(not_before).await;
                place.turn().await;
            });
            if exchange.while_sheddable(self.door.ending_waits.run_until_cancelled(turn)).await?.is_none() {
                return Err(Outcome::Overloaded.public_message("The guard is shutting down"));
            }
        }
    }
}
