//! The right to send a delivery to Hermes once.

use super::id::DeliveryId;
use super::record::Delivery;
use super::run::gate::Booking;
use super::state::Move;
use crate::fingerprint::Fingerprint;
use crate::store::{Lease, LeaseHolder, Result, Txn};
use crate::time::Time;

#[derive(Clone, Debug)]
pub struct Attempt {
    pub delivery: DeliveryId,
    pub upstream_id: String,
    /// Which of the delivery's attempts this is, from 1.
    pub number: u32,
    /// An earlier attempt under this upstream ID may have reached Hermes.
    pub follows_unknown: bool,
    /// When the event was queued, if it comes from the queue.
    pub queued: Option<Time>,
    /// Its size there, where that is known.
    pub size: u64,
    /// Whether Hermes had answered its last probe, so that a lost answer may be the event's fault.
    pub found_hermes_up: bool,
    /// The fingerprint of the body that it carries, where the sender's ID is not signed.
    pub body: Option<Fingerprint>,
    pub booking: Booking,
    /// `None` if it was an earlier process's.
    lease: Option<Lease>,
}

impl Attempt {
    /// `step` is [`Move::Forward`] or [`Move::Send`]. The delivery is in doubt from here until the
    /// attempt is settled, which is the truth if the guard crashes meanwhile.
    pub fn begin(txn: &mut Txn, delivery: &mut Delivery, step: fn(Lease) -> Move) -> Result<Self> {
        let lease = Lease::new(txn);
        let ticket = delivery.state().ticket();
        let attempt = Self {
            delivery: delivery.id,
            upstream_id: delivery.upstream_id(),
            number: delivery.attempts.saturating_add(1),
            follows_unknown: delivery.is_in_doubt,
            queued: ticket.map(|ticket| ticket.queued),
            size: ticket.map_or(0, |ticket| ticket.size),
            found_hermes_up: false,
            body: None,
            booking: Booking::default(),
            lease: Some(lease),
        };
        // A queued event shows its last failure until it gets through.
        let detail = if ticket.is_some() { delivery.detail.clone() } else { String::new() };
        delivery.attempts = attempt.number;
        delivery.is_in_doubt = true;
        delivery.apply(txn, step(lease), &detail)?;
        Ok(attempt)
    }

    /// One that an earlier process made.
    pub fn restored(
        upstream_id: &str,
        number: u32,
        follows_unknown: bool,
        queued: Option<Time>,
    ) -> Option<Self> {
        Some(Self {
            delivery: DeliveryId::parse(upstream_id)?,
            upstream_id: upstream_id.to_owned(),
            number,
            follows_unknown,
            queued,
            size: 0,
            found_hermes_up: false,
            body: None,
            booking: Booking::default(),
            lease: None,
        })
    }

    /// Its delivery, unless that has been forgotten or has moved on.
    pub fn delivery_if_latest(&self, txn: &mut Txn) -> Result<Option<Delivery>> {
        Ok(txn.get(&self.delivery)?.filter(|delivery| self.is_latest(delivery)))
    }

    /// Whether no later attempt has begun. The lease need not be live for that.
    pub fn is_latest(&self, delivery: &Delivery) -> bool {
        match self.lease {
            Some(lease) => delivery.state().lease() == Some(lease),
            None => delivery.state().lease().is_some() && delivery.attempts == self.number,
        }
    }

    /// Whether the delivery would still be sent under this attempt's upstream ID.
    pub fn has_id_of(&self, delivery: &Delivery) -> bool {
        self.upstream_id == delivery.upstream_id()
    }

    /// Whether the delivery has been put in the queue since this attempt began.
    pub fn was_queued_since(&self, delivery: &Delivery) -> bool {
        delivery.state().ticket().is_some_and(|ticket| Some(ticket.queued) != self.queued)
    }
}

impl LeaseHolder for Attempt {
    fn renew(&self, txn: &mut Txn) -> Result<()> {
        match self.delivery_if_latest(txn)? {
            Some(mut delivery) => delivery.renew_lease(txn),
            None => Ok(()),
        }
    }
}
