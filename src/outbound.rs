//! Requests to a URL that the operator has configured: callbacks, notifications and senders' keys.

use std::error::Error as _;
use std::time::Duration;

use reqwest::Client;
use reqwest::redirect::Policy;
use tokio::sync::OnceCell;
use url::Url;

use crate::hermes::connect::system_roots;
use crate::scheme::{Credential, Draft, Scheme};
use crate::time::Time;

pub(crate) const TIMEOUT: Duration = Duration::from_secs(15);
/// Of keys, or a certificate.
const MAX_DOCUMENT: usize = 256 << 10;

/// Gets small documents. It loads the root certificates only once it needs them.
#[derive(Default)]
pub(crate) struct Fetcher(OnceCell<Client>);

impl Fetcher {
    /// The error holds neither the URL nor anything that the server wrote.
    pub(crate) async fn get(&self, url: &Url) -> Result<String, String> {
        let make = async || system_roots().and_then(|_| client().map_err(|error| failure(&error, "server")));
        let request = self.0.get_or_try_init(make).await?.get(url.clone());
        let mut response = request.send().await.map_err(|error| failure(&error, "server"))?;
        if !response.status().is_success() {
            return Err(format!("the server said {}", response.status().as_u16()));
        }
        let mut document = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| failure(&error, "server"))? {
            document.extend_from_slice(&chunk);
            if document.len() > MAX_DOCUMENT {
                return Err(format!("its answer is over {} KiB", MAX_DOCUMENT >> 10));
            }
        }
        Ok(String::from_utf8_lossy(&document).into_owned())
    }
}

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
        Err(error) => Err(failure(&error, "receiver")),
    }
}

fn failure(error: &reqwest::Error, peer: &str) -> String {
    if error.is_timeout() {
        return format!("the {peer} did not answer in time");
    }
    let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
    format!("cannot reach the {peer}: {}", cause.map(ToString::to_string).unwrap_or_default())
}
