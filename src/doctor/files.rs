//! Who can read or change the files, and how long the certificate has left.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::{Finding, problem, warning};
use crate::config::Config;
use crate::control::Status;
use crate::hermes::home::Home;
use crate::time::Time;
use crate::tls::{self, Tls};

/// A group may read, since that is how a file is shared with the guard's user.
pub(super) fn permissions(config: &Config, home: Option<&Home>) -> Vec<Finding> {
    let hermes_files = home.map(|home| Home::files(&home.dir));
    let secret = config.origin.secret_files.iter().chain(hermes_files.iter().flatten());
    let readable = secret.filter(|path| mode(path) & 0o006 != 0).map(|path| {
        problem(
            "permissions",
            format!("{} holds secrets, and is open to every user", path.display()),
            format!("chmod o-rwx {}", path.display()),
        )
    });
    let file = &config.origin.file;
    let writable = (mode(file) & 0o002 != 0).then(|| {
        problem(
            "permissions",
            format!("every user can change {}", file.display()),
            format!("chmod o-w {}", file.display()),
        )
    });
    readable.chain(writable).chain(state_dir(&config.state_dir)).collect()
}

/// The guard's files are private by themselves, but whoever can write to the folder can replace them.
fn state_dir(dir: &Path) -> Option<Finding> {
    let fix = format!("chmod o-rwx {}", dir.display());
    match mode(dir) {
        mode if mode & 0o002 != 0 => {
            Some(problem("permissions", format!("every user can change {}", dir.display()), fix))
        }
        mode if mode & 0o004 != 0 => {
            Some(warning("permissions", format!("every user can list {}", dir.display()), fix))
        }
        _ => None,
    }
}

pub(super) fn certificate(config: &Config) -> Option<Finding> {
    let fix = match config.listen.tls {
        Tls::Off => return None,
        Tls::SelfSigned => {
            format!("delete {}, and reload", config.state_dir.join(tls::SELF_SIGNED).display())
        }
        Tls::Files(_) => "renew it; the guard takes up the new files by itself".into(),
        Tls::Acme(_) => {
            "run the guard where port 443 of each domain reaches it; its log says why an order fails".into()
        }
    };
    let Some(life) = tls::configured(&config.tls()).as_deref().and_then(tls::validity) else {
        return matches!(config.listen.tls, Tls::Acme(_))
            .then(|| problem("certificate", "ACME has issued no certificate yet", fix));
    };
    let now = Time::now();
    let tense = if life.end <= now { "expired" } else { "expires" };
    tls::is_near_expiry(&life, now)
        .then(|| problem("certificate", format!("the certificate {tense} at {}", life.end), fix))
}

/// What ACME has yet to issue, or to save.
pub(super) fn acme(config: &Config, running: Option<&Status>) -> Vec<Finding> {
    let Tls::Acme(acme) = &config.listen.tls else { return Vec::new() };
    let missing = tls::stored(acme, &config.tls()).map(|issued| issued.missing(acme)).unwrap_or_default();
    let missing = missing.iter().map(|domain| {
        let fix = "have its port 443 reach the guard, or remove it from `domains`; `status` says why an order fails";
        problem("certificate", format!("the certificate is not good for {domain}"), fix)
    });
    let unsaved = running.into_iter().flat_map(|status| &status.acme_unsaved_files).map(|file| {
        problem(
            "certificate",
            format!("the guard cannot write {file}"),
            "mend state_dir before the guard restarts",
        )
    });
    missing.chain(unsaved).collect()
}

fn mode(path: &Path) -> u32 {
    path.metadata().map_or(0, |file| file.permissions().mode())
}
