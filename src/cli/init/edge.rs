//! How senders reach the guard: by `--domain`, `--behind` a tunnel, or at its own port.

use std::net::SocketAddr;

use anyhow::{bail, ensure};
use toml::Table;
use url::{Host, Url};

use super::tunnel::Tunnel;
use crate::hermes::home::Home;
use crate::units;

#[derive(clap::Args)]
pub(super) struct Edge {
    /// The host's public name. Gets a certificate from Let's Encrypt, whose terms you then accept
    #[arg(long, value_name = "NAME", value_parser = units::domain)]
    pub domain: Option<String>,
    /// What ends TLS before the guard, on this machine. Its side of the set-up is printed
    #[arg(
        long,
        value_name = "TUNNEL",
        ignore_case = true,
        requires = "public_url",
        conflicts_with = "domain"
    )]
    pub behind: Option<Tunnel>,
    /// What senders call, up to /webhooks, like https://example.com/hooks
    #[arg(long, value_name = "URL", value_parser = public_url)]
    pub public_url: Option<Url>,
}

impl Edge {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        let Some(url) = &self.public_url else { return Ok(()) };
        match (self.behind, &self.domain) {
            (Some(tunnel), _) => tunnel.check(url)?,
            (None, Some(domain)) if url.host_str() != Some(domain) => {
                bail!(
                    "--public-url has another host than --domain, so its senders would refuse the certificate"
                )
            }
            (None, _) => ensure!(
                url.scheme() == "https",
                "--public-url: the guard serves https://; if a proxy stands before it, add --behind proxy"
            ),
        }
        Ok(())
    }

    /// The keys of `[listen]`.
    pub(super) fn to_toml(&self, port: u16) -> String {
        let mut text = match (self.behind, &self.domain) {
            (Some(tunnel), _) => format!(
                "address = \"{}\"  # for {}, which ends TLS\ntls = \"off\"\n\
                 trusted_proxies = [\"127.0.0.1\"]  # so that the sender's address is read from X-Forwarded-For\n\
                 api = \"127.0.0.1:9642\"  # apart from the webhooks, so that it is not published\n",
                loopback(port),
                tunnel.title()
            ),
            (None, Some(domain)) => format!(
                "address = \"0.0.0.0:443\"  # ACME's challenge must arrive on this port\n\
                 tls = {{ acme = {{ domains = [\"{domain}\"] }} }}\n"
            ),
            (None, None) => format!(
                "address = \"0.0.0.0:{port}\"\n\
                 # Public senders refuse a self-signed certificate. For them, use one of:\n\
                 # tls = {{ cert = \"fullchain.pem\", key = \"privkey.pem\" }}\n\
                 # tls = {{ acme = {{ domains = [\"hooks.example.com\"] }} }}  # on port 443\n\
                 tls = \"self-signed\"\n"
            ),
        };
        if let Some(url) = &self.public_url {
            text += &format!("public_url = \"{}\"\n", url.as_str().trim_end_matches('/'));
            if url.path() != "/" {
                text += &format!("path_prefix = \"{}\"\n", url.path());
            }
        }
        text
    }

    /// Whether a configuration's text has all that these flags ask for.
    pub(super) fn is_in(&self, text: &str, port: u16) -> bool {
        let [asked, file] = [&self.to_toml(port), text].map(|text| text.parse::<Table>().unwrap_or_default());
        let has = |(key, value)| file.get("listen").and_then(|listen| listen.get(key)) == Some(value);
        (self.domain.is_none() && self.public_url.is_none()) || asked.iter().all(has)
    }

    /// The tunnel's side of the set-up.
    pub(super) fn instructions(&self, port: u16) -> Option<String> {
        Some(self.behind?.instructions(self.public_url.as_ref()?, loopback(port)))
    }

    pub(super) fn note(&self) -> Option<&'static str> {
        let is_plain =
            self.public_url.as_ref().is_some_and(|url| url.scheme() == "http" && !units::is_loopback(url));
        is_plain.then_some("The public URL is http://, so tokens and payloads reach the proxy in the clear.")
    }
}

/// 8443, unless Hermes has it: Telegram's webhook mode has the same default.
pub(super) fn port(home: Option<&Home>) -> u16 {
    if home.iter().flat_map(|home| &home.other_doors).any(|door| door.port == 8443) { 9443 } else { 8443 }
}

fn loopback(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

/// With no slash after its path. All of it is safe to print in a command or a proxy's configuration.
fn public_url(text: &str) -> Result<Url, String> {
    let mut url = units::web_url(text.trim())?;
    if let Some(Host::Domain(name)) = url.host() {
        let name = units::domain(name)?;
        url.set_host(Some(&name)).map_err(|error| error.to_string())?;
    }
    let path = url.path().trim_end_matches('/').to_owned();
    for segment in path.split('/').skip(1) {
        if segment == "webhooks" {
            return Err("leave out /webhooks and what follows it, which the guard adds for each route".into());
        }
        units::name(segment).map_err(|cause| format!("in its path, {cause}"))?;
    }
    url.set_path(&path);
    Ok(url)
}
