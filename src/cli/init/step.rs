//! One step of `init --system`, which can be shown or taken.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};

use super::report::Report;
use super::system::{STATE_DIR, USER};
use crate::cli::SYSTEM_CONFIG;
use crate::cli::output::printable;
use crate::cli::sync::record::Record;
use crate::cli::sync::rights::Account;
use crate::cli::sync::{self, copies, disk};

pub(super) enum Step {
    /// A program and its arguments, split at spaces. No shell reads it.
    Run(String),
    /// Writes the configuration, as yet with no routes.
    Configure(String),
    Sync {
        home: PathBuf,
        routes: Vec<String>,
    },
    CopyProgram {
        from: PathBuf,
        to: &'static str,
    },
    /// A file for systemd.
    Write {
        path: PathBuf,
        text: String,
    },
}

impl Step {
    /// With `in_full`, each file's text follows.
    pub(super) fn describe(&self, in_full: bool) -> String {
        let (line, text) = match self {
            Self::Run(command) => (format!("run {command}"), None),
            Self::Configure(text) => {
                (format!("write {SYSTEM_CONFIG}, for the group {USER} to read"), Some(text))
            }
            Self::Sync { routes, .. } if routes.is_empty() => {
                ("sync: Hermes has no routes to add yet".into(), None)
            }
            Self::Sync { routes, .. } => {
                let folder = Path::new(SYSTEM_CONFIG).with_file_name(copies::FOLDER);
                (
                    format!(
                        "sync the routes {}, with their secrets copied to {}",
                        routes.join(", "),
                        folder.display()
                    ),
                    None,
                )
            }
            Self::CopyProgram { from, to } => (format!("copy {} to {to}", from.display()), None),
            Self::Write { path, text } => (format!("write {}", path.display()), Some(text)),
        };
        let shown = if in_full { text } else { None };
        let lines = shown.into_iter().flat_map(|text| text.lines());
        lines.fold(printable(&line), |all, line| all + format!("\n    | {line}").trim_end())
    }

    pub(super) fn take(&self, report: &mut Report) -> anyhow::Result<()> {
        let config = Path::new(SYSTEM_CONFIG);
        match self {
            Self::Run(command) => run(command),
            Self::Configure(text) => {
                let account = Account::find(USER).with_context(|| format!("there is no user {USER}"))?;
                // An earlier configuration's record would have its routes pass for deleted ones.
                Record::default().write(config)?;
                disk::replace(config, text.as_bytes(), 0o640, Some(account.gid))
            }
            Self::Sync { home, .. } => {
                report.left_out = sync::sync(config, Path::new(STATE_DIR), home, &[], false)?.left_out;
                Ok(())
            }
            Self::CopyProgram { from, to } => {
                let program = fs::read(from).with_context(|| format!("cannot read {}", from.display()))?;
                write(Path::new(to), &program, 0o755)
            }
            Self::Write { path, text } => write(path, text.as_bytes(), 0o644),
        }
    }
}

fn write(path: &Path, content: &[u8], mode: u32) -> anyhow::Result<()> {
    disk::make_folders(disk::folder_of(path), 0o755, None)?;
    disk::replace(path, content, mode, None)
}

fn run(command: &str) -> anyhow::Result<()> {
    let (program, arguments) = command.split_once(' ').unwrap_or((command, ""));
    let output = Command::new(program).args(arguments.split_whitespace()).output();
    let output = output.with_context(|| format!("cannot run `{command}`"))?;
    ensure!(
        output.status.success(),
        "`{command}` failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}
