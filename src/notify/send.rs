//! Sending one notification.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use serde_json::Value;
use url::Url;

use super::message::{Message, new_id};
use crate::config::{Config, MessageFormat, Recipient};
use crate::hermes::client::HermesClient;
use crate::hermes::webhook::{Destination, OutboundRequest, Verdict};
use crate::outbound;
use crate::scheme::Draft;

/// The error holds neither the URL nor anything that the receiver wrote.
pub(crate) async fn send(config: &Config, hermes: &HermesClient, message: &Message) -> Result<(), String> {
    let settings = config
        .notify
        .as_ref()
        .ok_or("there is no [notify] in the configuration; add one with a `url` or a `route`")?;
    let public_url = config.listen.public_url.as_deref().and_then(|url| Url::parse(url).ok());
    let host = public_url.as_ref().and_then(Url::host_str);
    let guard = host.map_or("hermes-guard".into(), |host| format!("hermes-guard at {host}"));
    match &settings.recipient {
        Recipient::Url(url, format) => {
            let json = |body: Value| Draft::new("", body.to_string());
            let draft = match &**format {
                MessageFormat::Slack => json(message.slack(&guard)),
                MessageFormat::Discord => json(message.discord(&guard)),
                MessageFormat::Ntfy => ntfy(message, &guard),
                MessageFormat::Json(scheme, credential) => {
                    outbound::sign(scheme, credential, &message.id, message.json(&guard).to_string().into())?
                }
            };
            outbound::post(&outbound::client().map_err(|error| error.to_string())?, url, draft).await
        }
        Recipient::Route(route) => through_hermes(config, hermes, route, &message.json(&guard)).await,
    }
}

fn ntfy(message: &Message, guard: &str) -> Draft {
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    let (priority, tag) =
        if message.problems.is_empty() { ("default", "white_check_mark") } else { ("high", "warning") };
    headers.insert("priority", HeaderValue::from_static(priority));
    headers.insert("tags", HeaderValue::from_static(tag));
    if let Ok(title) = HeaderValue::try_from(message.title(guard)) {
        headers.insert("title", title);
    }
    Draft { url: String::new(), headers, body: message.lines().into() }
}

/// Straight to Hermes, so that a paused or full queue cannot delay the notification.
async fn through_hermes(
    config: &Config,
    hermes: &HermesClient,
    route: &str,
    body: &Value,
) -> Result<(), String> {
    let route = config.route(route).map_err(|error| error.to_string())?;
    if !route.deliver_only {
        return Err(format!(
            "{} is not known to be deliver_only; if it is one in Hermes, set deliver_only = true on it",
            route.name
        ));
    }
    let mut request = OutboundRequest { headers: Vec::new(), body: body.to_string().into() };
    request.set("Content-Type", b"application/json");
    let destination = Destination { timeout: outbound::TIMEOUT, ..config.destination(route) };
    // Hermes remembers the ID of a message that its target did not take, so each attempt has its own.
    let reply = hermes.deliver(&destination, &new_id(), None, &request).await;
    match reply.verdict {
        Verdict::Delivered => Ok(()),
        // Sending it again would start another run.
        Verdict::Accepted | Verdict::Coalesced => {
            tracing::warn!(route = %route.name, "a notification has started an agent run: the route is not deliver_only in Hermes");
            Ok(())
        }
        _ => Err(format!("Hermes did not deliver it: {}", reply.detail)),
    }
}
