//! The two steps of a graceful shutdown, and the tasks that it waits for.

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone, Default)]
pub(crate) struct Shutdown {
    /// The first step: unready, but still serving.
    pub draining: CancellationToken,
    /// The second: no new connections, and no new work.
    pub closing: CancellationToken,
    pub tasks: TaskTracker,
}

impl Shutdown {
    /// For a listener that serves until the process ends, and that nothing waits for.
    pub(crate) fn never_closing(&self) -> Self {
        Self { draining: self.draining.clone(), ..Self::default() }
    }
}
