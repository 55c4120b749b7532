//! The public ports: which door a request is for.

use std::net::IpAddr;
use std::sync::Arc;

use http::Method;
use serde_json::json;

use crate::answer::Answer;
use crate::config::{Config, LiveConfig};
use crate::fingerprint::excerpt;
use crate::hermes::health::Monitor;
use crate::history::History;
use crate::outcome::{Outcome, Refusal, TlsFailure};
use crate::telemetry::{DoorKind, Metrics, Served, Trace, UNKNOWN, log};
use crate::transport::{Exchange, Handler, Port};
use crate::{api, inspect, webhook};

#[derive(Clone)]
pub(super) struct Router {
    pub port: Port,
    pub config: LiveConfig,
    pub webhooks: Arc<webhook::Door>,
    pub api: Arc<api::Door>,
    pub hermes: Arc<Monitor>,
    pub metrics: Arc<Metrics>,
    pub history: Arc<History>,
}

impl Handler for Router {
    type Config = Config;

    fn config(&self) -> Arc<Config> {
        self.config.snapshot()
    }

    /// Every request but a health check is counted, logged and recorded here, and nowhere else.
    async fn handle(&self, config: &Config, exchange: &mut Exchange, refusal: Option<Refusal>) {
        let refused = |answer| Served::webhook(UNKNOWN, None, Trace::default(), answer);
        let has_head = refusal.is_none();
        let mut served = match refusal {
            Some(refusal) => refused(refusal.into()),
            None => match (config.listen.strip_prefix(exchange.head().uri.path()), &exchange.head().method) {
                (_, &Method::CONNECT) => refused(Refusal::from(Outcome::MethodNotAllowed).into()),
                ("/health", method) if config.listen.health => {
                    let answer = self.health(method);
                    return exchange.answer(answer).await;
                }
                (path, _) if self.serves_api(config) && api::is_for(config, path) => {
                    Box::pin(self.api.serve(config, exchange)).await
                }
                (path, _) => match webhook::route(config, path) {
                    Some(route) if self.port == Port::Public => {
                        self.webhooks.serve(config, route, exchange).await
                    }
                    _ => refused(Refusal::from(Outcome::UnknownRoute).into()),
                },
            },
        };
        let elapsed = exchange.elapsed();
        self.metrics.answered(&served, elapsed);
        if log::has_room(served.answer.outcome) {
            // Masking a path is costly, so a flood pays for it only as often as it is logged.
            if (served.door, served.answer.outcome) == (DoorKind::Webhook, Outcome::UnknownRoute) {
                served.answer.detail = logged_path(config, exchange.head().uri.path()).into();
            }
            log::request(&served, exchange.source(), elapsed);
        }
        inspect::record_request(&self.history, config, exchange, has_head, &served, elapsed);
        // It may hold a body, whose memory is no longer counted once the answer is on its way.
        drop(served.trace);
        exchange.answer(served.answer).await;
    }

    fn wants_certificate(&self, config: &Config) -> bool {
        let in_use = config.client_ca_use;
        (in_use.by_routes && self.port == Port::Public) || (in_use.by_clients && self.serves_api(config))
    }

    fn handshake_failed(&self, source: IpAddr, failure: TlsFailure) {
        self.metrics.handshake_failed(failure);
        inspect::record_failed_handshake(&self.history, source, failure);
    }
}

impl Router {
    fn serves_api(&self, config: &Config) -> bool {
        self.port == Port::Api || config.listen.api.is_empty()
    }

    /// As Hermes answers it, but from the guard's last probe: nothing a stranger asks is passed on.
    fn health(&self, method: &Method) -> Answer {
        if let Some(refusal) = Answer::unless_get_or_head(method) {
            refusal
        } else if self.hermes.is_up() {
            Answer::json(Outcome::Ok, &json!({ "status": "ok", "platform": "webhook" }))
        } else {
            Refusal::from(Outcome::HermesUnavailable).into()
        }
    }
}

/// Only a webhook's path is logged, to show a misspelt name. Any other may hold someone's secret.
fn logged_path(config: &Config, path: &str) -> String {
    let path = config.listen.strip_prefix(path);
    let near_miss = path.starts_with("/webhooks/") || path.starts_with("/p/");
    if near_miss { excerpt(&inspect::masked_target(config, path)).to_owned() } else { String::new() }
}
