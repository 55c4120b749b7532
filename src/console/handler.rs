//! The console's two jobs: serving the page's files, and relaying its commands.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderName, Method, StatusCode};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use super::access::Access;
use super::assets;
use crate::answer::Answer;
use crate::control::{self, Command};
use crate::outcome::{Outcome, Refusal};
use crate::transport::{self, Exchange, Handler, Limits, Listen};

/// Below what the control socket takes.
const MAX_COMMAND: usize = 512 << 10;
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub(super) struct Console {
    pub config_file: Arc<Path>,
    pub access: Access,
    pub settings: Arc<Settings>,
}

pub(super) struct Settings {
    pub listen: Listen,
    pub limits: Limits,
}

impl Handler for Console {
    type Config = Settings;

    fn config(&self) -> Arc<Settings> {
        self.settings.clone()
    }

    async fn handle(&self, _: &Settings, exchange: &mut Exchange, refusal: Option<Refusal>) {
        let answer = match refusal {
            Some(refusal) => refusal.into(),
            None => self.answer(exchange).await.unwrap_or_else(Answer::from),
        };
        let add = |answer: Answer, (name, value)| answer.with_header(HeaderName::from_static(name), value);
        exchange.answer(HEADERS.into_iter().fold(answer, add)).await;
    }
}

impl Console {
    /// The page's files are the same for everyone, so only commands need the token.
    async fn answer(&self, exchange: &mut Exchange) -> Result<Answer, Refusal> {
        self.access.require_own_origin(exchange.host(), exchange.headers())?;
        let (method, path) = (&exchange.head().method, exchange.head().uri.path());
        if path != "/api" {
            let (content_type, bytes) = assets::find(path).ok_or(Outcome::NotFound)?;
            let file = || Answer::new(Outcome::Ok, content_type, Bytes::from_static(bytes));
            return Ok(Answer::unless_get_or_head(method).unwrap_or_else(file));
        }
        self.access.require_token(exchange.headers())?;
        if method != Method::POST {
            return Err(Outcome::MethodNotAllowed.into());
        }
        exchange.require_length(MAX_COMMAND)?;
        let command = serde_json::from_slice(&exchange.body(MAX_COMMAND).await?);
        match command {
            // Those two are for a guard that replaces this one.
            Err(_) | Ok(Command::Handover | Command::Retire) => {
                Err(Outcome::BadRequest.public_message("This is not a command"))
            }
            Ok(command) => self.relay(command).await,
        }
    }

    /// It never opens the store itself, which would keep the guard from starting.
    async fn relay(&self, command: Command) -> Result<Answer, Refusal> {
        let file = self.config_file.clone();
        let reply = spawn_blocking(move || control::request_if_running::<Value>(&file, &command)).await;
        let error =
            |status, text: String| Answer::json(Outcome::Ok, &json!({ "error": text })).with_status(status);
        Ok(match reply.map_err(|_| Outcome::Overloaded)? {
            Ok(Some(reply)) => Answer::json(Outcome::Ok, &reply),
            Ok(None) => error(StatusCode::SERVICE_UNAVAILABLE, "The guard is not running".into()),
            Err(cause) => error(StatusCode::UNPROCESSABLE_ENTITY, format!("{cause:#}")),
        })
    }
}

impl transport::Settings for Settings {
    fn listen(&self) -> &Listen {
        &self.listen
    }

    fn limits(&self) -> &Limits {
        &self.limits
    }
}
