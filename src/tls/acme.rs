//! Certificates that are issued and renewed by themselves, over the TLS-ALPN-01 challenge.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use instant_acme::{
    Account, AuthorizationStatus, ChallengeType, Identifier, NewAccount, NewOrder, Order, OrderStatus,
    RetryPolicy,
};
use rcgen::{CertificateParams, CustomExtension, DistinguishedName};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::CertifiedKey;
use tokio::time::{Instant, sleep, timeout};

use super::{Certificates, certified, new_key, validity};
use crate::config::Tls;
use crate::fingerprint::Fingerprint;
use crate::guard::Guard;
use crate::state_dir;
use crate::time::Time;

pub const PROTOCOL: &[u8] = b"acme-tls/1";
pub const LETS_ENCRYPT: &str = instant_acme::LetsEncrypt::Production.url();

const POLL: Duration = Duration::from_secs(1);
const ORDER_PATIENCE: Duration = Duration::from_mins(5);
/// The pause after a failure grows fourfold between these. Let's Encrypt allows five an hour.
const FIRST_BACKOFF: Duration = Duration::from_secs(15);
const MAX_BACKOFF: Duration = Duration::from_hours(1);

#[derive(Clone, Debug, PartialEq)]
pub struct Acme {
    pub domains: Vec<String>,
    pub email: Option<String>,
    pub directory: String,
    /// The root to trust for `directory`, instead of the system's.
    pub ca_file: Option<PathBuf>,
}

impl Guard {
    /// Orders a certificate whenever there is none, or two thirds of its life have passed.
    pub async fn keep_certificate(self: Arc<Self>) {
        // The settings last ordered for, when to try them again at the earliest, and the pause after that.
        let mut last: Option<(Acme, Instant, Duration)> = None;
        loop {
            let config = self.config();
            if let Tls::Acme(acme) = &config.listen.tls {
                last.take_if(|(tried, ..)| tried != acme);
                let (_, not_before, backoff) =
                    last.get_or_insert((acme.clone(), Instant::now(), FIRST_BACKOFF));
                if *not_before <= Instant::now() && self.certificates.is_due(Time::now()) {
                    match self.renew(acme, &config.state_dir).await {
                        Ok(()) => last = None,
                        Err(error) => {
                            let (cause, retry_in_s) = (format!("{error:#}"), backoff.as_secs());
                            tracing::error!(cause, retry_in_s, "cannot get a certificate");
                            (*not_before, *backoff) =
                                (Instant::now() + *backoff, MAX_BACKOFF.min(*backoff * 4));
                        }
                    }
                }
            }
            drop(config);
            sleep(POLL).await;
        }
    }

    async fn renew(&self, acme: &Acme, state_dir: &Path) -> anyhow::Result<()> {
        let issued = timeout(ORDER_PATIENCE, acme.order(&self.certificates, state_dir)).await;
        self.certificates.challenges.lock().clear();
        let pem = issued.context("the authority took too long")??;
        certified(pem.as_bytes(), pem.as_bytes()).map_err(|cause| anyhow!(cause))?;
        state_dir::write(&acme.certificate_file(state_dir), pem.as_bytes()).context("cannot keep it")?;
        // The configuration may have changed meanwhile, and has the last word.
        self.certificates.adopt(&self.config())?;
        tracing::info!(domains = acme.domains.join(" "), "certificate issued");
        Ok(())
    }
}

impl Certificates {
    fn is_due(&self, now: Time) -> bool {
        let validity = self.current.load().as_deref().and_then(validity);
        validity.is_none_or(|life| life.end - life.end.since(life.start) / 3 <= now)
    }
}

impl Acme {
    /// The certificate from an earlier order for these domains, from this authority.
    pub fn kept(&self, state_dir: &Path) -> Option<Arc<CertifiedKey>> {
        let pem = std::fs::read(self.certificate_file(state_dir)).ok()?;
        certified(&pem, &pem).ok()
    }

