//! A call's way through the guard to Hermes's API server.

pub(crate) mod admission;
mod answers;
pub(crate) mod call;
mod concurrency;
mod cors;
mod failed_run;
mod namespace;
pub(crate) mod operator;
mod relay;
mod request;
mod stream;
#[cfg(test)]
mod tests;
mod waiting;

use std::sync::Arc;

use http::Method;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::admission::Admission;
use self::call::Call;
use self::concurrency::Concurrency;
use self::cors::Origin;
use self::relay::Relay;
use self::waiting::Arrival;
use crate::answer::Answer;
use crate::config::{Client, Config, LiveConfig};
use crate::hermes::api::Target;
use crate::hermes::client::HermesClient;
use crate::hermes::health::ApiMonitor;
use crate::outcome::{Outcome, Refusal};
use crate::payload::Object;
use crate::scheme::Request;
use crate::store::Store;
use crate::telemetry::{self, CallFields, Metrics, Served, UNKNOWN};
use crate::time::Time;
use crate::transport::{Encoding, Exchange, Work};

pub(crate) struct Door {
    config: LiveConfig,
    store: Store,
    hermes: Arc<HermesClient>,
    monitor: Arc<ApiMonitor>,
    metrics: Arc<Metrics>,
    concurrency: Concurrency,
    /// Ends the waiting for a turn.
    ending_waits: CancellationToken,
}

/// Whether `path` belongs to the API. With no clients configured, no path does.
pub(crate) fn is_for(config: &Config, path: &str) -> bool {
    // Hermes also serves each path under /p/PROFILE. Here that is a 404, but in this door's shape.
    let area = path.split('/').nth(if path.starts_with("/p/") { 3 } else { 1 });
    !config.clients.is_empty() && matches!(area, Some("v1" | "api" | "health"))
}

impl Door {
    pub(crate) fn new(
        config: LiveConfig,
        store: Store,
        hermes: Arc<HermesClient>,
        monitor: Arc<ApiMonitor>,
        metrics: Arc<Metrics>,
        ending_waits: CancellationToken,
    ) -> Self {
        Self { config, store, hermes, monitor, metrics, concurrency: Concurrency::default(), ending_waits }
    }

