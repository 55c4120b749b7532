//! `health`

use std::path::Path;
use std::time::Duration;

use anyhow::Context;

use crate::config::ControlPaths;
use crate::transport::reachable;

pub(super) fn run(file: &Path) -> anyhow::Result<()> {
    let url = format!("http://{}/healthz", reachable(ControlPaths::load(file)?.admin));
    let client = reqwest::blocking::Client::builder()
        .tls_certs_only([])
        .no_proxy()
        .timeout(Duration::from_secs(3))
        .build()?;
    client
        .get(&url)
        .send()
        .and_then(|answer| answer.error_for_status())
        .context("the guard is not healthy")?;
    super::print("ok");
    Ok(())
}
