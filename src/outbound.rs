//! Requests to a URL that the operator has configured: callbacks and notifications.

use std::error::Error as _;
use std::time::Duration;

use reqwest::Client;
use reqwest::redirect::Policy;
use url::Url;

use crate::hermes::connect::system_roots;
use crate::scheme::{Credential, Draft, Scheme};
use crate::time::Time;

pub(crate) const TIMEOUT: Duration = Duration::from_secs(15);

/// It goes only to the configured URL: by no redirect, and through no proxy.
pub(crate) fn client() -> reqwest::Result<Client> {
    let client = Client::builder()
        .redirect(Policy::none())
        .no_proxy()
        .timeout(TIMEOUT)
        .user_agent(concat!("hermes-guard/", env!("CARGO_PKG_VERSION")));
    // With no root certificates an `http` URL must still work.
    if system_roots().is_ok() { client.build() } else { client.tls_certs_only([]).build() }
}

/// `body` under `id`, signed as of now.
pub(crate) fn sign(
    scheme: &Scheme,
    credential: &Credential,
    id: &str,
    body: Vec<u8>,
) -> Result<Draft, String> {
    let mut draft = Draft::new("", body);
    for place in scheme.id.iter().take(1) {
        draft.put(place, id)?;
    }
    scheme.sign(credential, draft, Time::now())
}

/// The error holds neither the URL nor anything that the receiver wrote.
pub(crate) async fn post(
    client: &Client,
    url: &Url,
    Draft { headers, body, .. }: Draft,
) -> Result<(), String> {
    match client.post(url.clone()).headers(headers).body(body).send().await {
        Ok(response) if response.status().is_success() => Ok(()),
        Ok(response) => Err(format!("the receiver said {}", response.status().as_u16())),
        Err(error) if error.is_timeout() => Err("the receiver did not answer in time".into()),
        Err(error) => {
            let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
            Err(format!("cannot reach the receiver: {}", cause.map(ToString::to_string).unwrap_or_default()))
        }
    }
}
