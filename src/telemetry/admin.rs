//! The admin port. It is read-only, since an agent on the same host can reach it.

use std::time::Duration;

use http::{Method, StatusCode};

use crate::answer::Answer;
use crate::edge::Exchange;
use crate::guard::Guard;
use crate::outcome::{Outcome, Refusal};
use crate::queue::operate::Operator;

pub async fn serve(guard: &Guard, exchange: &mut Exchange, refusal: Option<Refusal>) {
    let answer = match refusal {
        Some(refusal) => refusal.into(),
        None => answer(guard, &exchange.head().method, exchange.head().uri.path()).await,
    };
    exchange.answer(answer).await;
}

async fn answer(guard: &Guard, method: &Method, path: &str) -> Answer {
    if let Some(refusal) = Answer::unless_reading(method) {
        return refusal;
    }
    let text = |status, text| Answer::text(Outcome::Ok, text).with_status(status);
    match path {
        "/metrics" => Answer::new(Outcome::Ok, prometheus::TEXT_FORMAT, metrics(guard).await.into()),
        "/readyz" if guard.draining.is_cancelled() => text(StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
        "/readyz" if !guard.store.is_up() => {
            text(StatusCode::SERVICE_UNAVAILABLE, "the store is unavailable\n")
        }
        "/healthz" | "/readyz" => text(StatusCode::OK, "ok\n"),
        _ => Refusal::from(Outcome::UnknownRoute).into(),
    }
}

/// While the store is down, the queues' gauges keep their last values.
async fn metrics(guard: &Guard) -> String {
    let config = guard.config();
    if guard.store.is_up() {
        let operator = Operator { store: &guard.store, config: &config };
        if let Ok(Ok(queues)) = tokio::time::timeout(Duration::from_secs(2), operator.summaries()).await {
            guard.metrics.show_queues(&queues);
        }
    }
    guard.metrics.render(guard)
}
