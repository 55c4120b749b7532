//! The public port: which door a request is for.

use std::sync::Arc;

use http::Method;
use serde_json::json;

use super::Exchange;
use crate::answer::Answer;
use crate::guard::Guard;
use crate::outcome::{Outcome, Refusal};
use crate::telemetry::{UNKNOWN, log};
use crate::{api, webhook};

pub async fn serve(guard: &Arc<Guard>, exchange: &mut Exchange, refusal: Option<Refusal>) {
    let config = exchange.config.clone();
    let (route, answer, id) = match refusal {
        Some(refusal) => (UNKNOWN, refusal.into(), None),
        None => match (exchange.head().uri.path(), &exchange.head().method) {
            (_, &Method::CONNECT) => (UNKNOWN, Refusal::from(Outcome::MethodNotAllowed).into(), None),
            ("/health", method) if config.listen.health => {
                let answer = health(guard, method);
                return exchange.answer(answer).await;
            }
            (path, _) if api::is_for(&config, path) => {
                return Box::pin(api::serve(guard, &config, exchange)).await;
            }
            (path, _) => match webhook::route(&config, path) {
                Some(route) => {
                    let (answer, id) = webhook::serve(guard, &config, route, exchange).await;
                    (route.name.as_str(), answer, id)
                }
                None => (UNKNOWN, unknown(path), None),
            },
        },
    };
    let elapsed = exchange.elapsed();
    guard.metrics.webhook_answered(route, answer.outcome, elapsed);
    log::request(route, &answer, exchange.source(), id.as_deref(), elapsed);
    exchange.answer(answer).await;
}

/// As Hermes answers it, but from the guard's last probe.
fn health(guard: &Guard, method: &Method) -> Answer {
    if let Some(refusal) = Answer::unless_reading(method) {
        refusal
    } else if guard.is_hermes_up() {
        Answer::json(Outcome::Ok, &json!({ "status": "ok", "platform": "webhook" }))
    } else {
        Refusal::from(Outcome::HermesUnavailable).into()
    }
}

/// Only a webhook's path is logged, to show a misspelt name. Any other may hold someone's secret.
fn unknown(path: &str) -> Answer {
    let near_miss = path.starts_with("/webhooks/") || path.starts_with("/p/");
    Outcome::UnknownRoute
        .because(if near_miss { crate::fingerprint::excerpt(path) } else { "" }.to_owned())
        .into()
}
