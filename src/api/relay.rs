//! One admitted call to Hermes, and its answer back: whole, or as a stream.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, StatusCode};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Door;
use super::admission::{self, Permit, Progress};
use super::answers::{self, MAX_KEPT};
use super::call::Call;
use super::concurrency::RunningCall;
use super::cors::Origin;
use super::namespace::{self, SessionName};
use crate::answer::Answer;
use crate::config::{Client, Config};
use crate::hermes::api::capabilities::{self, Access};
use crate::hermes::api::{self, PASSED_BACK, SESSION_ID, SESSION_KEY, created_id, is_failed_run};
use crate::hermes::client::{Failure, Head, Response, late};
use crate::outcome::{Outcome, Refusal};
use crate::payload::Object;
use crate::store::{Durability, Txn, rate};
use crate::telemetry;
use crate::transport::Exchange;

/// What passing on an answer takes: Pingora's buffer for reading it, and the piece being written.
pub(super) const BUFFER: usize = 128 << 10;
/// The `Retry-After` of a Hermes that is at its own cap on runs.
const BUSY_FOR: Duration = Duration::from_secs(1);
/// How long the guard goes on trying to record a call's end, while the store fails.
const RETRY_FOR: Duration = Duration::from_mins(10);

pub(super) struct Relay<'a> {
    pub door: &'a Door,
    pub config: &'a Config,
    pub client: &'a Arc<Client>,
    pub call: &'a Arc<Call>,
    pub origin: &'a Origin,
    pub permit: Permit,
    /// The end of the client's `max_wait`.
    pub wait_until: Instant,
}