    /// A streamed answer has been sent by the time that this returns.
    pub(crate) async fn serve<'a>(&self, config: &'a Config, exchange: &mut Exchange) -> Served<'a> {
        let targets = Target::all_at(config.listen.strip_prefix(exchange.head().uri.path()));
        let origin = Origin::of(config, exchange);
        let mut logged =
            CallFields { endpoint: targets.first().map(|target| target.endpoint.path), ..Default::default() };
        let client = self.authenticate(config, exchange);
        let result = match &client {
            _ if targets.is_empty() => Err(Outcome::UnknownRoute.into()),
            Err(refusal) => origin.preflight(exchange, &targets).ok_or_else(|| refusal.clone()),
            Ok(client) => match self.receive(client, &targets, &origin, exchange).await {
                Ok((call, body)) => {
                    logged.idempotency_key =
                        call::idempotency_key(&call.target, exchange.headers()).ok().flatten();
                    logged.left_out.clone_from(&call.left_out);
                    self.call(config, client, &origin, &Arc::new(call), body, exchange).await
                }
                Err(refusal) => Err(refusal),
            },
        };
        let answer = result
            .unwrap_or_else(|refusal| answers::with_allow_header(answers::from_refusal(&refusal), &targets));
        Served::call(client.map_or(UNKNOWN, |client| &client.name), logged, origin.expose(answer))
    }

    fn authenticate<'a>(&self, config: &'a Config, exchange: &Exchange) -> Result<&'a Arc<Client>, Refusal> {
        let request = Request { headers: exchange.headers(), url: "" };
        let now = Time::now();
        let mut cause = "no single `Authorization: Bearer` header";
        for client in config.clients.values() {
            match client.verifier.check(&request, &bytes::Bytes::new(), now) {
                Ok(verified) => {
                    // Whoever has only the key is a stranger still, and so is not counted as the client.
                    exchange.require_certificate(client.client_ca.as_ref()).map_err(|refusal| {
                        refusal
                            .outcome
                            .log_detail(format!("has the key of {}, but {}", client.name, refusal.detail))
                    })?;
                    self.metrics.credential_used(telemetry::DoorKind::Api, &client.name, verified.credential);
                    client.verifier.note_use(&verified, request.headers, now);
                    return Ok(client);
                }
                Err(refusal) if refusal.outcome == Outcome::BadSignature => cause = "matches no live key",
                Err(_) => break,
            }
        }
        Err(Outcome::BadKey.log_detail(cause))
    }

    /// A key or a grant may have been taken away while a call waited.
    fn require_still_granted(
        &self,
        client: &Client,
        call: &Call,
        exchange: &Exchange,
    ) -> Result<(), Refusal> {
        let request = Request { headers: exchange.headers(), url: "" };
        let config = self.config.snapshot();
        let current = config.clients.get(&client.name);
        // Only a reload makes a new `Client`, so the same one has lost nothing.
        if current.is_some_and(|current| std::ptr::eq(Arc::as_ptr(current), client)) {
            return Ok(());
        }
        let client = current.filter(|client| {
            client.allow.contains(&call.target.endpoint.group)
                && client.verifier.check(&request, &bytes::Bytes::new(), Time::now()).is_ok()
                && exchange.require_certificate(client.client_ca.as_ref()).is_ok()
        });
        let revoked = || Outcome::Forbidden.public_message("This key lost its grant while the call waited");
        exchange.require_source(&client.ok_or_else(revoked)?.allow_from)
    }

    async fn receive(
        &self,
        client: &Arc<Client>,
        targets: &[Target],
        origin: &Origin,
        exchange: &mut Exchange,
    ) -> Result<(Call, Object), Refusal> {
        // 1. The header.
        exchange.require_source(&client.allow_from)?;
        origin.require_for(client)?;
        let target = targets.iter().find(|target| target.endpoint.method == exchange.head().method);
        let target = target.ok_or(Outcome::MethodNotAllowed)?;
        let group = target.endpoint.group;
        if !client.allow.contains(&group) {
            return Err(Outcome::Forbidden.public_message(format!("This key is not granted `{group}`")));
        }
        exchange.require_length(client.max_body)?;
        let encoding = Encoding::of(exchange.headers(), false)?;
        // A call with a key may be a retry, which is answered however busy its client is.
        let has_key = call::idempotency_key(target, exchange.headers())?.is_some();
        if !has_key && client.max_wait.is_zero() && call::is_limited(target) {
            self.concurrency.lane(client, target.endpoint).check()?;
        }

        // 2. The body, whole, so that a slow upload holds nothing at Hermes. Until then it can be shed.
        let body = encoding.read(exchange, client.max_body).await?;
        let body = if target.endpoint.method == Method::GET { Default::default() } else { body };
        exchange.hold(relay::BUFFER)?;
        exchange.mark_authenticated(&client.scope).await?;
        let (client, target) = (client.clone(), target.clone());
        let query = exchange.head().uri.query().unwrap_or_default().to_owned();
        let work = Work::Parse(body.len());
        let (call, body) =
            exchange.compute(work, move |headers| Call::read(&client, target, query, headers, body)).await?;
        exchange.hold(call.size().saturating_add(body.bytes().len()))?;
        Ok((call, body))
    }

    async fn call(
        &self,
        config: &Config,
        client: &Arc<Client>,
        origin: &Origin,
        call: &Arc<Call>,
        body: Object,
        exchange: &mut Exchange,
    ) -> Result<Answer, Refusal> {
        // 3. Idempotency, ownership and limits.
        let wait_until = Instant::now() + client.max_wait;
        let arrival = Arrival { door: self, client, call, deadline: wait_until };
        let (permit, running) = match arrival.wait(exchange, config.hermes.api_timeout).await? {
            Admission::Forward(permit, running) => (permit, running),
            Admission::Answered(kept) => {
                exchange.hold(kept.body.len())?;
                return Ok(answers::from_kept(kept));
            }
            Admission::Limited(limit) => return Err(limit.into()),
            Admission::Refused(refusal) => return Err(refusal),
        };

        // 4. Hermes.
        Relay { door: self, config, client, call, origin, permit, wait_until }
            .run(exchange, body, running)
            .await
    }
}
