//! A call's way through the guard to Hermes's API server.

pub mod admission;
mod answers;
pub mod call;
mod namespace;
mod relay;
mod slots;

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use tokio::time::{Instant, timeout};

use self::admission::Admission;
use self::call::Call;
use self::relay::Relay;
pub use self::slots::Slots;
use crate::answer::Answer;
use crate::config::{Client, Config};
use crate::edge::{Encoding, Exchange, Work};
use crate::guard::Guard;
use crate::hermes::api::Target;
use crate::outcome::{Outcome, Refusal};
use crate::scheme::Request;
use crate::store::{Patience, Txn};
use crate::telemetry::{UNKNOWN, log};
use crate::time::Time;

/// So that a stalled store does not fail a client's calls one after another.
const TURN_TIMEOUT: Duration = Duration::from_secs(3);

/// With no clients, there is no door.
pub fn is_for(config: &Config, path: &str) -> bool {
    // Hermes also serves each path under /p/PROFILE. Here that is a 404, but in this door's shape.
    let area = path.split('/').nth(if path.starts_with("/p/") { 3 } else { 1 });
    !config.clients.is_empty() && matches!(area, Some("v1" | "api" | "health"))
}

/// Answers the call, and accounts for it.
pub async fn serve(guard: &Guard, config: &Config, exchange: &mut Exchange) {
    let targets = Target::all_at(exchange.head().uri.path());
    let endpoint = targets.first().map(|target| target.endpoint.path);
    let client = authenticate(guard, config, exchange);
    let answer = match &client {
        _ if targets.is_empty() => answers::refusing(&Outcome::UnknownRoute.into()),
        Err(refusal) => answers::refusing(refusal),
        Ok(client) => {
            let answer = receive_and_call(guard, config, client, &targets, exchange).await;
            answer.unwrap_or_else(|refusal| answers::allowing(answers::refusing(&refusal), &targets))
        }
    };
    let (client, elapsed) = (client.map_or(UNKNOWN, |client| &client.name), exchange.elapsed());
    guard.metrics.api_answered(client, answer.outcome, elapsed);
    log::call(client, endpoint, &answer, exchange.source(), elapsed);
    exchange.answer(answer).await;
}

fn authenticate<'a>(
    guard: &Guard,
    config: &'a Config,
    exchange: &Exchange,
) -> Result<&'a Arc<Client>, Refusal> {
    let (request, now) = (Request { headers: exchange.headers(), url: "" }, Time::now());
    let mut cause = "no single `Authorization: Bearer` header";
    for client in config.clients.values() {
        match client.verifier.check(&request, &bytes::Bytes::new(), now) {
            Ok(verified) => {
                guard.metrics.key_used(&client.name, verified.credential);
                return Ok(client);
            }
            Err(refusal) if refusal.outcome == Outcome::BadSignature => cause = "matches no live key",
            Err(_) => break,
        }
    }
    Err(Outcome::BadKey.because(cause))
}

async fn receive_and_call(
    guard: &Guard,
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
        return Err(Outcome::Forbidden.saying(format!("This key is not granted `{group}`")));
    }
    exchange.require_length(client.max_body)?;
    let encoding = Encoding::of(exchange.headers(), false)?;
    // A call with a key may be a retry, which is answered however busy its client is.
    if call::idempotency_key(target, exchange.headers())?.is_none() && call::is_limited(target) {
        guard.slots.check(client)?;
    }

    // 2. The body, whole, so that a slow upload holds nothing at Hermes. Until then it can be shed.
    let body = encoding.read(exchange, client.max_body).await?;
    let body = if target.endpoint.method == Method::GET { Default::default() } else { body };
    exchange.hold(relay::BUFFER)?;
    exchange.vouch(&client.scope).await?;
    let (target, query) = (target.clone(), exchange.head().uri.query().unwrap_or_default().to_owned());
    let work = Work::Parse(body.len());
    let (call, body) =
        exchange.compute(work, move |headers| Call::read(target, query, headers, body)).await?;
    exchange.hold(call.size() + body.bytes().len())?;
    let call = Arc::new(call);

    // 3. Idempotency, ownership and limits. A copy of a call in flight waits for its answer.
    let mut patience = Patience::until(Instant::now() + config.hermes.api_timeout);
    let (permit, slot) = loop {
        match admit(guard, client, &call, exchange).await? {
            Admission::Forward(permit, slot) => break (permit, slot),
            Admission::Answered(kept) => {
                return exchange.hold(kept.body.len()).map(|()| answers::replaying(kept));
            }
            Admission::Refused(refusal) => return Err(refusal),
            Admission::InFlight if exchange.on_sufferance(patience.wait()).await? => {}
            Admission::InFlight => {
                return Err(Outcome::HermesTimeout.saying("The first call is still running"));
            }
        }
    };

    // 4. Hermes.
    Relay { guard, config, client, call, permit }.run(exchange, body, slot).await
}

async fn admit(
    guard: &Guard,
    client: &Arc<Client>,
    call: &Arc<Call>,
    exchange: &mut Exchange,
) -> Result<Admission, Refusal> {
    // A kept answer is counted only once it has been read, so a client reads one at a time.
    let mut _turn = None;
    if call.idempotency.is_some() {
        let turn = timeout(TURN_TIMEOUT, exchange.turn()).await;
        _turn =
            Some(turn.map_err(|_| Outcome::StoreUnavailable.because("earlier calls are waiting for it"))??);
    }
    let admit = {
        let (client, call, slots) = (client.clone(), call.clone(), guard.slots.clone());
        move |txn: &mut Txn| admission::admit(txn, &client, &call, &slots)
    };
    Ok(guard.store.transact(&client.scope, call.survives(), admit).await?)
}
