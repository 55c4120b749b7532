//! What can stand before the guard, and how each is set up.
//!
//! Each ends `X-Forwarded-For` with the sender's address. Only Tailscale strips the path that it is
//! mounted at, and the guard serves a route with or without that.

use std::net::SocketAddr;

use anyhow::ensure;
use url::Url;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Tunnel {
    Cloudflare,
    Tailscale,
    Ngrok,
    Proxy,
}

impl Tunnel {
    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Cloudflare => "Cloudflare Tunnel",
            Self::Tailscale => "Tailscale Funnel",
            Self::Ngrok => "ngrok",
            Self::Proxy => "the reverse proxy",
        }
    }

    /// Whether it can serve that URL.
    pub(super) fn check(self, url: &Url) -> anyhow::Result<()> {
        if self == Self::Proxy {
            return Ok(());
        }
        let title = self.title();
        ensure!(
            url.scheme() == "https" && url.domain().is_some() && !crate::units::is_loopback(url),
            "--public-url: give the https:// URL, with a public name, that senders call through {title}"
        );
        if self == Self::Tailscale {
            ensure!(
                url.domain().is_some_and(|name| name.ends_with(".ts.net")),
                "--public-url: {title} serves only this machine's name, like https://MACHINE.TAILNET.ts.net"
            );
            ensure!(
                matches!(url.port(), None | Some(8443 | 10000)),
                "--public-url: {title} serves only the ports 443, 8443 and 10000"
            );
        }
        ensure!(self != Self::Ngrok || url.port().is_none(), "--public-url: ngrok serves only port 443");
        Ok(())
    }

    pub(super) fn instructions(self, url: &Url, guard: SocketAddr) -> String {
        let (host, prefix) = (url.host_str().unwrap_or_default(), url.path().trim_end_matches('/'));
        match self {
            Self::Cloudflare if host.ends_with(".trycloudflare.com") => format!(
                "Start the quick tunnel. It gets a new name at each start, for listen.public_url and the senders:\n\n  \
                 cloudflared tunnel --url http://{guard}"
            ),
            Self::Cloudflare => cloudflare(host, prefix, guard),
            Self::Tailscale => {
                let port = url.port().map(|port| format!(" --https={port}")).unwrap_or_default();
                let path = if prefix.is_empty() { String::new() } else { format!(" --set-path={prefix}") };
                format!("Open the funnel:\n\n  tailscale funnel --bg{port}{path} http://{guard}")
            }
            Self::Ngrok => format!("Start ngrok:\n\n  ngrok http {guard} --url https://{host}"),
            Self::Proxy => proxy(prefix, guard),
        }
    }
}

fn cloudflare(host: &str, prefix: &str, guard: SocketAddr) -> String {
    let path = match prefix {
        "" => String::new(),
        _ => format!("\n      path: ^{}/", prefix.replace('.', "\\.")),
    };
    format!(
        "Make the tunnel:

  cloudflared tunnel login
  cloudflared tunnel create hermes-guard
  cloudflared tunnel route dns hermes-guard {host}

Put this in ~/.cloudflared/config.yml, with the ID and the file that `create` printed:

  tunnel: TUNNEL-ID
  credentials-file: /PATH/TO/TUNNEL-ID.json
  ingress:
    - hostname: {host}{path}
      service: http://{guard}
    - service: http_status:404

Start it:

  cloudflared tunnel run hermes-guard"
    )
}

fn proxy(prefix: &str, guard: SocketAddr) -> String {
    format!(
        "Have the proxy pass {prefix}/ to http://{guard}, and set X-Forwarded-For. In nginx's `server`:

  location {prefix}/ {{
    proxy_pass http://{guard};
    proxy_http_version 1.1;
    proxy_set_header Host $http_host;
    proxy_set_header X-Forwarded-For $remote_addr;
    client_max_body_size 25m;
  }}

In Caddy's site block:

  reverse_proxy {prefix}/* {guard}"
    )
}
