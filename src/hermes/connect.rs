//! New connections to Hermes. Pingora's connector would load root certificates even for `http` URLs,
//! and panic if they cannot be read.

use std::io;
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
/// After shedding an inbound connection to free a descriptor, how long to wait for it to close.
const SHED_DELAY: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Connector {
    /// Made for the first `https` URL.
    tls: OnceLock<TlsConnector>,
}

impl Connector {
    pub(super) async fn connect(&self, base: &Url, descriptors: &Descriptors) -> Result<Stream, String> {
        let connect = async {
            let host = match base.host().ok_or("the URL has no host")? {
                Host::Ipv6(address) => address.to_string(),
                host => host.to_string(),
            };
            let port = base.port_or_known_default().unwrap_or_default();
            let tls = if base.scheme() == "https" { Some(self.tls()?) } else { None };
            let socket = connect_tcp(&host, port, descriptors).await?;
            let Some(tls) = tls else { return Ok(wire::stream(socket)) };
            let name = ServerName::try_from(host).map_err(|error| error.to_string())?;
            let encrypted = tls.connect(name, socket).await.map_err(|error| format!("TLS: {error}"))?;
            Ok(wire::stream(encrypted))
        };
        timeout(CONNECT_TIMEOUT, connect).await.unwrap_or_else(|_| Err("timed out".into()))
    }

    /// A failure is not cached, so root certificates that are installed later are found.
    fn tls(&self) -> Result<&TlsConnector, String> {
        static LOGGED: Once = Once::new();
        if let Some(tls) = self.tls.get() {
            return Ok(tls);
        }
        let roots = system_roots().inspect_err(|cause| {
            LOGGED.call_once(|| tracing::error!(%cause, "cannot check Hermes's certificate"));
        })?;
        let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(self.tls.get_or_init(|| TlsConnector::from(Arc::new(config))))
    }
}

/// The root certificates of this machine, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
pub(crate) fn system_roots() -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if !roots.is_empty() {
        return Ok(roots);
    }
    let mut variables = Vec::new();
    for name in ["SSL_CERT_FILE", "SSL_CERT_DIR"] {
        if let Some(value) = std::env::var_os(name) {
            variables.push(format!("{name}={}", value.display()));
        }
    }
    if variables.is_empty() {
        Err("this machine has no root certificates; install ca-certificates, or set SSL_CERT_FILE".into())
    } else {
        Err(format!("no root certificate can be read from {}; correct or unset it", variables.join(" or ")))
    }
}

/// Tries each address of `host` in turn. The error is that of the last one.
async fn connect_tcp(host: &str, port: u16, descriptors: &Descriptors) -> Result<TcpStream, String> {
    let addresses: Vec<SocketAddr> =
        lookup_host((host, port)).await.map_err(|error| error.to_string())?.collect();
    let mut cause = "the host has no address".to_owned();
    for address in addresses {
        match connect_address(address, descriptors).await {
            Ok(socket) => return Ok(socket),
            Err(error) => cause = format!("{address}: {}", error.kind()),
        }
    }
    Err(cause)
}

/// While the process is out of file descriptors, sheds an inbound connection and tries again.
async fn connect_address(address: SocketAddr, descriptors: &Descriptors) -> io::Result<TcpStream> {
    loop {
        match TcpStream::connect(address).await {
            Ok(socket) => {
                socket.set_nodelay(true)?;
                return Ok(socket);
            }
            Err(error) if descriptors.shed_if_exhausted(&error) => sleep(SHED_DELAY).await,
            Err(error) => return Err(error),
        }
    }
}
