//! The client certificate that `send` and `selftest` may be given.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use reqwest::Identity;
use reqwest::blocking::ClientBuilder;

use crate::time::Time;
use crate::tls::{self, ClientCa, PeerChain};

#[derive(clap::Args)]
#[group(id = "certificate")]
pub(super) struct Args {
    /// A client certificate and its intermediates, in PEM, for whatever has a `client_ca`
    #[arg(long, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// Its private key. Default: the one in the certificate's file
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
}

/// The client certificate to present, if one was given.
#[derive(Clone)]
pub(super) struct Certificate(Option<(Identity, Arc<PeerChain>)>);

impl Args {
    pub(super) fn load(&self) -> anyhow::Result<Certificate> {
        let Some(cert) = &self.cert else { return Ok(Certificate(None)) };
        let read = |path: &Path| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        let (chain, key) = (read(cert)?, read(self.key.as_ref().unwrap_or(cert))?);
        let certified = tls::certified_key(&chain, &key).map_err(|cause| anyhow!(cause))?;
        let pem = if self.key.is_some() { [chain, key].join(&b'\n') } else { chain };
        let identity = Identity::from_pem(&tls::normalize_pem(&pem))?;
        Ok(Certificate(Some((identity, PeerChain::new(&certified.cert).into()))))
    }
}

impl Certificate {
    pub(super) fn present_with(&self, client: ClientBuilder) -> ClientBuilder {
        match &self.0 {
            Some((identity, _)) => client.identity(identity.clone()),
            None => client,
        }
    }

    /// The error says why the guard would refuse it.
    pub(super) fn passes(&self, client_ca: Option<&ClientCa>) -> Result<(), String> {
        let Some(client_ca) = client_ca else { return Ok(()) };
        let (_, chain) = self.0.as_ref().ok_or("client_ca asks for a certificate; pass --cert and --key")?;
        client_ca.check(Some(chain), Time::now()).map_err(|refusal| refusal.detail.into())
    }
}
