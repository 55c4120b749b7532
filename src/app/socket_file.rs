//! The control socket's file.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::Context;
use socket2::{Domain, SockAddr, Type};
use tokio::net::UnixListener;
use tokio_util::sync::CancellationToken;

use crate::control::{SOCKET, at_socket};

const BACKLOG: i32 = 1024;

/// It is made under another name, so that a guard which is being replaced keeps its own until this one
/// serves. Dropping it removes it.
pub(super) struct SocketFile {
    path: PathBuf,
    /// Whether it is at [`SOCKET`].
    is_published: bool,
    /// The file is then the successor's.
    replaced: CancellationToken,
}

impl SocketFile {
    pub(super) fn bind(
        state_dir: &Path,
        replaced: CancellationToken,
    ) -> anyhow::Result<(Self, UnixListener)> {
        let path = state_dir.join(SOCKET);
        // Only one guard starts at a time, so one that is there already was left by a crash.
        let _ = fs::remove_file(draft(&path));
        let listener = at_socket(state_dir, |path| bind_private(&draft(path)))
            .with_context(|| format!("cannot make {}", path.display()))?;
        Ok((Self { path, is_published: false, replaced }, listener))
    }

    pub(super) fn publish(&mut self) -> io::Result<()> {
        fs::rename(draft(&self.path), &self.path)?;
        self.is_published = true;
        Ok(())
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if !self.replaced.is_cancelled() {
            let _ = fs::remove_file(if self.is_published { self.path.clone() } else { draft(&self.path) });
        }
    }
}

fn draft(socket: &Path) -> PathBuf {
    socket.with_extension("new")
}

/// The mode is set before the socket listens, so that nobody else can connect meanwhile.
fn bind_private(path: &Path) -> io::Result<UnixListener> {
    let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
    socket.listen(BACKLOG)?;
    socket.set_nonblocking(true)?;
    UnixListener::from_std(socket.into())
}
