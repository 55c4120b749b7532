//! What every scenario stands on: two cores, a certificate and a stand-in for Hermes.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;

use crate::process;
use crate::sink::Sink;
use crate::tls::Certificate;

pub struct Rig {
    pub binary: PathBuf,
    pub haproxy: String,
    pub sink: Sink,
    pub certificate: Certificate,
    /// For what is measured.
    pub core: String,
    /// For this process, which is the load and the sink.
    pub load_core: String,
    quick: bool,
}

impl Rig {
    pub async fn new(binary: PathBuf, haproxy: String, quick: bool) -> Result<Self> {
        let allowed = process::field("/proc/self/status", "Cpus_allowed_list")?;
        let mut cores = allowed.split([',', '-']);
        let (ours, theirs) = cores.next().zip(cores.next_back()).context("this needs two cores")?;
        let pinned = Command::new("taskset")
            .args(["--all-tasks", "--cpu-list", "--pid", ours, &std::process::id().to_string()])
            .stdout(Stdio::null())
            .status();
        ensure!(pinned.context("cannot run taskset")?.success(), "cannot keep to core {ours}");

        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        let (sink, certificate) = (Sink::start().await?, Certificate::generate()?);
        Ok(Self { binary, haproxy, sink, certificate, core: theirs.into(), load_core: ours.into(), quick })
    }

    /// `full`, unless the run is a quick one.
    pub fn sized<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }

    pub fn describe(&self) -> Result<String> {
        let processor =
            process::field("/proc/cpuinfo", "model name").unwrap_or_else(|_| "A processor".into());
        let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
        let quick = self.sized("", " A quick run: the figures are rough.");
        let debug = if cfg!(debug_assertions) { " A debug build." } else { "" };
        Ok(format!("{processor}, Linux {}.{quick}{debug}", kernel.trim()))
    }
}

/// Under `target`, because the system's temporary folder may be in memory, where a sync is free.
pub fn folder() -> Result<TempDir> {
    Ok(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?)
}

pub fn free_addresses<const N: usize>() -> Result<[SocketAddr; N]> {
    let mut addresses = [SocketAddr::from((Ipv4Addr::LOCALHOST, 0)); N];
    let mut held = Vec::new();
    for address in &mut addresses {
        let listener = TcpListener::bind(*address)?;
        *address = listener.local_addr()?;
        held.push(listener);
    }
    Ok(addresses)
}
