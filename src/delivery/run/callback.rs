//! The callback for an ended run: its outbox in the store.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use serde_json::json;

use super::record::{CallbackState, Run, RunText};
use super::report::RunReport;
use super::timer::{PendingCallback, Task, Timer};
use crate::delivery::record::Delivery;
use crate::store::{CHECKSUMMED, Kind, Record, Result, Txn};

/// If its sender dies, an attempt is made again after this.
const CLAIMED_FOR: Duration = Duration::from_secs(20);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_mins(5);
const GIVE_UP_AFTER: Duration = Duration::from_hours(24);

/// Written once, so that every attempt sends the same bytes.
#[derive(Serialize, Deserialize)]
pub(crate) struct CallbackBody(pub(super) ByteBuf);

/// In the transaction that ends the run.
pub(super) fn schedule(
    txn: &mut Txn,
    route: &str,
    delivery: &mut Delivery,
    run: &Run,
    text: Option<RunText>,
) -> Result<CallbackState> {
    let body = json!({
        "type": format!("run.{}", run.state()),
        "timestamp": txn.wall.to_string(),
        "route": route,
        "delivery_id": delivery.shown_id,
        "guard_id": delivery.id.to_string(),
        "event": delivery.event_type,
        "run": RunReport::new(run, txn.wall).for_sender(text),
    });
    let give_up_at = txn.latest + GIVE_UP_AFTER;
    txn.put(&*run.upstream_id, &CallbackBody(body.to_string().into_bytes().into()), give_up_at)?;
    delivery.expires = delivery.expires.max(give_up_at + MAX_BACKOFF + CLAIMED_FOR);
    let pending = PendingCallback { upstream_id: run.upstream_id.clone(), attempts: 0, give_up_at };
    Timer::new(txn.now, route, delivery.id, Task::Callback(pending)).save(txn)?;
    Ok(CallbackState::Pending)
}

/// Takes the right to make one attempt, by putting the timer off. Returns it as it then is.
pub(super) fn claim(txn: &mut Txn, timer: &Timer, pending: &PendingCallback) -> Result<Option<Timer>> {
    if !timer.take(txn)? {
        return Ok(None);
    }
    if txn.get_unless_damaged::<Delivery>(&timer.delivery)?.is_none() {
        txn.delete::<CallbackBody>(&pending.upstream_id);
        return Ok(None);
    }
    let mut claimed = timer.clone();
    claimed.due = txn.now + CLAIMED_FOR;
    claimed.save(txn).map(|()| Some(claimed))
}

/// Records an attempt, and returns the callback's state after it.
pub(super) fn settle(
    txn: &mut Txn,
    claimed: &Timer,
    pending: &PendingCallback,
    is_sent: bool,
) -> Result<CallbackState> {
    let due = txn.now + FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(pending.attempts)).min(MAX_BACKOFF);
    let is_ours = claimed.take(txn)?;
    if !is_sent && due < pending.give_up_at {
        if is_ours {
            let next = PendingCallback { attempts: pending.attempts.saturating_add(1), ..pending.clone() };
            Timer::new(due, &claimed.route, claimed.delivery, Task::Callback(next)).save(txn)?;
        }
        return Ok(CallbackState::Pending);
    }
    let state = if is_sent { CallbackState::Sent } else { CallbackState::Failed };
    if is_ours {
        txn.delete::<CallbackBody>(&pending.upstream_id);
    }
    if let Some(mut delivery) = txn.get_unless_damaged::<Delivery>(&claimed.delivery)?
        && let Some(run) = delivery.run.as_mut().filter(|run| run.upstream_id == pending.upstream_id)
    {
        run.callback = Some(state);
        delivery.save(txn)?;
    }
    Ok(state)
}

impl Record for CallbackBody {
    type Name = str;

    const KIND: &'static Kind = Kind::CALLBACK_BODY;
    const DESCRIPTION: &'static str = "callback";
    const VERSION: u8 = CHECKSUMMED;
}
