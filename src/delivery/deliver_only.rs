//! Whether a route is `deliver_only` in Hermes, where `duplicate` does not prove an event done.
//!
//! On such a route Hermes notes an ID before it tries the target, and so `duplicate` says only that it
//! has tried.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::Route;
use crate::store::{Kind, Record, Result, Txn};

const REMEMBERED_FOR: Duration = Duration::from_hours(30 * 24);

/// Hermes has lately answered on this route as it does on a `deliver_only` one.
#[derive(Serialize, Deserialize)]
struct Seen;

impl Record for Seen {
    type Name = ();

    const KIND: &'static Kind = Kind::DELIVER_ONLY;
    const DESCRIPTION: &'static str = "deliver_only";
}

pub(super) fn remember(txn: &mut Txn) -> Result<()> {
    txn.put(&(), &Seen, txn.latest + REMEMBERED_FOR)
}

/// By the configuration, if the route is still in it, or by Hermes's answers.
pub(super) fn applies(txn: &mut Txn, route: Option<&Route>) -> Result<bool> {
    Ok(route.is_some_and(|route| route.deliver_only) || txn.get_unless_damaged::<Seen>(&())?.is_some())
}
