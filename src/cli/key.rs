//! `key`

use anyhow::anyhow;

/// 256 bits from the system's generator, in a form that needs no quoting anywhere.
pub(super) fn generate() -> anyhow::Result<String> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| anyhow!("the system has no random numbers to give"))?;
    Ok(hex::encode(bytes))
}
