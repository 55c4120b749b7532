//! The signals that the guard acts on.

use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::timeout;

pub(super) struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
    /// SIGXFSZ would kill the process. Caught, a limit on file size is a failed write like any other.
    _file_too_large: Signal,
}

impl Signals {
    pub(super) fn catch() -> std::io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
            _file_too_large: signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?,
        })
    }

    /// Waits for a signal: true for HUP, and false for TERM or INT.
    pub(super) async fn asks_for_reload(&mut self) -> bool {
        tokio::select! {
            _ = self.hangup.recv() => true,
            _ = self.terminate.recv() => false,
            _ = self.interrupt.recv() => false,
        }
    }

    /// Waits for TERM or INT.
    pub(super) async fn asks_to_stop(&mut self) {
        while self.asks_for_reload().await {}
    }

    pub(super) async fn has_asked_to_stop(&mut self) -> bool {
        // A signal takes a moment to get from its handler to here.
        timeout(Duration::from_millis(1), self.asks_to_stop()).await.is_ok()
    }

    pub(super) async fn interrupted(&mut self) {
        self.interrupt.recv().await;
    }
}
