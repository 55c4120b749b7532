//! A server that the benchmark started, and what the kernel says it has used.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::time::sleep;

/// `USER_HZ`, the unit of `/proc/PID/stat`.
const TICK: Duration = Duration::from_millis(10);
const START_TIMEOUT: Duration = Duration::from_secs(240);

/// Stopped when dropped.
pub struct Process {
    child: Child,
    folder: TempDir,
}

impl Process {
    /// Runs `command` in `folder`, on `core`, with its output in a file there.
    /// Returns once it listens at `address`.
    pub async fn start(command: &[&str], core: &str, folder: TempDir, address: SocketAddr) -> Result<Self> {
        let log = File::create(folder.path().join("log"))?;
        let child = Command::new("taskset")
            .args(["--cpu-list", core])
            .args(command)
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        let (mut process, started) = (Self { child, folder }, Instant::now());
        while TcpStream::connect(address).await.is_err() {
            if process.child.try_wait()?.is_some() || started.elapsed() > START_TIMEOUT {
                bail!("{} did not start:\n{}", command[0], fs::read_to_string(process.folder().join("log"))?);
            }
            sleep(Duration::from_millis(10)).await;
        }
        Ok(process)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// User and system time so far, of all its threads and descendants.
    pub fn cpu(&self) -> Result<Duration> {
        let all: Vec<_> =
            fs::read_dir("/proc")?.filter_map(|entry| Stat::read(&entry.ok()?.path())).collect();
        let (mut family, mut ticks) = (vec![self.id()], 0);
        while let Some(id) = family.pop() {
            ticks += all.iter().filter(|stat| stat.id == id).map(|stat| stat.ticks).sum::<u32>();
            family.extend(all.iter().filter(|stat| stat.parent == id).map(|stat| stat.id));
        }
        Ok(TICK * ticks)
    }

    pub fn resident_mib(&self) -> Result<f64> {
        self.mib("VmRSS")
    }

    pub fn peak_resident_mib(&self) -> Result<f64> {
        self.mib("VmHWM")
    }

    fn mib(&self, name: &str) -> Result<f64> {
        let kib = field(&format!("/proc/{}/status", self.id()), name)?;
        Ok(kib.trim_end_matches(" kB").parse::<f64>()? / 1024.0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            // Not KILL at first: the script that runs Hermes has a gateway to stop.
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
            let asked = Instant::now();
            while matches!(self.child.try_wait(), Ok(None)) && asked.elapsed() < Duration::from_secs(20) {
                std::thread::sleep(Duration::from_millis(5));
            }
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

struct Stat {
    id: u32,
    parent: u32,
    /// With those of children that have ended.
    ticks: u32,
}

impl Stat {
    fn read(folder: &Path) -> Option<Self> {
        let id = folder.file_name()?.to_str()?.parse().ok()?;
        let text = fs::read_to_string(folder.join("stat")).ok()?;
        let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
        let ticks = fields.get(11..15)?.iter().map(|ticks| ticks.parse::<u32>().ok()).sum::<Option<_>>()?;
        Some(Self { id, parent: fields[1].parse().ok()?, ticks })
    }
}

/// The value on a file's first `name: value` line.
pub fn field(file: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {file}"))?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.trim_start().strip_prefix(':'));
    Ok(value.with_context(|| format!("{file} has no {name}"))?.trim().into())
}
