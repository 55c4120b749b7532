//! `notify`

use std::path::Path;

use anyhow::{Context, anyhow};

use super::output::print;
use crate::config::Config;
use crate::control::{self, Command};
use crate::hermes::client::HermesClient;
use crate::notify::{self, Message};
use crate::runtime::block_on;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Send a test message
    #[arg(long, required = true)]
    test: bool,
}

pub(super) fn run(file: &Path) -> anyhow::Result<()> {
    send(file).context("the test was not sent")?;
    print("sent a test notification");
    Ok(())
}

/// The running guard sends it, since its network and secrets are the ones that count.
fn send(file: &Path) -> anyhow::Result<()> {
    if control::request_if_running::<bool>(file, &Command::TestNotification)?.is_some() {
        return Ok(());
    }
    let config = Config::load(file)?;
    let sent = block_on(async { notify::send(&config, &HermesClient::default(), &Message::test()).await })?;
    sent.map_err(|cause| anyhow!(cause))
}
