//! Files that are written whole or not at all.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, chown, fchown};
use std::path::{Path, PathBuf};

use anyhow::Context;

pub(in crate::cli) fn replace(
    path: &Path,
    content: &[u8],
    mode: u32,
    group: Option<u32>,
) -> anyhow::Result<()> {
    let draft = hidden(path, "new");
    let write = || -> io::Result<()> {
        // A draft that is there already may have another mode, or be a link.
        let _ = fs::remove_file(&draft);
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
        file.write_all(content)?;
        fchown(&file, None, group)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        File::open(folder_of(path))?.sync_all()
    };
    let written = write().inspect_err(|_| drop(fs::remove_file(&draft)));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Keeps the file's mode and group, and any link to it.
pub(super) fn rewrite(path: &Path, text: &str) -> anyhow::Result<()> {
    let path = if path.is_symlink() { path.canonicalize()? } else { path.to_owned() };
    let file = path.metadata()?;
    replace(&path, text.as_bytes(), file.mode() & 0o777, Some(file.gid()))
}

/// Makes the folder and those above it, where they are missing.
pub(in crate::cli) fn make_folders(dir: &Path, mode: u32, group: Option<u32>) -> anyhow::Result<()> {
    if dir.is_dir() {
        return Ok(());
    }
    make_folders(folder_of(dir), mode, group)?;
    let make = || {
        fs::DirBuilder::new().mode(0o700).create(dir)?;
        chown(dir, None, group)?;
        fs::set_permissions(dir, Permissions::from_mode(mode))
    };
    make().with_context(|| format!("cannot make {}", dir.display()))
}

pub(in crate::cli) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// `.NAME.EXTENSION` beside it. No route's name begins with a dot.
pub(super) fn hidden(path: &Path, extension: &str) -> PathBuf {
    let mut name = OsString::from(".");
    name.push(path.file_name().unwrap_or_default());
    path.with_file_name(name).with_added_extension(extension)
}
