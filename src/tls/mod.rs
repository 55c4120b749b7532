//! The certificate that the guard serves, and those that it asks of its peers.

pub(crate) mod acme;
mod client_auth;
mod failure;
mod self_signed;

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ClientHello, NoClientAuth, NoServerSessionStorage, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

pub(crate) use self::acme::Acme;
use self::acme::{Issued, Storage};
use self::client_auth::PossessionVerifier;
pub(crate) use self::client_auth::{ClientCa, PeerChain};
pub(crate) use self::failure::failure_of;
use crate::time::Time;
use crate::units::days;

pub(crate) const SELF_SIGNED: &str = "self-signed.crt";

/// Where the certificate comes from.
#[derive(Clone, Debug, Default, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Tls {
    #[default]
    Off,
    SelfSigned,
    Files(Arc<CertifiedKey>),
    Acme(Acme),
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub source: Tls,
    pub state_dir: PathBuf,
    /// What a self-signed certificate is made out to.
    pub host_names: Vec<String>,
    /// Those of them that it must have. A stored one that lacks any is made anew.
    pub required_names: Vec<String>,
}

/// What each new handshake is given. Swapping it disturbs no connection.
#[derive(Debug, Default)]
pub(crate) struct Certificates {
    /// The lock is held while certificates are loaded, so that a reload and a renewal do not interleave.
    settings: Mutex<Settings>,
    current: ArcSwapOption<CertifiedKey>,
    /// Served only while there is no `current`: until ACME has issued the first.
    fallback: ArcSwapOption<CertifiedKey>,
    /// By domain, while an ACME order is open.
    challenges: Mutex<HashMap<String, Arc<CertifiedKey>>>,
    /// `current`, if that came from ACME.
    issued: ArcSwapOption<Issued>,
    storage: Storage,
    /// Why the last order failed, while one is still needed.
    order_error: Mutex<Option<String>>,
}

/// The two ways to answer a handshake, which differ only in whether the peer is asked for a certificate.
#[derive(Clone)]
pub(crate) struct Acceptors {
    pub plain: TlsAcceptor,
    pub asking: TlsAcceptor,
}

impl Certificates {
    /// After an error, nothing has changed.
    pub(crate) fn configure(&self, settings: Settings) -> anyhow::Result<()> {
        let mut in_force = self.settings.lock();
        self.load(&settings)?;
        *in_force = settings;
        Ok(())
    }

    fn load(&self, settings: &Settings) -> anyhow::Result<()> {
        let self_signed = || {
            self_signed::load_or_make(settings).context("cannot set up the self-signed certificate").map(Some)
        };
        let mut issued = None;
        let (current, fallback) = match &settings.source {
            Tls::Off => (None, None),
            Tls::SelfSigned => (self_signed()?, None),
            Tls::Files(certificate) => (Some(certificate.clone()), None),
            Tls::Acme(acme) => {
                issued = acme.best_issued(&self.storage, &settings.state_dir, self.issued.load_full());
                match &issued {
                    Some(issued) => (Some(issued.certificate.clone()), None),
                    None => (None, self_signed()?),
                }
            }
        };
        self.fallback.store(fallback);
        self.current.store(current);
        self.issued.store(issued);
        Ok(())
    }

    /// The fallback certificate counts as long expired, so that alerts on expiry cover a first order
    /// that fails.
    pub(crate) fn validity(&self) -> Option<Range<Time>> {
        match self.current.load().as_deref() {
            Some(current) => validity(current),
            None => self.fallback.load().is_some().then(Range::default),
        }
    }

    pub(crate) fn order_error(&self) -> Option<String> {
        self.order_error.lock().clone()
    }

    /// ACME's files that are only in memory so far.
    pub(crate) fn unsaved(&self) -> Vec<PathBuf> {
        self.storage.unsaved()
    }

