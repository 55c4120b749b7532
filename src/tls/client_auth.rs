//! Client certificates.
//!
//! A handshake comes before the request that names a route, so it only has the peer prove that it holds its
//! certificate's key. Each request is then held to the authorities of its own route or client, as the
//! configuration has them at that moment.

use std::sync::Arc;

use parking_lot::Mutex;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};
use x509_parser::extensions::GeneralName;

use super::failure::fault_of_client_certificate;
use super::pem_certificates;
use crate::fingerprint::{Fingerprint, excerpt};
use crate::outcome::{Outcome, Refusal};
use crate::time::Time;

/// The peer's own certificate and four intermediates. More are ignored.
const MAX_CHAIN: usize = 5;

/// What a route or a client asks of the certificate behind a request.
#[derive(Clone, Debug)]
pub struct ClientCa {
    verifier: Arc<dyn ClientCertVerifier>,
    /// Of the authorities' file.
    fingerprint: Fingerprint,
    /// Empty takes any.
    names: Vec<String>,
}

/// The answer of a peer that was asked for a certificate. It may be that it has none.
#[derive(Debug)]
pub(crate) struct PeerChain {
    certificates: Vec<CertificateDer<'static>>,
    cache: Mutex<VerificationCache>,
}

/// The result of verifying one chain against each CA file. A pass holds for a second, and a refusal for the
/// connection's life, so a stranger pays a handshake for each verification.
#[derive(Debug, Default)]
struct VerificationCache {
    second: i64,
    by_file: Vec<(Fingerprint, Result<(), &'static str>)>,
}

/// The handshake's verifier. It takes any certificate, or none, and checks only that the peer holds its key.
/// [`ClientCa::check`] verifies the chain, for each request.
#[derive(Debug)]
pub(super) struct PossessionVerifier(pub WebPkiSupportedAlgorithms);

impl ClientCa {
    pub(crate) fn new(pem: &[u8], names: Vec<String>) -> Result<Self, &'static str> {
        let unusable = "holds a certificate that cannot be read; export the authority's again, as PEM";
        let mut roots = RootCertStore::empty();
        for root in pem_certificates(pem).ok_or("holds no PEM certificate; give the authority's")? {
            roots.add(root).map_err(|_| unusable)?;
        }
        let provider = aws_lc_rs::default_provider().into();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build();
        Ok(Self { verifier: verifier.map_err(|_| unusable)?, fingerprint: Fingerprint::of(pem), names })
    }

    /// `chain` is `None` for a connection whose peer was never asked.
    pub(crate) fn check(&self, chain: Option<&PeerChain>, now: Time) -> Result<(), Refusal> {
        let refuse = |cause| Outcome::BadCertificate.log_detail(cause);
        let chain =
            chain.ok_or(refuse("its connection was made before client_ca was set, with no certificate"))?;
        let (leaf, intermediates) =
            chain.certificates.split_first().ok_or(refuse("no client certificate was presented"))?;
        let verify = || {
            let now = UnixTime::since_unix_epoch(now.since(Time::from_secs(0)));
            let verified = self.verifier.verify_client_cert(leaf, intermediates, now);
            verified.map(drop).map_err(fault_of_client_certificate)
        };
        chain.cache.lock().get_or_verify(self.fingerprint, now, verify).map_err(refuse)?;
        self.require_name(leaf)
    }

    fn require_name(&self, leaf: &CertificateDer) -> Result<(), Refusal> {
        if self.names.is_empty() {
            return Ok(());
        }
        let names = names_in(leaf).unwrap_or_default();
        if names.iter().any(|name| self.names.iter().any(|pinned| pinned.eq_ignore_ascii_case(name))) {
            return Ok(());
        }
        let names = format!("{names:?}");
        let cause =
            format!("the client certificate is for none of client_names, but for {}", excerpt(&names));
        Err(Outcome::BadCertificate.log_detail(cause))
    }
}

/// Its DNS names, or else its common name. An authority's name constraints bind only the first kind.
fn names_in(leaf: &CertificateDer) -> Option<Vec<String>> {
    let (_, leaf) = x509_parser::parse_x509_certificate(leaf).ok()?;
    let alternatives = leaf.subject_alternative_name().ok()?.into_iter();
    let dns_name = |name: &GeneralName| match name {
        GeneralName::DNSName(name) => Some((*name).to_owned()),
        _ => None,
    };
    let names =
        Vec::from_iter(alternatives.flat_map(|found| &found.value.general_names).filter_map(dns_name));
    if !names.is_empty() {
        return Some(names);
    }
    Some(leaf.subject().iter_common_name().filter_map(|name| name.as_str().ok()).map(String::from).collect())
}

