//! An authentic request on an `auto` route that is not yet known to be pinned: whose is the route?

use std::net::IpAddr;
use std::sync::Arc;

use http::HeaderMap;

use super::Door;
use crate::config::Route;
use crate::delivery::pin::{self, Pin};
use crate::outcome::{Outcome, Refusal};
use crate::scheme::Verified;
use crate::store::{Durability, Txn};
use crate::test_request;
use crate::time::Time;

/// The request's source, unless it is a test event.
pub(super) fn sender(headers: &HeaderMap, source: IpAddr) -> Option<IpAddr> {
    (!test_request::is_marked(headers)).then_some(source)
}

impl Door {
    /// The route under its pinned preset, and the request as that verifies it. With a `sender`, the
    /// request may make the pin.
    pub(crate) async fn pinned_route(
        &self,
        route: &Route,
        verified: Verified,
        sender: Option<IpAddr>,
    ) -> Result<(Arc<Route>, Verified), Refusal> {
        let mut proofs = verified.proofs;
        let offered = proofs.first().zip(sender).map(|((preset, _), source)| Pin {
            scheme: preset.name.clone(),
            since: Time::now(),
            source: source.to_string(),
        });
        let contents = Vec::from_iter(proofs.iter().filter_map(|(_, proof)| proof.content));
        let work = move |txn: &mut Txn| pin::get_or_make(txn, offered.as_ref(), &contents);
        if let Some((pin, is_new)) = self.store.transact(&route.name, Durability::PowerLoss, work).await? {
            if is_new {
                tracing::info!(route = %route.name, scheme = %pin.scheme, source = %pin.source, "pinned the first sender's scheme");
            }
            self.has_learned.notify_one();
            proofs.retain(|(preset, _)| preset.name == pin.scheme);
        }
        let chosen =
            proofs.into_iter().find_map(|(preset, proof)| Some((Arc::new(route.under(preset)?), proof)));
        chosen.ok_or(
            Outcome::MissingSignature
                .log_detail("the route is pinned to another scheme; see `hermes-guard pin`"),
        )
    }
}
