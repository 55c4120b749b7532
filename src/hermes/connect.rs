//! New connections to Hermes. Pingora's connector would load root certificates whether or not they
//! are needed, and panic where there are none.

use std::net::SocketAddr;
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use pingora_core::protocols::Stream;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use url::{Host, Url};

use crate::transport::{Descriptors, wire};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Time for a stranger who was shed to close its socket.
const SHED_DELAY: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Connector {
    /// Made for the first `https` URL.
    tls: OnceLock<TlsConnector>,
}

impl Connector {
    pub async fn connect(&self, base: &Url, descriptors: &Descriptors) -> Result<Stream, String> {
        let connect = async {
            let host = match base.host().ok_or("the URL has no host")? {
                Host::Ipv6(address) => address.to_string(),
                host => host.to_string(),
            };
            let tls = (base.scheme() == "https").then(|| self.tls()).transpose()?;
            let socket = open(&host, base.port_or_known_default().unwrap_or_default(), descriptors).await?;
            let Some(tls) = tls else { return Ok(wire::stream(socket)) };
            let name = ServerName::try_from(host).map_err(|error| error.to_string())?;
            Ok(wire::stream(tls.connect(name, socket).await.map_err(|error| format!("TLS: {error}"))?))
        };
        timeout(CONNECT_TIMEOUT, connect).await.unwrap_or_else(|_| Err("timed out".into()))
    }

    /// A failure is not remembered, so certificates that are put in place later are found.
    fn tls(&self) -> Result<&TlsConnector, String> {
        static LOGGED: Once = Once::new();
        if let Some(tls) = self.tls.get() {
            return Ok(tls);
        }
        let roots = system_roots().inspect_err(|cause| {
            LOGGED.call_once(|| tracing::error!(%cause, "cannot check Hermes's certificate"));
        })?;
        let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
        Ok(self
            .tls
            .get_or_init(|| Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into()))
    }
}

/// The root certificates of this machine, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
pub fn system_roots() -> Result<RootCertStore, String> {
    let (found, mut roots) = (rustls_native_certs::load_native_certs(), RootCertStore::empty());
    roots.add_parsable_certificates(found.certs);
    if !roots.is_empty() {
        return Ok(roots);
    }
    let set = ["SSL_CERT_FILE", "SSL_CERT_DIR"]
        .into_iter()
        .filter_map(|name| Some(format!("{name}={}", std::env::var_os(name)?.display())));
    Err(match Vec::from_iter(set).join(" or ").as_str() {
        "" => "this machine has no root certificates; install ca-certificates, or set SSL_CERT_FILE".into(),
        set => format!("no root certificate can be read from {set}; correct or unset it"),
    })
}

async fn open(host: &str, port: u16, descriptors: &Descriptors) -> Result<TcpStream, String> {
    let addresses: Vec<SocketAddr> =
        lookup_host((host, port)).await.map_err(|error| error.to_string())?.collect();
    let mut cause = "the host has no address".to_owned();
    for address in addresses {
        let connected = loop {
            match TcpStream::connect(address).await {
                Err(error) if descriptors.shed_if_exhausted(&error) => sleep(SHED_DELAY).await,
                connected => break connected,
            }
        };
        match connected.and_then(|socket| socket.set_nodelay(true).map(|()| socket)) {
            Ok(socket) => return Ok(socket),
            Err(error) => cause = format!("{address}: {}", error.kind()),
        }
    }
    Err(cause)
}
