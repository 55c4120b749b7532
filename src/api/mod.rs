//! A call's way through the guard to Hermes's API server.

pub(crate) mod admission;
mod answers;
pub(crate) mod call;
mod concurrency;
mod namespace;
mod relay;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use tokio::time::timeout;

use self::admission::Admission;
use self::call::Call;
use self::concurrency::Concurrency;
use self::relay::Relay;
use crate::answer::Answer;
use crate::config::{Client, Config};
use crate::hermes::api::Target;
use crate::hermes::client::HermesClient;
use crate::in_flight::{self, Admit};
use crate::outcome::{Outcome, Refusal};
use crate::scheme::Request;
use crate::store::{Store, Txn};
use crate::telemetry::{self, Metrics, Served, UNKNOWN};
use crate::time::Time;
use crate::transport::{Encoding, Exchange, Work};

/// How long a call waits for its client's lock. With a stalled store, each call in line would
/// otherwise wait out the store timeouts of all those before it.
const TENANT_LOCK_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Door {
    store: Store,
    hermes: Arc<HermesClient>,
    metrics: Arc<Metrics>,
    concurrency: Concurrency,
}

/// Whether `path` belongs to the API. With no clients configured, no path does.
pub(crate) fn is_for(config: &Config, path: &str) -> bool {
    // Hermes also serves each path under /p/PROFILE. Here that is a 404, but in this door's shape.
    let area = path.split('/').nth(if path.starts_with("/p/") { 3 } else { 1 });
    !config.clients.is_empty() && matches!(area, Some("v1" | "api" | "health"))
}

impl Door {
    pub(crate) fn new(store: Store, hermes: Arc<HermesClient>, metrics: Arc<Metrics>) -> Self {
        Self { store, hermes, metrics, concurrency: Concurrency::default() }
    }

    /// A streamed answer has been sent by the time that this returns.
    pub(crate) async fn serve<'a>(&self, config: &'a Config, exchange: &mut Exchange) -> Served<'a> {
        let targets = Target::all_at(exchange.head().uri.path());
        let endpoint = targets.first().map(|target| target.endpoint.path);
        let client = self.authenticate(config, exchange);
        let answer = match &client {
            _ if targets.is_empty() => answers::from_refusal(&Outcome::UnknownRoute.into()),
            Err(refusal) => answers::from_refusal(refusal),
            Ok(client) => {
                let answer = self.receive_and_call(config, client, &targets, exchange).await;
                answer.unwrap_or_else(|refusal| {
                    answers::with_allow_header(answers::from_refusal(&refusal), &targets)
                })
            }
        };
        Served::call(client.map_or(UNKNOWN, |client| &client.name), endpoint, answer)
    }

    fn authenticate<'a>(&self, config: &'a Config, exchange: &Exchange) -> Result<&'a Arc<Client>, Refusal> {
        let request = Request { headers: exchange.headers(), url: "" };
        let now = Time::now();
        let mut cause = "no single `Authorization: Bearer` header";
        for client in config.clients.values() {
            match client.verifier.check(&request, &bytes::Bytes::new(), now) {
                Ok(verified) => {
                    self.metrics.credential_used(telemetry::DoorKind::Api, &client.name, verified.credential);
                    return Ok(client);
                }
                Err(refusal) if refusal.outcome == Outcome::BadSignature => cause = "matches no live key",
                Err(_) => break,
            }
        }
        Err(Outcome::BadKey.log_detail(cause))
    }

    async fn receive_and_call(
        &self,
        config: &Config,
        client: &Arc<Client>,
        targets: &[Target],
        exchange: &mut Exchange,
    ) -> Result<Answer, Refusal> {
        // 1. The header.
        exchange.require_source(&client.allow_from)?;
        let target = targets.iter().find(|target| target.endpoint.method == exchange.head().method);
        let target = target.ok_or(Outcome::MethodNotAllowed)?;
        let group = target.endpoint.group;
        if !client.allow.contains(&group) {
            return Err(Outcome::Forbidden.public_message(format!("This key is not granted `{group}`")));
        }
        exchange.require_length(client.max_body)?;
        let encoding = Encoding::of(exchange.headers(), false)?;
        // A call with a key may be a retry, which is answered however busy its client is.
        if call::idempotency_key(target, exchange.headers())?.is_none() && call::is_limited(target) {
            self.concurrency.check(client)?;
        }

        // 2. The body, whole, so that a slow upload holds nothing at Hermes. Until then it can be shed.
        let body = encoding.read(exchange, client.max_body).await?;
        let body = if target.endpoint.method == Method::GET { Default::default() } else { body };
        exchange.hold(relay::BUFFER)?;
        exchange.mark_authenticated(&client.scope).await?;
        let target = target.clone();
        let query = exchange.head().uri.query().unwrap_or_default().to_owned();
        let work = Work::Parse(body.len());
        let (call, body) =
            exchange.compute(work, move |headers| Call::read(target, query, headers, body)).await?;
        exchange.hold(call.size().saturating_add(body.bytes().len()))?;
        let call = Arc::new(call);

        // 3. Idempotency, ownership and limits. A copy of a call in flight waits for its answer.
        let arrival = Arrival { door: self, client, call: &call };
        let (permit, running) = match in_flight::wait(arrival, exchange, config.hermes.api_timeout).await? {
            Some(Admission::Forward(permit, running)) => (permit, running),
            Some(Admission::Answered(kept)) => {
                exchange.hold(kept.body.len())?;
                return Ok(answers::from_kept(kept));
            }
            Some(Admission::Refused(refusal)) => return Err(refusal),
            None => return Err(Outcome::HermesTimeout.public_message("The first call is still running")),
        };

        // 4. Hermes.
        Relay { door: self, config, client, call, permit }.run(exchange, body, running).await
    }
}

struct Arrival<'a> {
    door: &'a Door,
    client: &'a Arc<Client>,
    call: &'a Arc<Call>,
}

impl Admit for Arrival<'_> {
    type Admission = Admission;

    async fn admit(&self, exchange: &mut Exchange) -> Result<Option<Admission>, Refusal> {
        let Self { door, client, call } = *self;
        // A kept answer counts against `buffer_memory` only after it has been read from the store, so
        // each client may read only one at a time.
        let _lock = if call.idempotency.is_some() {
            let Ok(lock) = timeout(TENANT_LOCK_TIMEOUT, exchange.lock_tenant()).await else {
                return Err(Outcome::StoreUnavailable.log_detail("earlier calls are waiting for it"));
            };
            Some(lock?)
        } else {
            None
        };
        let admit = {
            let (client, call, concurrency) = (client.clone(), call.clone(), door.concurrency.clone());
            move |txn: &mut Txn| admission::admit(txn, &client, &call, &concurrency)
        };
        Ok(door.store.transact(&client.scope, call.durability(), admit).await?)
    }
}
