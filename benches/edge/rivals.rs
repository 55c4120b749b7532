//! The servers that the guard is compared with. Their configurations are in `benches/peers`.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use tokio::time::sleep;

use crate::process::Process;
use crate::rig::{self, Rig};
use crate::wire::Target;
use crate::{event, floor};

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

/// HAProxy's own default, which is enough for every event but one of 1 MiB.
pub const DEFAULT_BUFFER: usize = 16 << 10;

pub async fn haproxy(rig: &Rig, buffer: usize) -> Result<(Process, Target)> {
    proxy(rig, &[&rig.haproxy, "-db", "-f", "haproxy.cfg"], buffer).await
}

pub async fn nginx(rig: &Rig, config: &str) -> Result<(Process, Target)> {
    proxy(rig, &["nginx", "-p", ".", "-e", "stderr", "-c", config], 0).await
}

pub async fn floor(rig: &Rig) -> Result<(Process, Target)> {
    let ([address], folder) = (rig::free_addresses()?, rig::folder()?);
    fs::write(folder.path().join("tls.pem"), &rig.certificate.pem)?;
    let (this, sink) = (std::env::current_exe()?.display().to_string(), rig.sink.address.to_string());
    let command = [&this, floor::FLAG, &address.to_string(), &sink];
    let process = Process::start(&command, &rig.core, folder, address).await?;
    Ok((process, Target { address, tls: Some(rig.certificate.client("http/1.1")) }))
}

/// The real Hermes, which has no TLS.
pub async fn hermes(rig: &Rig) -> Result<(Process, Target)> {
    let [address] = rig::free_addresses()?;
    let (python, script) =
        (format!("{PROJECT}/.venv/bin/python"), format!("{PROJECT}/scripts/real_hermes.py"));
    let routes =
        json!({ event::route(0): { "secret": event::secret(0), "prompt": "Event", "deliver": "log" } });
    let (routes, port) = (format!("--routes={routes}"), format!("--webhook-port={}", address.port()));
    let command = [&python, &script, &routes, &port, "--api-key=a-key-that-nothing-uses", "--until-eof"];
    let process = Process::start(&command, &rig.core, rig::folder()?, address).await?;
    // It goes on loading modules after it listens, on the core that every server is measured on.
    for _ in 0..60 {
        let before = process.cpu()?;
        sleep(Duration::from_secs(2)).await;
        if process.cpu()? - before < Duration::from_millis(50) {
            return Ok((process, Target::plain(address)));
        }
    }
    bail!("Hermes does not come to rest")
}

/// Such as "HAProxy version 3.4.0; nginx version: nginx/1.22.1".
pub fn versions(rig: &Rig) -> Result<String> {
    let version = |program| -> Result<String> {
        let output =
            Command::new(program).arg("-v").output().with_context(|| format!("cannot run {program}"))?;
        let text = String::from_utf8([output.stdout, output.stderr].concat())?;
        Ok(Vec::from_iter(text.split_whitespace().take(3)).join(" "))
    };
    Ok(format!("{}; {}", version(&*rig.haproxy)?, version("nginx")?))
}

async fn proxy(rig: &Rig, command: &[&str], buffer: usize) -> Result<(Process, Target)> {
    let ([address], folder) = (rig::free_addresses()?, rig::folder()?);
    let pem = folder.path().join("tls.pem");
    fs::write(&pem, &rig.certificate.pem)?;
    let blanks = [
        ("@ADDRESS@", address.to_string()),
        ("@BUFFER@", buffer.to_string()),
        ("@SINK@", rig.sink.address.to_string()),
        ("@PEM@", pem.display().to_string()),
        ("@SECRET@", event::secret(0)),
        ("@SECRET_BASE64@", BASE64_STANDARD.encode(event::secret(0))),
    ];
    for entry in fs::read_dir(Path::new(PROJECT).join("benches/peers"))? {
        let entry = entry?;
        let text = blanks
            .iter()
            .fold(fs::read_to_string(entry.path())?, |text, (blank, value)| text.replace(blank, value));
        fs::write(folder.path().join(entry.file_name()), text)?;
    }
    let process = Process::start(command, &rig.core, folder, address).await?;
    Ok((process, Target { address, tls: Some(rig.certificate.client("http/1.1")) }))
}
