//! Signing as each sender does it, from the senders' descriptions. It shares no code with the
//! guard, nor even its HMAC library.

use aws_lc_rs::hmac::{self, HMAC_SHA1_FOR_LEGACY_USE_ONLY, HMAC_SHA256};
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{Hook, SECRET, now};

/// The `public_url` under which senders that sign the URL know the guard.
pub const PUBLIC_URL: &str = "https://hooks.example.com";

/// A small JSON object that differs for each `n`.
pub fn event(n: usize) -> String {
    format!(r#"{{"n":{n}}}"#)
}

/// A `hermes-v2` request, signed now, with no ID.
pub fn v2(route: &str, body: impl AsRef<[u8]>) -> Hook {
    Sender::new("hermes-v2").sign(route, body)
}

/// A `push` from GitHub.
pub fn github(route: &str, body: impl AsRef<[u8]>, id: &str) -> Hook {
    let hook = Sender::new("github").sign(route, body);
    hook.with("X-GitHub-Delivery", id).with("X-GitHub-Event", "push")
}

/// One sender. It signs with [`SECRET`], at the time it was made, unless told otherwise.
#[derive(Clone)]
pub struct Sender {
    scheme: String,
    secret: String,
    at: i64,
    message_id: String,
}

impl Sender {
    pub fn new(scheme: &str) -> Self {
        Self { scheme: scheme.into(), secret: SECRET.into(), at: now(), message_id: "msg_1".into() }
    }

    pub fn secret(mut self, secret: &str) -> Self {
        self.secret = secret.into();
        self
    }

    pub fn at(mut self, unix_seconds: i64) -> Self {
        self.at = unix_seconds;
        self
    }

    /// The ID that Standard Webhooks signs.
    pub fn message_id(mut self, id: &str) -> Self {
        self.message_id = id.into();
        self
    }

    /// What the guard's route must hold as its secret.
    pub fn route_secret(&self) -> String {
        match self.scheme.as_str() {
            "discord" => hex::encode(self.ed25519().public_key()),
            "basic" => format!("user:{}", self.secret),
            _ => self.secret.clone(),
        }
    }

    /// The request with its signature and timestamp, and no other ID or event header.
    pub fn sign(&self, route: &str, body: impl AsRef<[u8]>) -> Hook {
        let (hook, body) = (Hook::unsigned(route, &body), body.as_ref());
        let (secret, t) = (self.secret.as_str(), self.at);
        let url = format!("{PUBLIC_URL}{}", hook.path);
        let after = |prefix: &str| [prefix.as_bytes(), body].concat();
        let hex = |prefix: &str| hex::encode(sha256(secret, after(prefix)));
        let b64 = |prefix: &str| base64(sha256(secret, after(prefix)));
        match self.scheme.as_str() {
            "hermes-v2" => {
                hook.with("X-Webhook-Timestamp", t).with("X-Webhook-Signature-V2", hex(&format!("{t}.")))
            }
            "hermes-v1" => hook.with("X-Webhook-Signature", hex("")),
            "github" | "meta" => hook.with("X-Hub-Signature-256", format!("sha256={}", hex(""))),
            "jira" | "bitbucket" | "fireflies" => hook.with("X-Hub-Signature", format!("sha256={}", hex(""))),
            "intercom" => {
                let digest = hex::encode(sha1(secret, body));
                hook.with("X-Hub-Signature", format!("sha1={digest}"))
            }
            "standard-webhooks" | "gitlab" => self.standard_webhooks(&hook, "webhook"),
            "svix-text" => {
                let as_base64 =
                    Sender::new("svix").secret(&base64(secret)).at(t).message_id(&self.message_id);
                as_base64.standard_webhooks(&hook, "webhook")
            }
            "svix" => self.standard_webhooks(&hook, "svix"),
            "stripe" => {
                let digest = hex(&format!("{t}."));
                hook.with("Stripe-Signature", format!("t={t},v1={digest}"))
            }
            "paddle" => {
                let digest = hex(&format!("{t}:"));
                hook.with("Paddle-Signature", format!("ts={t};h1={digest}"))
            }
            "buildkite" => {
                let value = format!("timestamp={t},signature={}", hex(&format!("{t}.")));
                hook.with("X-Buildkite-Signature", value)
            }
            "slack" | "zoom" => {
                let family = if self.scheme == "slack" { "X-Slack" } else { "X-Zm" };
                let digest = hex(&format!("v0:{t}:"));
                hook.with(&format!("{family}-Request-Timestamp"), t)
                    .with(&format!("{family}-Signature"), format!("v0={digest}"))
            }
            "gitea" => hook.with("X-Gitea-Signature", hex("")),
            "forgejo" => hook.with("X-Forgejo-Signature", hex("")),
            "asana" => hook.with("X-Hook-Signature", hex("")),
            "notion" => hook.with("X-Notion-Signature", format!("sha256={}", hex(""))),
            "redmine" => hook.with("X-Redmine-Signature-256", format!("sha256={}", hex(""))),
            "trello" => hook.with("X-Trello-Webhook", base64(sha1(secret, [body, url.as_bytes()].concat()))),
            "elevenlabs" => hook.with("ElevenLabs-Signature", format!("t={t},v0={}", hex(&format!("{t}.")))),
            "linear" => hook.with("Linear-Signature", hex("")),
            "sentry" => hook.with("Sentry-Hook-Signature", hex("")),
            "grafana" => hook.with("X-Grafana-Alerting-Signature", hex("")),
            "pagerduty" => hook.with("X-PagerDuty-Signature", format!("v1={}", hex(""))),
            "circleci" => hook.with("Circleci-Signature", format!("v1={}", hex(""))),
            "shopify" => hook.with("X-Shopify-Hmac-Sha256", b64("")),
            "todoist" => hook.with("X-Todoist-Hmac-SHA256", b64("")),
            "zendesk" => {
                let time = jiff::Timestamp::from_second(t).unwrap().to_string();
                hook.with("X-Zendesk-Webhook-Signature", b64(&time))
                    .with("X-Zendesk-Webhook-Signature-Timestamp", time)
            }
            "hubspot" => {
                let millis = (t * 1000).to_string();
                let signed = [after(&format!("POST{url}")), millis.clone().into()].concat();
                hook.with("X-HubSpot-Signature-v3", base64(sha256(secret, signed)))
                    .with("X-HubSpot-Request-Timestamp", millis)
            }
            "twilio" => {
                let mut fields: Vec<_> = form_urlencoded::parse(body).collect();
                fields.sort();
                let signed = fields.iter().fold(url, |all, (name, value)| all + name + value);
                hook.form().with("X-Twilio-Signature", base64(sha1(secret, signed)))
            }
            "discord" => {
                let signature = self.ed25519().sign(&after(&t.to_string()));
                hook.with("X-Signature-Timestamp", t).with("X-Signature-Ed25519", hex::encode(signature))
            }
            "gitlab-token" => hook.with("X-Gitlab-Token", secret),
            "telegram" => hook.with("X-Telegram-Bot-Api-Secret-Token", secret),
            "token" => hook.with("X-Webhook-Secret", secret),
            "bearer" => hook.with("Authorization", format!("Bearer {secret}")),
            "basic" => hook.with("Authorization", format!("Basic {}", base64(self.route_secret()))),
            other => panic!("no signer for {other}"),
        }
    }

    fn standard_webhooks(&self, hook: &Hook, family: &str) -> Hook {
        let key = STANDARD.decode(self.secret.trim_start_matches("whsec_"));
        let prefix = format!("{}.{}.", self.message_id, self.at);
        let digest = base64(sha256(key.unwrap(), [prefix.as_bytes(), &hook.body].concat()));
        hook.with(&format!("{family}-id"), &self.message_id)
            .with(&format!("{family}-timestamp"), self.at)
            .with(&format!("{family}-signature"), format!("v1,{digest}"))
    }

    fn ed25519(&self) -> Ed25519KeyPair {
        Ed25519KeyPair::from_seed_unchecked(&sha256(&self.secret, "seed")).unwrap()
    }
}

/// HMAC-SHA256.
pub fn sha256(key: impl AsRef<[u8]>, message: impl AsRef<[u8]>) -> Vec<u8> {
    mac(HMAC_SHA256, key, message)
}

/// HMAC-SHA1.
pub fn sha1(key: impl AsRef<[u8]>, message: impl AsRef<[u8]>) -> Vec<u8> {
    mac(HMAC_SHA1_FOR_LEGACY_USE_ONLY, key, message)
}

pub fn mac(hash: hmac::Algorithm, key: impl AsRef<[u8]>, message: impl AsRef<[u8]>) -> Vec<u8> {
    let key = hmac::Key::new(hash, key.as_ref());
    hmac::sign(&key, message.as_ref()).as_ref().into()
}

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}
