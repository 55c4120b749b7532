//! Playing a route's sender against a running guard.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use reqwest::blocking::{Client, RequestBuilder, Response};
use url::{Position, Url};

use super::certificate::Certificate;
use crate::config::{Config, Route};
use crate::control::{self, Command};
use crate::hermes::connect::system_roots;
use crate::scheme::{Draft, Place};
use crate::time::Time;
use crate::transport::{Addresses, Port, reachable};
use crate::{test_request, tls, units};

pub(super) struct Sender {
    pub client: Client,
    /// The guard's scheme, host and port, and the path if one was given.
    pub url: Url,
    /// The start of that path, if it is what a proxy puts before every route.
    prefix: String,
    /// What the guard takes its own URL to begin with, which some schemes sign.
    public_url: String,
    pub certificate: Certificate,
}

impl Sender {
    /// With no `url`, aims at the guard's first listener on this machine.
    pub(super) fn new(
        file: &Path,
        config: &Config,
        url: Option<Url>,
        certificate: Certificate,
    ) -> anyhow::Result<Self> {
        let url = match url {
            Some(url) => url,
            None => local_url(file, config, Port::Public)?,
        };
        let client = Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(config.hermes.timeout.saturating_add(Duration::from_secs(20)));
        let client = certificate.present_with(client);
        let listen = &config.listen;
        let own = listen
            .addresses
            .iter()
            .chain(&listen.api)
            .any(|address| url.host_str() == Some(&address.ip().to_string()));
        let client = if own || units::is_loopback(&url) {
            // The request never leaves this machine, whose certificate is for its public name.
            client.no_proxy().tls_certs_only([]).tls_danger_accept_invalid_certs(true)
        } else {
            let self_signed = std::fs::read(config.state_dir.join(tls::SELF_SIGNED)).ok();
            let self_signed = self_signed.and_then(|pem| reqwest::Certificate::from_pem(&pem).ok());
            match system_roots() {
                Ok(_) => client.tls_certs_merge(self_signed),
                Err(cause) if url.scheme() == "https" && self_signed.is_none() => bail!(cause),
                Err(_) => client.tls_certs_only(self_signed),
            }
        };
        let public = listen.public_url.as_deref().map(Url::parse).transpose()?;
        let prefixes =
            public.iter().map(|url| url.path().trim_end_matches('/')).chain([&*listen.path_prefix]);
        let begins_url = |prefix: &&str| format!("{}/", url.path()).starts_with(&format!("{prefix}/"));
        let prefix =
            prefixes.filter(begins_url).max_by_key(|prefix| prefix.len()).unwrap_or_default().to_owned();
        let public_url =
            listen.public_url.clone().unwrap_or_else(|| format!("https://{}{prefix}", url.authority()));
        Ok(Self { client: client.build()?, url, prefix, public_url, certificate })
    }

    /// Aims at the API's own listener on this machine.
    pub(super) fn for_api(&self, file: &Path, config: &Config) -> anyhow::Result<Self> {
        Self::new(file, config, Some(local_url(file, config, Port::Api)?), self.certificate.clone())
    }

    /// The route's path, if the URL was given whole.
    pub(super) fn given_path(&self) -> Option<&str> {
        self.url.path().strip_prefix(&self.prefix).filter(|path| !matches!(*path, "" | "/"))
    }

    /// `target` is a path as the guard serves it, with any query.
    pub(super) fn url_of(&self, target: &str) -> anyhow::Result<Url> {
        Ok(self.url.join(&format!("{}{target}", self.prefix))?)
    }

    /// The request before it is signed, with `id` and `event` where the route will look for them.
    pub(super) fn draft(
        &self,
        route: &Route,
        body: Vec<u8>,
        id: Option<&str>,
        event: Option<&str>,
    ) -> anyhow::Result<Draft> {
        let target = self.given_path().unwrap_or(&route.path);
        let query = &self.url[Position::AfterPath..Position::AfterQuery];
        let mut draft = Draft::new(format!("{}{target}{query}", self.public_url), body);

        let mut put = |place: &Place, text: &str| draft.put(place, text).map_err(|cause| anyhow!(cause));
        // The scheme's own ID may be signed, and so be needed even where the route reads another.
        if let Some(place @ Place::Header(_)) = route.scheme().id.first() {
            put(place, &format!("send-{:016x}", fastrand::u64(..)))?;
        }
        if let Some(id) = id {
            put(route.id.first().context("this route's sender has no delivery ID; leave out --id")?, id)?;
        }
        if let Some(event) = event {
            put(&route.event_place().map_err(|cause| anyhow!(cause))?, event)?;
        }
        Ok(draft)
    }

    /// With the route's first live secret.
    pub(super) fn sign(route: &Route, draft: Draft, at: Time) -> anyhow::Result<Draft> {
        ensure!(
            !route.verifier.credentials.is_empty(),
            "the route has no secret yet; see `hermes-guard enrol`"
        );
        let credential = route.verifier.credentials.iter().find(|credential| Time::now() < credential.until);
        let credential = credential.context("every secret of the route is past its `until`")?;
        route.scheme().sign(credential, draft, at).map_err(|cause| anyhow!(cause))
    }

    pub(super) fn post(&self, signed: &Draft) -> anyhow::Result<Response> {
        let url = self.url_of(signed.url.strip_prefix(&self.public_url).unwrap_or_default())?;
        let request = self.client.post(url).headers(signed.headers.clone());
        self.send(request.body(signed.body.clone()))
    }

    pub(super) fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let sent = request.header(test_request::HEADER, "1").send().map_err(reqwest::Error::without_url);
        sent.with_context(|| {
            format!("no answer from {}; is the guard running?", &self.url[..Position::BeforePath])
        })
    }
}

/// The first listener of that kind, as the running guard has bound it.
fn local_url(file: &Path, config: &Config, port: Port) -> anyhow::Result<Url> {
    let listen = &config.listen;
    let running: Option<Addresses> = control::request_if_running(file, &Command::Addresses).ok().flatten();
    let (public, api) =
        running.as_ref().map_or((&listen.addresses, &listen.api), |bound| (&bound.public, &bound.api));
    let addresses = if port == Port::Api { api } else { public };
    let address = *addresses.first().with_context(|| format!("the running guard has no {port}"))?;
    ensure!(
        !(listen.proxy_protocol && listen.trusts(reachable(address).ip())),
        "the guard expects the PROXY protocol from this machine; pass the load balancer's address as --url"
    );
    Ok(listen.local_url(address).parse()?)
}
