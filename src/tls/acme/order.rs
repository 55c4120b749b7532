//! One order at the authority: the account, the challenges and the certificate.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use instant_acme::{
    Account, AuthorizationStatus, CertificateIdentifier, ChallengeType, Identifier, NewAccount, NewOrder,
    Order, OrderStatus, RetryPolicy,
};
use rcgen::{CertificateParams, CustomExtension, DistinguishedName};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::CertifiedKey;
use secrecy::ExposeSecret;

use super::{Acme, Storage};
use crate::fingerprint::Fingerprint;
use crate::tls::{Certificates, new_key};

pub(super) const ORDER_TIMEOUT: Duration = Duration::from_mins(5);

impl Acme {
    /// Returns the chain and its key, in PEM.
    pub(super) async fn order(
        &self,
        certificates: &Certificates,
        state_dir: &Path,
        domains: &[String],
        replaces: Option<&CertificateIdentifier<'_>>,
    ) -> anyhow::Result<String> {
        let account = self
            .account(&certificates.storage, state_dir)
            .await
            .with_context(|| format!("no account at {}", self.directory))?;
        let mut order = new_order(&account, domains, replaces).await?;
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            if authorization.status == AuthorizationStatus::Pending {
                let challenge = authorization.challenge(ChallengeType::TlsAlpn01);
                let mut challenge = challenge.context("the authority does not offer TLS-ALPN-01")?;
                let domain = challenge.identifier().to_string();
                let certificate =
                    challenge_certificate(&domain, challenge.key_authorization().digest().as_ref())?;
                certificates.challenges.lock().insert(domain, certificate);
                challenge.set_ready().await?;
            }
        }
        #[expect(clippy::arithmetic_side_effects, reason = "the divisor is not zero")]
        let polling = RetryPolicy::new().timeout(ORDER_TIMEOUT / 2);
        if !matches!(order.poll_ready(&polling).await, Ok(OrderStatus::Ready)) {
            bail!(
                "the challenge failed; each domain's port 443 must lead to this guard: {}",
                failure_reason(&mut order).await?
            );
        }
        let (key, mut request) = (new_key()?, CertificateParams::new(domains)?);
        request.distinguished_name = DistinguishedName::new();
        order.finalize_csr(request.serialize_request(&key)?.der()).await?;
        Ok(format!("{}\n{}", order.poll_certificate(&polling).await?, key.serialize_pem()))
    }

    pub(super) async fn account(&self, storage: &Storage, state_dir: &Path) -> anyhow::Result<Account> {
        let builder = self.ca_file.as_ref().map_or_else(Account::builder, Account::builder_with_root)?;
        let file = state_dir.join(format!("acme-account-{}.json", Fingerprint::of(&self.directory)));
        if let Some(kept) = storage.read(&file) {
            let kept = serde_json::from_str(kept.expose_secret())
                .map_err(|_| anyhow!("{} is damaged; delete it", file.display()))?;
            return Ok(builder.from_credentials(kept).await?);
        }
        let contact = self.email.as_ref().map(|email| format!("mailto:{email}"));
        let contact = Vec::from_iter(contact.as_deref());
        let request =
            NewAccount { contact: &contact, terms_of_service_agreed: true, only_return_existing: false };
        let (account, credentials) = builder.create(&request, self.directory.clone(), None).await?;
        storage.write(file, serde_json::to_string(&credentials)?.into());
        Ok(account)
    }
}

/// Naming the certificate that it replaces exempts an order from rate limits. An authority may refuse
/// that, as when an earlier order has named the same one.
async fn new_order(
    account: &Account,
    domains: &[String],
    replaces: Option<&CertificateIdentifier<'_>>,
) -> Result<Order, instant_acme::Error> {
    let identifiers: Vec<_> = domains.iter().cloned().map(Identifier::Dns).collect();
    if let Some(id) = replaces
        && let Ok(order) = account.new_order(&NewOrder::new(&identifiers).replaces(id.clone())).await
    {
        return Ok(order);
    }
    account.new_order(&NewOrder::new(&identifiers)).await
}

/// The certificate that answers a challenge.
fn challenge_certificate(domain: &str, digest: &[u8]) -> anyhow::Result<Arc<CertifiedKey>> {
    let mut params = CertificateParams::new([domain.to_owned()])?;
    params.custom_extensions.push(CustomExtension::new_acme_identifier(digest));
    let pair = new_key()?;
    let key = any_supported_type(&PrivatePkcs8KeyDer::from(pair.serialize_der()).into())?;
    Ok(Arc::new(CertifiedKey::new(vec![params.self_signed(&pair)?.into()], key)))
}

/// What the authority says went wrong.
async fn failure_reason(order: &mut Order) -> anyhow::Result<String> {
    let mut authorizations = order.authorizations();
    while let Some(mut authorization) = authorizations.next().await.transpose()? {
        let challenges = &authorization.refresh().await?.challenges;
        if let Some(problem) = challenges.iter().find_map(|challenge| challenge.error.as_ref()) {
            return Ok(problem.to_string());
        }
    }
    Ok("the authority gave no reason".into())
}