impl PeerChain {
    /// With one intermediate for each name and none that has issued itself, there is just one path to try.
    /// Otherwise a stranger could have them tried in every order.
    pub(crate) fn new(presented: &[CertificateDer<'static>]) -> Self {
        let mut subjects = Vec::new();
        let is_new_link = |certificate: &&CertificateDer| {
            let Ok((_, parsed)) = x509_parser::parse_x509_certificate(certificate) else { return false };
            let subject = parsed.subject().as_raw().to_vec();
            let is_new = subject != parsed.issuer().as_raw() && !subjects.contains(&subject);
            if is_new {
                subjects.push(subject);
            }
            is_new
        };
        let mut presented = presented.iter().take(MAX_CHAIN);
        let leaf = presented.next();
        let certificates = leaf.into_iter().chain(presented.filter(is_new_link)).cloned().collect();
        Self { certificates, cache: Mutex::default() }
    }

    pub(crate) fn size(&self) -> usize {
        self.certificates.iter().map(|certificate| certificate.len()).sum()
    }
}

impl VerificationCache {
    fn get_or_verify(
        &mut self,
        file: Fingerprint,
        now: Time,
        verify: impl FnOnce() -> Result<(), &'static str>,
    ) -> Result<(), &'static str> {
        if self.second != now.secs() {
            self.second = now.secs();
            self.by_file.retain(|(_, result)| result.is_err());
        }
        if let Some(&(_, result)) = self.by_file.iter().find(|(known, _)| *known == file) {
            return result;
        }
        let result = verify();
        self.by_file.push((file, result));
        result
    }
}

impl ClientCertVerifier for PossessionVerifier {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    /// None, since they would tell any stranger who the senders are.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        unless_unreadable(leaf, || verify_tls12_signature(message, leaf, signature, &self.0))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        unless_unreadable(leaf, || verify_tls13_signature(message, leaf, signature, &self.0))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

/// A certificate that rustls cannot read, such as one of X.509 v1, passes no [`ClientCa`], and so needs no
/// proof. Failing the handshake would keep its holder from the routes that ask for none.
fn unless_unreadable(
    leaf: &CertificateDer,
    prove: impl FnOnce() -> Result<HandshakeSignatureValid, Error>,
) -> Result<HandshakeSignatureValid, Error> {
    match ParsedCertificate::try_from(leaf) {
        Ok(_) => prove(),
        Err(_) => Ok(HandshakeSignatureValid::assertion()),
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DnType, Issuer, KeyPair};

    use super::*;

    fn certificate(subject: &str, issuer: &str) -> CertificateDer<'static> {
        let named = |name| {
            let mut params = CertificateParams::default();
            params.distinguished_name.push(DnType::CommonName, name);
            params
        };
        let issuer = Issuer::new(named(issuer), KeyPair::generate().unwrap());
        named(subject).signed_by(&KeyPair::generate().unwrap(), &issuer).unwrap().into()
    }

    #[test]
    fn a_chain_offers_one_path_at_most() {
        let names = [("leaf", "a"), ("root", "root"), ("a", "root"), ("a", "b"), ("b", "root")];
        let presented = names.map(|(subject, issuer)| certificate(subject, issuer));
        assert_eq!(PeerChain::new(&presented).certificates, [0, 2, 4].map(|at| presented[at].clone()));
    }

    #[test]
    fn a_refusal_holds_for_the_connection_and_a_pass_for_a_second() {
        let (mut cache, [good, bad]) = (VerificationCache::default(), ["good", "bad"].map(Fingerprint::of));
        let [first, later] = [1, 2].map(Time::from_secs);
        assert_eq!(cache.get_or_verify(good, first, || Ok(())), Ok(()));
        assert_eq!(cache.get_or_verify(bad, first, || Err("first")), Err("first"));
        assert_eq!(cache.get_or_verify(good, later, || Err("expired")), Err("expired"));
        assert_eq!(cache.get_or_verify(bad, later, || Ok(())), Err("first"));
    }
}
