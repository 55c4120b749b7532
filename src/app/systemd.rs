//! `sd_notify`: tells the service manager, if there is one, that the guard is ready or stopping.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};

/// `state` is a line of the protocol, such as `READY=1`.
pub(super) fn notify(state: &str) {
    let Some(socket) = std::env::var_os("NOTIFY_SOCKET").filter(|socket| !socket.is_empty()) else { return };
    if let Err(error) = send(&socket, state) {
        tracing::warn!(state, socket = %socket.display(), %error, "cannot notify the service manager");
    }
}

fn send(name: &OsStr, state: &str) -> io::Result<usize> {
    // `@` stands for the zero byte that begins an abstract socket's name.
    let address = match name.as_bytes().strip_prefix(b"@") {
        Some(name) => SockAddr::unix(OsStr::from_bytes(&[b"\0", name].concat()))?,
        None => SockAddr::unix(name)?,
    };
    let socket = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
    socket.set_write_timeout(Some(Duration::from_secs(1)))?;
    socket.send_to(format!("{state}\n").as_bytes(), &address)
}
