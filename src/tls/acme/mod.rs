//! Certificates that are issued and renewed by themselves, over the TLS-ALPN-01 challenge.

mod issued;
mod order;
mod renewer;
mod schedule;
mod storage;

use std::path::PathBuf;

pub(crate) use self::issued::Issued;
pub(crate) use self::storage::Storage;

pub(crate) const PROTOCOL: &[u8] = b"acme-tls/1";
pub(crate) const LETS_ENCRYPT: &str = instant_acme::LetsEncrypt::Production.url();

#[derive(Clone, Debug, PartialEq)]
pub struct Acme {
    pub domains: Vec<String>,
    pub email: Option<String>,
    pub directory: String,
    /// The root to trust for `directory`, instead of the system's.
    pub ca_file: Option<PathBuf>,
}