    /// One file for the chain and its key, so that the two are replaced as one.
    fn certificate_file(&self, state_dir: &Path) -> PathBuf {
        let order = Fingerprint::of(format!("{} {}", self.directory, self.domains.join(" ")));
        state_dir.join(format!("acme-certificate-{order}.pem"))
    }

    /// Returns the chain and its key, in PEM.
    async fn order(&self, certificates: &Certificates, state_dir: &Path) -> anyhow::Result<String> {
        let account =
            self.account(state_dir).await.with_context(|| format!("no account at {}", self.directory))?;
        let identifiers: Vec<_> = self.domains.iter().cloned().map(Identifier::Dns).collect();
        let mut order = account.new_order(&NewOrder::new(&identifiers)).await?;
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            if authorization.status == AuthorizationStatus::Pending {
                let challenge = authorization.challenge(ChallengeType::TlsAlpn01);
                let mut challenge = challenge.context("the authority does not offer TLS-ALPN-01")?;
                let domain = challenge.identifier().to_string();
                let proof = proof(&domain, challenge.key_authorization().digest().as_ref())?;
                certificates.challenges.lock().insert(domain, proof);
                challenge.set_ready().await?;
            }
        }
        let polling = RetryPolicy::new().timeout(ORDER_PATIENCE / 2);
        if !matches!(order.poll_ready(&polling).await, Ok(OrderStatus::Ready)) {
            bail!(
                "the challenge failed; each domain's port 443 must lead to this guard: {}",
                objection(&mut order).await?
            );
        }
        let (key, mut request) = (new_key()?, CertificateParams::new(self.domains.clone())?);
        request.distinguished_name = DistinguishedName::new();
        order.finalize_csr(request.serialize_request(&key)?.der()).await?;
        Ok(format!("{}\n{}", order.poll_certificate(&polling).await?, key.serialize_pem()))
    }

    async fn account(&self, state_dir: &Path) -> anyhow::Result<Account> {
        let builder = self.ca_file.as_ref().map_or_else(Account::builder, Account::builder_with_root)?;
        let file = state_dir.join(format!("acme-account-{}.json", Fingerprint::of(&self.directory)));
        if let Ok(kept) = std::fs::read(&file) {
            let kept = serde_json::from_slice(&kept)
                .map_err(|_| anyhow!("{} is damaged; delete it", file.display()))?;
            return Ok(builder.from_credentials(kept).await?);
        }
        let contact = self.email.as_ref().map(|email| format!("mailto:{email}"));
        let contact = Vec::from_iter(contact.as_deref());
        let request =
            NewAccount { contact: &contact, terms_of_service_agreed: true, only_return_existing: false };
        let (account, credentials) = builder.create(&request, self.directory.clone(), None).await?;
        state_dir::write(&file, &serde_json::to_vec(&credentials)?)?;
        Ok(account)
    }
}

/// The certificate that answers a challenge.
fn proof(domain: &str, digest: &[u8]) -> anyhow::Result<Arc<CertifiedKey>> {
    let mut params = CertificateParams::new([domain.to_owned()])?;
    params.custom_extensions.push(CustomExtension::new_acme_identifier(digest));
    let pair = new_key()?;
    let key = any_supported_type(&PrivatePkcs8KeyDer::from(pair.serialize_der()).into())?;
    Ok(Arc::new(CertifiedKey::new(vec![params.self_signed(&pair)?.into()], key)))
}

/// What the authority says went wrong.
async fn objection(order: &mut Order) -> anyhow::Result<String> {
    let mut authorizations = order.authorizations();
    while let Some(mut authorization) = authorizations.next().await.transpose()? {
        let challenges = &authorization.refresh().await?.challenges;
        if let Some(problem) = challenges.iter().find_map(|challenge| challenge.error.as_ref()) {
            return Ok(problem.to_string());
        }
    }
    Ok("the authority gave no reason".into())
}
