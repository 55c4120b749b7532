//! An authentic event meets the store: one transaction for its identity, the filter and the limits.

use std::sync::Arc;

use super::Door;
use crate::config::Route;
use crate::delivery::{self, Admission, Admitted, Event};
use crate::history::{Class, Entry, Party, Step};
use crate::in_flight::Admit;
use crate::outcome::Refusal;
use crate::payload::{Batch, Dropped};
use crate::store::{Durability, Txn};
use crate::telemetry::Trace;
use crate::transport::Exchange;

#[derive(Clone, Copy)]
pub(super) struct Arrival<'a> {
    door: &'a Door,
    route: &'a Arc<Route>,
    event: &'a Arc<Event>,
}

impl<'a> Arrival<'a> {
    pub(super) fn new(
        door: &'a Door,
        route: &'a Arc<Route>,
        event: &'a Arc<Event>,
        trace: &mut Trace,
    ) -> Result<Self, Refusal> {
        trace.event.clone_from(&event.identity.event_type);
        trace.filtered_by = event.filtered_by.as_ref().map(Dropped::to_string);
        if event.is_too_large {
            return Err(Batch::too_large());
        }
        door.unrecorded.refuse_altered_copy(route, &event.identity)?;
        Ok(Self { door, route, event })
    }

    /// `None` while another request is forwarding the same event.
    pub(super) async fn admit_once(&self) -> Result<Option<Admitted>, Refusal> {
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
        let admitted = admitted?;
        if admitted.is_unrecorded {
            door.unrecorded.note(route, &event.identity);
            door.metrics.unrecorded.inc();
        }
        if admitted.is_held && admitted.is_new {
            let entry = Entry {
                delivery_id: event.identity.shown_id.clone(),
                guard_id: admitted.delivery.map(|id| id.to_string()),
                event: event.identity.event_type.clone(),
                ..Entry::new(Step::Parked, "held", Class::Refused)
            };
            door.forwarder.history.record(Party::route(&route.name), entry);
        }
        Ok(admitted.admission.is_some().then_some(admitted))
    }
}

impl Admit for Arrival<'_> {
    type Admission = Admitted;

    async fn admit(&self, _: &mut Exchange) -> Result<Option<Admitted>, Refusal> {
        self.admit_once().await
    }
}
