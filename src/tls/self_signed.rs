//! The self-signed certificate. It is kept, so that a sender can pin it.

use std::fs;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use anyhow::{Context, anyhow};
use rcgen::KeyPair;
use rustls::client::verify_server_name;
use rustls::pki_types::ServerName;
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;

use super::{SELF_SIGNED, Settings, certified_key, new_key};
use crate::state_dir;
use crate::time::Time;
use crate::units::days;

const KEY: &str = "self-signed.key";

/// One that lacks a name which the operator has asked for is made anew, on the same key.
pub(super) fn load_or_make(settings: &Settings) -> anyhow::Result<Arc<CertifiedKey>> {
    let (chain, key) = (settings.state_dir.join(SELF_SIGNED), settings.state_dir.join(KEY));
    if !chain.exists() {
        let pair = new_key()?;
        // The key first: the certificate's presence says that both are whole.
        state_dir::write(&key, pair.serialize_pem().as_bytes())?;
        return make(settings, &pair);
    }
    let kept = load(settings)?;
    let Some(missing) = settings.required_names.iter().find(|name| !is_for(&kept, name)) else {
        return Ok(kept);
    };
    let made = make(settings, &KeyPair::from_pem(&fs::read_to_string(key)?)?)?;
    tracing::warn!(
        name = %missing,
        file = %chain.display(),
        fix = "give the new file to each sender that trusts the old one",
        "the self-signed certificate is made anew, for one more name"
    );
    Ok(made)
}

pub(super) fn load(settings: &Settings) -> anyhow::Result<Arc<CertifiedKey>> {
    let (chain, key) = (settings.state_dir.join(SELF_SIGNED), settings.state_dir.join(KEY));
    certified_key(&fs::read(&chain)?, &fs::read(&key)?)
        .map_err(|cause| anyhow!("{cause}; delete {} to have a new one made", chain.display()))
}

fn is_for(certificate: &CertifiedKey, name: &str) -> bool {
    let leaf = certificate.cert.first().and_then(|leaf| ParsedCertificate::try_from(leaf).ok());
    leaf.zip(ServerName::try_from(name).ok())
        .is_none_or(|(leaf, name)| verify_server_name(&leaf, &name).is_ok())
}

fn make(settings: &Settings, pair: &KeyPair) -> anyhow::Result<Arc<CertifiedKey>> {
    let mut params = rcgen::CertificateParams::new(settings.host_names.clone())?;
    params.distinguished_name.push(rcgen::DnType::CommonName, "hermes-guard");
    // By default it would come from the key, and browsers refuse two certificates with one number.
    params.serial_number = Some(fastrand::u64(1..).into());
    let system_time = |time: Time| {
        UNIX_EPOCH.checked_add(time.since(Time::from_secs(0))).context("the clock is out of range")
    };
    // A day early, for a sender whose clock is behind.
    let not_before = Time::now() - days(1);
    params.not_before = system_time(not_before)?.into();
    params.not_after = system_time(not_before + days(3650))?.into();
    state_dir::write(&settings.state_dir.join(SELF_SIGNED), params.self_signed(pair)?.pem().as_bytes())?;
    load(settings)
}
