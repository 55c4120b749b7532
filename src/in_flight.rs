//! How a copy of a request waits for the first, at either door.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::outcome::Refusal;
use crate::transport::Exchange;

const FIRST_BACKOFF: Duration = Duration::from_millis(5);
const MAX_BACKOFF: Duration = Duration::from_millis(250);

/// An authentic request, at one of the doors.
pub(crate) trait Admit {
    type Admission;

    /// Asks the store once. `None` means that the first copy is still in flight.
    async fn admit(&self, exchange: &mut Exchange) -> Result<Option<Self::Admission>, Refusal>;
}

/// Asks until no copy is in flight, or returns `None` at `timeout`.
///
/// It polls, since another replica may have the first. Between polls the request can be shed.
pub(crate) async fn wait<R: Admit>(
    request: R,
    exchange: &mut Exchange,
    timeout: Duration,
) -> Result<Option<R::Admission>, Refusal> {
    let started = Instant::now();
    let mut backoff = FIRST_BACKOFF;
    loop {
        if let Some(admission) = request.admit(exchange).await? {
            return Ok(Some(admission));
        }
        exchange.while_sheddable(sleep(backoff)).await?;
        if started.elapsed() >= timeout {
            return Ok(None);
        }
        backoff = backoff.saturating_mul(2).min(MAX_BACKOFF);
    }
}
