//! A queued event's body and headers, which are stored apart from its delivery.

use super::id::DeliveryId;
use super::version1;
use crate::hermes::webhook::OutboundRequest;
use crate::store::{Kind, Record};

impl Record for OutboundRequest {
    type Name = DeliveryId;

    const KIND: &'static Kind = Kind::BODY;
    const DESCRIPTION: &'static str = "body";
    const VERSION: u8 = 2;

    fn upgrade(_: u8, fields: &[u8]) -> Option<Self> {
        version1::body(fields)
    }
}
