//! `sync`

use std::path::Path;

#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(_: &Path, _: &Args) -> anyhow::Result<()> {
    anyhow::bail!("sync is not built yet")
}
