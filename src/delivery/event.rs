//! An authentic request, as all that follows the webhook door sees it.

use std::sync::Arc;

use super::alias::AliasName;
use super::record::Delivery;
use crate::config::Route;
use crate::fingerprint::Fingerprint;
use crate::hermes::webhook::OutboundRequest;
use crate::payload::Dropped;
use crate::time::Time;

#[derive(Debug)]
pub struct Event {
    /// The sender's own ID, whole.
    pub sender_id: Option<String>,
    pub identity: Arc<Identity>,
    /// Why the route's filter drops it, if it does.
    pub filtered_by: Option<Dropped>,
    pub request: OutboundRequest,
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
    /// No signature covers it.
    pub event_header: Option<Fingerprint>,
    /// The body, where another event could come under the same ID.
    pub body: Option<Fingerprint>,
    pub event_type: Option<String>,
}

impl Event {
    /// The memory that it takes until it is answered. The log and the answer each copy the ID.
    pub fn size(&self) -> usize {
        let id = self.sender_id.as_ref().map_or(0, String::len);
        self.request.body.len().saturating_add(id.saturating_mul(4))
    }
}

impl Identity {
    /// `None` where the route does not remember contents.
    pub(super) fn content_alias(&self, route: &Route) -> Option<AliasName> {
        let is_remembered = self.stale_at.is_some() || route.replay_window.is_some();
        if is_remembered { self.content.map(AliasName::Content) } else { None }
    }

    /// Whether its sender's retry would be known for the same event: by its ID, or by the same signed bytes.
    pub(crate) fn tells_retries(&self, route: &Route) -> bool {
        self.sender_id.is_some() || (self.stale_at.is_none() && self.content_alias(route).is_some())
    }

    pub(super) fn id_alias(&self) -> Option<AliasName> {
        self.sender_id.map(AliasName::SenderId)
    }

    /// Whether this is another body than the one that Hermes has under the same unsigned ID.
    pub(super) fn clashes_with(&self, delivery: &Delivery) -> bool {
        self.body.is_some() && self.body != delivery.body
    }
}
