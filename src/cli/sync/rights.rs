//! Whose rights root takes on before it follows a path that another user can change.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use rustix::process::geteuid;

use crate::state_dir::Owner;

const NO_GROUP: u32 = 65534;

/// A user, as the system's database has it.
pub(in crate::cli) struct Account {
    pub gid: u32,
    pub home: PathBuf,
}

/// Runs `work` as the user who decides where `path` leads. For any user but root, that changes nothing.
pub(super) fn as_owner_of<T: Send>(
    path: &Path,
    work: impl FnOnce() -> anyhow::Result<T> + Send,
) -> anyhow::Result<T> {
    if !geteuid().is_root() {
        return work();
    }
    match owner(path)? {
        0 => work(),
        // Not the group of the user's files, of which the user need not be a member.
        uid => {
            let gid = Account::find(&uid.to_string()).map_or(NO_GROUP, |account| account.gid);
            Owner::user(uid, gid)
                .run(work)
                .with_context(|| format!("as user {uid}, who can change {}", path.display()))
        }
    }
}

/// The user who owns some part of the path, and so can make it lead anywhere. Root if it is all root's.
///
/// The owner of what the path leads to says nothing: a link to a folder of root's would make it root.
pub(in crate::cli) fn owner(path: &Path) -> anyhow::Result<u32> {
    let cannot_open = || format!("cannot open {}", path.display());
    // Fails on a loop of links.
    path.metadata().with_context(cannot_open)?;
    let absolute = std::path::absolute(path)?;
    let mut rest = absolute.components();
    let (mut at, mut uid, mut shared) = (PathBuf::new(), 0, None);
    while let Some(part) = rest.next() {
        at.push(part);
        let file = at.symlink_metadata().with_context(cannot_open)?;
        ensure!(
            uid == 0 || [0, uid].contains(&file.uid()),
            "{} belongs to user {}, but user {uid} can replace it; give both to one user",
            at.display(),
            file.uid()
        );
        uid = uid.max(file.uid());
        if file.is_symlink() && uid == 0 && shared.is_none() {
            let mut target = at.with_file_name(at.read_link()?);
            target.extend(rest);
            return owner(&target);
        } else if file.is_symlink() {
            break;
        }
        let others = if file.gid() == 0 { 0o002 } else { 0o022 };
        // In a sticky folder, such as /tmp, others can add names but not replace the next one.
        let is_sticky = file.mode() & 0o1000 != 0 && !rest.as_path().as_os_str().is_empty();
        if file.mode() & others != 0 && !is_sticky {
            shared = Some(at.clone());
        }
    }
    match shared {
        Some(at) if uid == 0 => anyhow::bail!(
            "{} is root's, but other users can write to it; give it to one user, or run `chmod go-w` on it",
            at.display()
        ),
        _ => Ok(uid),
    }
}

impl Account {
    /// By name or number.
    pub(in crate::cli) fn find(user: &str) -> Option<Self> {
        let output = Command::new("getent").args(["passwd", "--", user]).output().ok()?;
        let line = String::from_utf8(output.stdout).ok()?;
        let [_, _, _, gid, _, home, _] = *Vec::from_iter(line.trim_end().split(':')) else { return None };
        Some(Self { gid: gid.parse().ok()?, home: home.into() })
    }
}
