//! Authorities for client certificates, and the clients that hold those.

use std::sync::{Arc, OnceLock};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
};
use rustls::client::ResolvesClientCert;
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, SignatureScheme, SupportedProtocolVersion};

use crate::support::client_config;

pub struct Issuer {
    own: CertifiedIssuer<'static, KeyPair>,
    /// From itself up to, but not including, the root.
    intermediates: String,
}

/// In PEM.
pub struct Holder {
    pub chain: String,
    pub key: String,
}

impl Issuer {
    pub fn root() -> Self {
        let own = CertifiedIssuer::self_signed(authority(), KeyPair::generate().unwrap()).unwrap();
        Self { own, intermediates: String::new() }
    }

    pub fn intermediate(&self) -> Self {
        let own = CertifiedIssuer::signed_by(authority(), KeyPair::generate().unwrap(), &self.own).unwrap();
        Self { intermediates: own.pem() + &self.intermediates, own }
    }

    pub fn pem(&self) -> String {
        self.own.pem()
    }

    pub fn issue(&self, common_name: &str) -> Holder {
        self.issue_with(common_name, |_| {})
    }

    pub fn issue_with(&self, common_name: &str, change: impl FnOnce(&mut CertificateParams)) -> Holder {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, common_name);
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        change(&mut params);
        let chain = params.signed_by(&key, &self.own).unwrap().pem() + &self.intermediates;
        Holder { chain, key: key.serialize_pem() }
    }
}

fn authority() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, format!("Test CA {}", fastrand::u64(..)));
    params
}

impl Holder {
    /// A client that trusts only `root`. It presents its chain even if the key does not go with it.
    pub fn tls_config(&self, root: &str, version: &'static SupportedProtocolVersion) -> Arc<ClientConfig> {
        self.watched_config(root, version).0
    }

    /// The same, and what is set once a server has asked it for its certificate.
    pub fn watched_config(
        &self,
        root: &str,
        version: &'static SupportedProtocolVersion,
    ) -> (Arc<ClientConfig>, Arc<OnceLock<()>>) {
        let chain = CertificateDer::pem_slice_iter(self.chain.as_bytes()).map(Result::unwrap).collect();
        let key = any_supported_type(&PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap()).unwrap();
        let was_asked = Arc::new(OnceLock::new());
        let mut config = Arc::unwrap_or_clone(client_config(root, version));
        config.client_auth_cert_resolver =
            Arc::new(Presenter { own: CertifiedKey::new(chain, key).into(), was_asked: was_asked.clone() });
        (config.into(), was_asked)
    }
}

#[derive(Debug)]
struct Presenter {
    own: Arc<CertifiedKey>,
    was_asked: Arc<OnceLock<()>>,
}

impl ResolvesClientCert for Presenter {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.was_asked.get_or_init(|| ());
        Some(self.own.clone())
    }

    fn has_certs(&self) -> bool {
        true
    }
}
