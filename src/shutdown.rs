//! The steps of a graceful shutdown, and the tasks that it waits for.

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone, Default)]
pub(crate) struct Shutdown {
    /// Another guard has taken over the sockets. If so, this comes before the steps.
    pub replaced: CancellationToken,
    /// The first step: unready, but still serving.
    pub draining: CancellationToken,
    /// The second: no new connections, and no new work.
    pub closing: CancellationToken,
    /// The third: no request waits any longer for its turn, or for its run's result.
    pub ending_waits: CancellationToken,
    pub tasks: TaskTracker,
}

impl Shutdown {
    /// For a listener that serves until the process ends or is replaced, and has tasks of its own.
    pub(crate) fn closing_last(&self) -> Self {
        Self { closing: self.replaced.clone(), tasks: TaskTracker::new(), ..self.clone() }
    }

    /// Whether senders should go elsewhere. After a replacement, the same address serves on.
    pub(crate) fn is_unready(&self) -> bool {
        self.draining.is_cancelled() && !self.replaced.is_cancelled()
    }
}
