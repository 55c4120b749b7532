//! An authentic request, as all that follows the webhook door sees it.

use std::sync::Arc;

use super::Identity;
use crate::hermes::webhook::OutboundRequest;

#[derive(Debug)]
pub struct Event {
    /// The sender's own ID, whole.
    pub sender_id: Option<String>,
    pub identity: Arc<Identity>,
    /// The rule of the route's filter that drops it, if one does.
    pub filtered_by: Option<String>,
    pub request: OutboundRequest,
}

impl Event {
    /// The memory that it takes until it is answered. The log and the answer each copy the ID.
    pub fn size(&self) -> usize {
        self.request.body.len() + 4 * self.sender_id.as_ref().map_or(0, String::len)
    }
}
