//! The certificates of earlier orders, and which of them to serve.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use instant_acme::CertificateIdentifier;
use rustls::sign::CertifiedKey;
use secrecy::ExposeSecret;
use x509_parser::extensions::{GeneralName, ParsedExtension};

use super::{Acme, Storage};
use crate::fingerprint::Fingerprint;
use crate::time::Time;
use crate::tls::{certified_key, validity};

const FILE_PREFIX: &str = "acme-certificate-";
/// Begins a file's first line, which names its authority. PEM allows text before a block.
const DIRECTORY_PREFIX: &str = "Directory: ";

#[derive(Debug)]
pub struct Issued {
    pub certificate: Arc<CertifiedKey>,
    pub life: Range<Time>,
    /// Identifies the certificate in a request for renewal information (ARI).
    pub(super) id: Option<CertificateIdentifier<'static>>,
    names: Vec<String>,
    directory: Option<String>,
}

impl Acme {
    /// The best of the stored certificates and the one that is `served`. Any of them is of more use
    /// than a self-signed one, so a change of domains or authority takes none away.
    pub fn best_issued(
        &self,
        storage: &Storage,
        state_dir: &Path,
        served: Option<Arc<Issued>>,
    ) -> Option<Arc<Issued>> {
        let stored = storage.list(state_dir).into_iter().filter_map(|path| self.load(storage, &path));
        let now = Time::now();
        // `max_by_key` returns the last of equals, so a stored certificate, which may be newer, wins a tie.
        served.into_iter().chain(stored.map(Arc::new)).max_by_key(|issued| {
            let covered = issued.covered(self).len();
            (now < issued.life.end, covered > 0, issued.is_from(self), covered, issued.life.start)
        })
    }

    /// One file for the chain and its key, so that the two are replaced as one.
    pub(super) fn store(&self, storage: &Storage, state_dir: &Path, domains: &[String], pem: &str) {
        let text = format!("{DIRECTORY_PREFIX}{}\n{pem}", self.directory);
        storage.write(state_dir.join(self.file_name(domains)), text.into());
    }

    fn load(&self, storage: &Storage, path: &Path) -> Option<Issued> {
        let name = path
            .file_name()?
            .to_str()
            .filter(|name| name.starts_with(FILE_PREFIX) && name.ends_with(".pem"))?;
        let mut issued = Issued::parse(storage.read(path)?.expose_secret())?;
        // A file may lack the `Directory:` line. Its name is a hash of the directory and the domains, so
        // the name can still show its authority, if the domains were in one of these two orders.
        let orders = [&issued.covered(self), &issued.names];
        if orders.iter().any(|domains| self.file_name(domains) == name) {
            issued.directory = Some(self.directory.clone());
        }
        Some(issued)
    }

    fn file_name(&self, domains: &[String]) -> String {
        let order = Fingerprint::of(format!("{} {}", self.directory, domains.join(" ")));
        format!("{FILE_PREFIX}{order}.pem")
    }
}

impl Issued {
    pub(super) fn parse(pem: &str) -> Option<Self> {
        let certificate = certified_key(pem.as_bytes(), pem.as_bytes()).ok()?;
        let (_, leaf) = x509_parser::parse_x509_certificate(certificate.cert.first()?).ok()?;
        let Ok(Some(alternative_names)) = leaf.subject_alternative_name() else { return None };
        let names = alternative_names.value.general_names.iter().filter_map(|name| match name {
            GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
            _ => None,
        });
        let authority_key = leaf.iter_extensions().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::AuthorityKeyIdentifier(authority) => authority.key_identifier.as_ref(),
            _ => None,
        });
        Some(Self {
            life: validity(&certificate)?,
            id: authority_key.map(|key| CertificateIdentifier::new(key.0.into(), leaf.raw_serial().into())),
            names: names.collect(),
            directory: pem.lines().next()?.strip_prefix(DIRECTORY_PREFIX).map(str::to_owned),
            certificate: certificate.clone(),
        })
    }

    pub(super) fn is_from(&self, acme: &Acme) -> bool {
        self.directory.as_ref() == Some(&acme.directory)
    }

    /// The configured domains that it is good for.
    pub(super) fn covered(&self, acme: &Acme) -> Vec<String> {
        acme.domains.iter().filter(|domain| self.names.contains(domain)).cloned().collect()
    }

    /// The configured domains that it is not good for.
    pub fn missing(&self, acme: &Acme) -> Vec<String> {
        acme.domains.iter().filter(|domain| !self.names.contains(domain)).cloned().collect()
    }
}