    pub(crate) fn acceptors(self: &Arc<Self>) -> Result<Acceptors, rustls::Error> {
        let proof = PossessionVerifier(aws_lc_rs::default_provider().signature_verification_algorithms);
        Ok(Acceptors {
            plain: self.acceptor(Arc::new(NoClientAuth))?,
            asking: self.acceptor(Arc::new(proof))?,
        })
    }

    fn acceptor(self: &Arc<Self>, peers: Arc<dyn ClientCertVerifier>) -> Result<TlsAcceptor, rustls::Error> {
        let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let mut config = builder
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(peers)
            .with_cert_resolver(self.clone());
        config.alpn_protocols = [b"h2", &b"http/1.1"[..], b"http/1.0", acme::PROTOCOL].map(Vec::from).into();
        // Webhook senders seldom resume a session, and a flood would evict theirs anyway. So every
        // client certificate is proved on the connection that carries it.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        if hello.alpn().is_some_and(|offered| offered.eq([acme::PROTOCOL])) {
            return self.challenges.lock().get(hello.server_name()?).cloned();
        }
        self.current.load_full().or_else(|| self.fallback.load_full())
    }
}

/// A PEM chain and the PEM key that goes with it.
pub(crate) fn certified_key(chain: &[u8], key: &[u8]) -> Result<Arc<CertifiedKey>, &'static str> {
    let chain = pem_certificates(chain).ok_or("`cert` holds no PEM certificate; give the full chain")?;
    let key = PrivateKeyDer::from_pem_slice(&normalize_pem(key))
        .map_err(|_| "`key` holds no PEM private key without a passphrase")?;
    match CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider()) {
        Ok(certified) => Ok(Arc::new(certified)),
        Err(rustls::Error::InconsistentKeys(_)) => {
            Err("`key` is not the key of the first certificate in `cert`")
        }
        Err(_) => Err(
            "the pair cannot be used; give an X.509 v3 certificate with an RSA (2048 bits or more), ECDSA or Ed25519 key",
        ),
    }
}

/// `None` if there are none, or if one is damaged.
fn pem_certificates(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    let all: Option<Vec<_>> = CertificateDer::pem_slice_iter(&normalize_pem(pem)).map(Result::ok).collect();
    all.filter(|all| !all.is_empty())
}

/// Without byte-order marks, of which files that were joined have several, and without stray spaces.
pub(crate) fn normalize_pem(pem: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(pem).replace('\u{feff}', "");
    text.lines().flat_map(|line| [line.trim(), "\n"]).collect::<String>().into()
}

pub(crate) fn validity(certificate: &CertifiedKey) -> Option<Range<Time>> {
    let (_, leaf) = x509_parser::parse_x509_certificate(certificate.cert.first()?).ok()?;
    let validity = leaf.validity();
    Some(Time::from_secs(validity.not_before.timestamp())..Time::from_secs(validity.not_after.timestamp()))
}

/// Whether an operator should be warned: two weeks are left, or a quarter of the life if that is less.
/// A short-lived certificate would otherwise be near its end when it is new.
pub(crate) fn is_near_expiry(life: &Range<Time>, now: Time) -> bool {
    life.end.since(now) <= days(14).min(life.end.since(life.start).div_f64(4.0))
}

/// The certificate that `settings` have the guard serve, if there is one yet. Creates nothing.
pub(crate) fn configured(settings: &Settings) -> Option<Arc<CertifiedKey>> {
    match &settings.source {
        Tls::Off => None,
        Tls::SelfSigned => self_signed::load(settings).ok(),
        Tls::Files(certificate) => Some(certificate.clone()),
        Tls::Acme(acme) => stored(acme, settings).map(|issued| issued.certificate.clone()),
    }
}

/// The certificate from ACME that a guard would start with.
pub(crate) fn stored(acme: &Acme, settings: &Settings) -> Option<Arc<Issued>> {
    acme.best_issued(&Storage::default(), &settings.state_dir, None)
}

/// P-256, since any stranger can have the guard sign with it, and P-384 costs several times as much.
fn new_key() -> Result<rcgen::KeyPair, rcgen::Error> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}
