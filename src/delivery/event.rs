//! An authentic request, as all that follows the webhook door sees it.

use std::sync::Arc;

use super::alias::{Alias, AliasName};
use super::record::Delivery;
use crate::config::Route;
use crate::fingerprint::Fingerprint;
use crate::hermes::webhook::OutboundRequest;
use crate::payload::{Dropped, Item};
use crate::time::Time;

#[derive(Clone, Debug, Default)]
pub struct Event {
    /// The sender's own ID, whole.
    pub sender_id: Option<String>,
    pub identity: Arc<Identity>,
    /// Why the route's filter drops it, if it does.
    pub filtered_by: Option<Dropped>,
    pub request: OutboundRequest,
    /// Those in `request`, if it is a batch whose items have IDs.
    pub items: Vec<Item>,
    /// It is a batch, and too much work to look into.
    pub is_too_large: bool,
}

/// What a request is known by.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub sender_id: Option<Fingerprint>,
    pub shown_id: Option<String>,
    /// All that the signature covers.
    pub content: Option<Fingerprint>,
    /// The body, if a second signature covers that alone. It is remembered, but the request is not looked up by it.
    pub weaker_content: Option<Fingerprint>,
    pub stale_at: Option<Time>,
    /// What the signature leaves out, and a copy may not change: the event header, or an unsigned body.
    pub unsigned_part: Option<Fingerprint>,
    /// The body, where another event could come under the same ID.
    pub body: Option<Fingerprint>,
    pub event_type: Option<String>,
    /// Its ID is all that could tell it from a replay, so `trust_from` applies to it.
    pub trust_applies: bool,
    /// Another event could have the same content, and the route would hold it or take it.
    pub may_be_twin: bool,
    /// `trust_from` applies to it, and has the address that it comes from.
    pub is_trusted: bool,
}

impl Event {
    /// The memory that it takes until it is answered. The log and the answer each copy the ID.
    pub fn size(&self) -> usize {
        let id = self.sender_id.as_ref().map_or(0, String::len);
        let item =
            |item: &Item| size_of::<Item>().saturating_add(item.event_type.as_ref().map_or(0, String::len));
        let own = self.request.body.len().saturating_add(id.saturating_mul(4));
        self.items.iter().map(item).fold(own, usize::saturating_add)
    }

    /// Whether its sender's retry would be known for the same event: by IDs, or by the same signed bytes.
    pub(crate) fn tells_retries(&self, route: &Route) -> bool {
        let identity = &self.identity;
        let has_ids = identity.sender_id.is_some() || !self.items.is_empty();
        has_ids || (identity.stale_at.is_none() && identity.content_alias(route).is_some())
    }

    pub(super) fn known_by(&self, identity: Identity) -> Self {
        Self { identity: identity.into(), ..self.clone() }
    }
}

impl Identity {
    /// `None` where the route does not remember contents.
    pub(super) fn content_alias(&self, route: &Route) -> Option<AliasName> {
        let is_remembered = self.stale_at.is_some() || route.replay_window.is_some();
        if is_remembered { self.content.map(AliasName::Content) } else { None }
    }

    /// The name of its content among the events that share that.
    pub(super) fn twin_content(&self) -> Option<Fingerprint> {
        let id = self.sender_id.as_ref().map_or(&[][..], |id| id.as_bytes());
        let content = self.with_type(self.content?);
        Some(Fingerprint::of_parts([&b"twin"[..], content.as_bytes(), id]))
    }

    /// A name that is `name`'s only under this event header.
    pub(super) fn with_type(&self, name: Fingerprint) -> Fingerprint {
        let header = self.unsigned_part.as_ref().map_or(&[][..], |header| header.as_bytes());
        Fingerprint::of_parts([&b"typed"[..], name.as_bytes(), header])
    }

    /// Whether a delivery that its ID has found is known to have its body and its type.
    pub(super) fn is_same_event(&self, alias: &Alias, delivery: &Delivery) -> bool {
        self.body.is_some() && self.body == delivery.body && self.unsigned_part == alias.unsigned_part
    }

    pub(super) fn id_alias(&self) -> Option<AliasName> {
        self.sender_id.map(AliasName::SenderId)
    }

    /// Whether this is another body than the one that Hermes has under the same unsigned ID.
    pub(super) fn clashes_with(&self, delivery: &Delivery) -> bool {
        self.body.is_some() && self.body != delivery.body
    }
}