/// What has come of a call by the time that its client can be told anything.
enum Relayed<'a> {
    Whole(Answer),
    /// Server-sent events.
    Stream(Answer, Response<'a>),
    /// Too large to hold. The answer has the start of the body.
    Large(Answer, Response<'a>),
}

impl Relay<'_> {
    /// A client that hangs up on a plain call does not cancel it, so its retry finds the answer.
    pub(super) async fn run(
        &self,
        exchange: &mut Exchange,
        body: Object,
        running: Option<RunningCall>,
    ) -> Result<Answer, Refusal> {
        let request = match self.with_key_lease(self.request(exchange, body)).await {
            Ok(request) => request,
            Err(refusal) => return Err(self.roll_back(refusal).await),
        };
        let mut created = Vec::new();
        match self.with_key_lease(self.send_request(exchange, request, &mut created)).await {
            Ok(Relayed::Whole(answer)) => {
                let kept = if self.permit.key.is_some() { answers::to_keep(&answer) } else { None };
                self.record(created, kept).await;
                Ok(answer)
            }
            Ok(Relayed::Stream(head, response)) => {
                self.record(created, Some(Progress::Streamed)).await;
                Ok(self.stream(exchange, head, response, running).await)
            }
            Ok(Relayed::Large(start, response)) => {
                self.record(created, Some(Progress::TooLarge)).await;
                Ok(self.stream(exchange, start, response, running).await)
            }
            Err(failure @ Failure::Unreachable(_)) => {
                Err(self.roll_back(Outcome::HermesUnavailable.log_detail(failure.to_string())).await)
            }
            Err(failure @ Failure::Lost(_)) => {
                self.record(created, Some(Progress::Unknown)).await;
                Err(Outcome::HermesTimeout.log_detail(failure.to_string()))
            }
        }
    }

    /// Adds to `created` the IDs of what Hermes has made for the client.
    async fn send_request(
        &self,
        exchange: &mut Exchange,
        (head, body): (Head, Object),
        created: &mut Vec<String>,
    ) -> Result<Relayed<'_>, Failure> {
        let hermes = &self.config.hermes;
        let Some((mut response, deadline)) = self.send_until_taken(exchange, head, body.bytes()).await?
        else {
            return Ok(Relayed::Whole(answers::from_refusal(&Outcome::HermesRateLimited.into())));
        };
        // The answer is read into the memory that was counted for the request's body.
        drop(body);
        let status = response.status;
        let headers = self.headers(&response, created);
        let is_stream = |(name, value): &(HeaderName, HeaderValue)| {
            name == CONTENT_TYPE && value.as_bytes().starts_with(b"text/event-stream")
        };
        if status.is_success() && headers.iter().any(is_stream) {
            return Ok(Relayed::Stream(answers::from_hermes(status, headers, Default::default()), response));
        }
        let body = self.buffer(exchange, &mut response, deadline).await?;
        if !status.is_success() && !api::ends_call(status, &body, hermes.allow_remote) {
            return Err(Failure::Lost("the error is a proxy's, not Hermes's"));
        }
        let endpoint = self.call.target.endpoint;
        if status.is_success() && endpoint.returns_new_id() {
            created.extend(created_id(&body));
        }
        let answer = answers::from_hermes(status, headers, body);
        if response.is_done() {
            response.release().await;
        } else if endpoint.path == capabilities::PATH {
            return Ok(Relayed::Whole(answers::from_refusal(&Outcome::Overloaded.into())));
        } else if status.is_success() {
            return Ok(Relayed::Large(answer, response));
        }
        Ok(Relayed::Whole(if status.is_success() { self.review(answer).await } else { answer }))
    }

    /// Sends the request, and again for as long as Hermes is at its cap and the call may wait. `None` if
    /// its caller has left, or lost its grant, meanwhile.
    async fn send_until_taken(
        &self,
        exchange: &mut Exchange,
        head: Head,
        body: &[u8],
    ) -> Result<Option<(Response<'_>, Instant)>, Failure> {
        let hermes = &self.config.hermes;
        loop {
            let started = Instant::now();
            let deadline = started + hermes.api_timeout;
            let response = self.door.hermes.send(&hermes.api_url, head.clone(), body, deadline).await?;
            self.door.metrics.hermes_answered(telemetry::DoorKind::Api, started.elapsed());
            let may_wait = response.status == StatusCode::TOO_MANY_REQUESTS
                && Instant::now() + BUSY_FOR < self.wait_until
                && !self.door.ending_waits.is_cancelled();
            if !may_wait {
                return Ok(Some((response, deadline)));
            }
            // Read to its end, so that its connection can be used again.
            let _ = response.whole(BUFFER / 2, Instant::now() + BUSY_FOR).await;
            let has_left = exchange.unless_disconnected(sleep(BUSY_FOR)).await.is_err();
            if has_left || self.door.require_still_granted(self.client, self.call, exchange).is_err() {
                return Ok(None);
            }
        }
    }

    /// Looks into a whole 2xx answer, where it matters what that says.
    async fn review(&self, answer: Answer) -> Answer {
        let Self { config, client, call, .. } = *self;
        if call.target.endpoint.path == capabilities::PATH {
            let access = Access {
                groups: &client.allow,
                pass_fields: &client.pass_fields,
                has_origins: !client.allow_origins.is_empty(),
                has_health: config.listen.health,
                idempotency_window: client.idempotency_window,
            };
            let body = capabilities::restrict(&answer.body, &access).map_or(answer.body, Bytes::from);
            Answer { body, ..answer }
        } else if call.target.endpoint.reports_run() && is_failed_run(&answer.body) {
            self.count_failure(answer).await
        } else {
            answer
        }
    }

    /// Reads the body to its end, or until it is too large to keep or there is no memory for more.
    async fn buffer(
        &self,
        exchange: &mut Exchange,
        response: &mut Response<'_>,
        deadline: Instant,
    ) -> Result<Bytes, Failure> {
        let mut body = Vec::new();
        while let Some(chunk) = timeout_at(deadline, response.chunk()).await.map_err(late)?? {
            body.extend_from_slice(&chunk);
            // Half of `BUFFER` is for Pingora's read buffer. The body starts in the other half.
            let buffers = body.capacity().saturating_add(BUFFER / 2).max(BUFFER);
            if exchange.hold(self.call.size().saturating_add(buffers)).is_err() || body.len() > MAX_KEPT {
                break;
            }
        }
        Ok(body.into())
    }

    fn headers(&self, response: &Response, created: &mut Vec<String>) -> Vec<(HeaderName, HeaderValue)> {
        let pass = |(name, value): (&HeaderName, &HeaderValue)| {
            let value = match name.as_str() {
                SESSION_ID | SESSION_KEY => {
                    match namespace::from_hermes(self.client, str::from_utf8(value.as_bytes()).ok()?) {
                        SessionName::Known(known) => HeaderValue::from_bytes(known.as_bytes()).ok()?,
                        SessionName::Created(id) => {
                            created.push(id.to_owned());
                            value.clone()
                        }
                    }
                }
                name if PASSED_BACK.contains(&name) || name.starts_with("x-hermes-") => value.clone(),
                _ => return None,
            };
            Some((name.clone(), value))
        };
        response.headers().into_iter().flatten().filter_map(pass).collect()
    }

    async fn with_key_lease<T>(&self, task: impl Future<Output = T>) -> T {
        match &self.permit.key {
            Some(key) => self.door.store.with_lease(&self.client.scope, key, pin!(task)).await,
            None => task.await,
        }
    }

    /// Records the IDs that the client now owns, and what became of its `Idempotency-Key`. If the store
    /// fails, this is retried in the background and the answer is unchanged, since Hermes has already acted.
    pub(super) async fn record(&self, created: Vec<String>, progress: Option<Progress>) {
        let key = self.permit.key;
        let progress = Arc::new(progress);
        if created.is_empty() && key.is_none() {
            return;
        }
        let work = move |txn: &mut Txn| {
            for id in &created {
                admission::own(txn, id)?;
            }
            key.map_or(Ok(()), |key| key.finish(txn, Option::clone(&progress)))
        };
        let store = self.door.store.clone();
        let scope = self.client.scope.clone();
        let durability = self.call.durability();
        if store.transact(&scope, durability, work.clone()).await.is_err() {
            let retries = async move { store.transact_with_retry(&scope, durability, work).await };
            tokio::spawn(timeout(RETRY_FOR, retries));
        }
    }

    /// Frees the `Idempotency-Key`, and refunds the rate, of a call that never reached Hermes.
    async fn roll_back(&self, refusal: Refusal) -> Refusal {
        self.record(Vec::new(), None).await;
        let rate = if self.call.is_limited() { self.client.rate } else { None };
        let _ = self
            .door
            .store
            .transact(&self.client.scope, Durability::ProcessCrash, move |txn| rate::refund(txn, rate))
            .await;
        refusal
    }
}
