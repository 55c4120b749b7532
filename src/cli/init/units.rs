//! The steps that install the program and the systemd units, and start them.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, ensure};

use super::step::Step;
use crate::cli::sync::{disk, rights};
use crate::hermes::home::Home;

const UNITS: [(&str, &str); 4] = [
    ("hermes-guard.service", include_str!("../../../conf/systemd/hermes-guard.service")),
    ("hermes-guard-sync.service", include_str!("../../../conf/systemd/hermes-guard-sync.service")),
    ("hermes-guard-sync.path", include_str!("../../../conf/systemd/hermes-guard-sync.path")),
    (
        "hermes-guard-sync-delay.service",
        include_str!("../../../conf/systemd/hermes-guard-sync-delay.service"),
    ),
];
const PROGRAM: &str = "/usr/local/bin/hermes-guard";
const UNIT_DIR: &str = "/etc/systemd/system";
const PACKAGE_PROGRAM: &str = "/usr/bin/hermes-guard";
const PACKAGE_UNIT_DIRS: [&str; 2] = ["/usr/lib/systemd/system", "/lib/systemd/system"];

const START: [&str; 5] = [
    "systemctl daemon-reload",
    "systemctl enable hermes-guard.service hermes-guard-sync.service hermes-guard-sync.path",
    "systemctl restart hermes-guard-sync.path",
    // For what changed before anything was watching.
    "systemctl start hermes-guard-sync.service",
    "systemctl reload-or-restart hermes-guard.service",
];

pub(super) fn install(home: &Home, notes: &mut Vec<String>) -> anyhow::Result<Vec<Step>> {
    let is_packaged = |unit: &str| {
        Path::new(PACKAGE_PROGRAM).exists()
            && PACKAGE_UNIT_DIRS.iter().any(|dir| Path::new(dir).join(unit).exists())
    };
    let has_package = is_packaged("hermes-guard.service");
    let program = if has_package { PACKAGE_PROGRAM } else { PROGRAM };
    let mut steps = if has_package { Vec::new() } else { Vec::from_iter(copy_program()?) };
    for (unit, text) in UNITS {
        let path = Path::new(UNIT_DIR).join(unit);
        if !is_packaged(unit) {
            steps.push(Step::Write { path, text: text.replace(PROGRAM, program) });
        } else if path.exists() {
            notes.push(format!("{} is used in place of the package's unit; remove it.", path.display()));
        }
    }
    let path = Path::new(UNIT_DIR).join("hermes-guard-sync.path.d/hermes.conf");
    steps.push(Step::Write { path, text: watch(home)? });
    steps.extend(START.map(|command| Step::Run(command.into())));
    Ok(steps)
}

/// Root runs the program at each sync, so no other user may be able to change it.
fn copy_program() -> anyhow::Result<Option<Step>> {
    let (from, to) = (std::env::current_exe()?.canonicalize()?, Path::new(PROGRAM));
    let folder = disk::folder_of(to).ancestors().find(|dir| dir.exists()).unwrap_or(to);
    let owner = rights::owner(folder)?;
    ensure!(
        owner == 0,
        "user {owner} can change {}, from which root would run the guard; give it to root",
        folder.display()
    );
    let is_in_place = from == to && rights::owner(to).is_ok_and(|owner| owner == 0);
    Ok((!is_in_place).then_some(Step::CopyProgram { from, to: PROGRAM }))
}

/// The drop-in that names Hermes's folders. It cannot name the files: while one of them is missing, systemd
/// starts every watch anew at each event in its folder, and drops the changes that it has yet to read.
fn watch(home: &Home) -> anyhow::Result<String> {
    let files = Home::files_that_may_count(&home.dir);
    let mut text = String::from("[Path]\n");
    for dir in BTreeSet::from_iter(files.iter().map(|file| disk::folder_of(file))) {
        let is_plain = |path: &&str| {
            !path.contains(|c: char| c.is_control() || c == '\\')
                && !path.contains("/..")
                && path.trim() == *path
        };
        let path = dir.to_str().filter(is_plain);
        let path = path
            .with_context(|| format!("systemd cannot watch {dir:?}; give Hermes's home by a plainer path"))?;
        text += &format!("PathChanged={}\n", path.replace('%', "%%"));
    }
    Ok(text)
}
