//! What passes from a running guard to the one that replaces it.
//!
//! [`Command::Handover`] changes nothing in the old guard, so the new one may still fail. Only once that
//! serves does it send [`Command::Retire`].

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};

use super::{Command, client};
use crate::transport::Port;

/// The most that Linux passes in one message.
const MAX_DESCRIPTORS: usize = 253;
const SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));
const TIMEOUT: Duration = Duration::from_secs(10);

/// The reply to [`Command::Handover`]. With it come the lock on `state_dir`, and then each listener's socket.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Handover {
    pub process: Process,
    pub store: String,
    pub hermes_has_started: bool,
    pub listeners: Vec<(Port, SocketAddr)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Process {
    pub pid: u32,
    pub user: u32,
    /// Whether systemd, or the like, waits for its notifications.
    pub is_service: bool,
    /// The inode, size and time of its program's file.
    pub program: Option<(u64, u64, i64)>,
}

impl Process {
    pub(crate) fn this() -> Self {
        let program = std::env::current_exe().and_then(std::fs::metadata).ok();
        Self {
            pid: std::process::id(),
            user: rustix::process::geteuid().as_raw(),
            is_service: std::env::var_os("NOTIFY_SOCKET").is_some_and(|socket| !socket.is_empty()),
            program: program.map(|file| (file.ino(), file.len(), file.mtime())),
        }
    }
}

/// `None` if no guard is running.
pub(crate) fn request(state_dir: &Path) -> anyhow::Result<Option<(Handover, Vec<OwnedFd>)>> {
    let Some(mut socket) = client::send(state_dir, &Command::Handover, TIMEOUT)? else { return Ok(None) };
    let mut space = [MaybeUninit::uninit(); SPACE];
    let (mut reply, mut ancillary) = (vec![0], RecvAncillaryBuffer::new(&mut space));
    recvmsg(&socket, &mut [IoSliceMut::new(&mut reply)], &mut ancillary, RecvFlags::empty())
        .context("the running guard did not reply")?;
    let mut descriptors = Vec::new();
    for message in ancillary.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            descriptors.extend(received);
        }
    }
    socket.read_to_end(&mut reply)?;
    let reply: Result<Option<Handover>, String> =
        serde_json::from_slice(&reply).context("the running guard did not reply")?;
    Ok(reply.map_err(|error| anyhow!(error))?.map(|handover| (handover, descriptors)))
}

/// Sends the start of a reply with the descriptors, and returns how many of its bytes that was.
pub(crate) fn send(socket: impl AsFd, reply: &[u8], descriptors: &[OwnedFd]) -> io::Result<usize> {
    let descriptors: Vec<BorrowedFd> = descriptors.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
    Ok(sendmsg(socket, &[IoSlice::new(reply)], &mut ancillary, SendFlags::empty())?)
}

pub(crate) fn retire(state_dir: &Path) -> anyhow::Result<()> {
    client::send(state_dir, &Command::Retire, TIMEOUT)?.map(client::read_reply::<bool>).transpose().map(drop)
}
