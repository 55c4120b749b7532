//! The new request that Hermes gets for a call.

use secrecy::ExposeSecret;

use super::namespace::{self, Renamed};
use super::relay::Relay;
use crate::hermes::client::Head;
use crate::hermes::health::PROBE_TIMEOUT;
use crate::outcome::Refusal;
use crate::payload::Object;
use crate::transport::{Exchange, Work};

const PASSED_ON: [&str; 3] = ["Accept", "User-Agent", "Last-Event-ID"];

impl Relay<'_> {
    /// Under Hermes's key. It has no `Idempotency-Key`: Hermes would keep a failure, and share its
    /// answer among callers.
    pub(super) async fn request(
        &self,
        exchange: &mut Exchange,
        mut body: Object,
    ) -> Result<(Head, Object), Refusal> {
        let Self { door, config, client, call, .. } = *self;
        let endpoint = call.target.endpoint;
        // Hermes may have come up since the last probe, and in another version than before.
        if client.key_depends_on_version() && door.monitor.is_up() != Some(true) {
            let probe = Box::pin(door.monitor.probe(config.api_in_use(), PROBE_TIMEOUT));
            exchange.unless_disconnected(probe).await?;
            door.require_still_granted(client, call, exchange)?;
        }
        let key = config.hermes_key(client, door.monitor.version()).map_or("", ExposeSecret::expose_secret);
        let Renamed { headers, fields } = namespace::to_hermes(client, key, call, &self.permit.own_sessions);
        if !fields.is_empty() || !call.left_out.is_empty() {
            let (client, work) = (client.clone(), Work::Parse(body.bytes().len()));
            let rewrite = move |_: &_| Ok(body.rewritten(|name| client.may_send(endpoint, name), &fields));
            body = exchange.compute(work, rewrite).await?;
        }
        let target = call.target.path_and_query(client.profile.as_deref(), &call.query);
        let mut head = Head::new(&endpoint.method, &target);
        head.add("Authorization", format!("Bearer {key}"));
        // Not the client's, whose `charset` would have Hermes read other text than the guard did.
        head.add("Content-Type", "application/json");
        head.add("X-Forwarded-For", exchange.source().to_string());
        for (name, value) in &headers {
            head.add(name, value);
        }
        for name in PASSED_ON {
            if let Some(value) = exchange.headers().get(name) {
                head.add(name, value);
            }
        }
        Ok((head, body))
    }
}
