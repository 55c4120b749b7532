//! Deadlines for steps that seldom wait.

use std::pin::Pin;
use std::time::Duration;

/// Awaits `task`, or returns `None` once it has waited for `duration`.
///
/// Unlike Tokio's `timeout`, it makes no timer and reads no clock for a task that is ready at once. The task
/// is pinned by the caller, or each wrapper around it would hold another copy.
pub(super) async fn within<T>(duration: Duration, task: Pin<&mut impl Future<Output = T>>) -> Option<T> {
    tokio::select! {
        biased;
        output = task => Some(output),
        () = async { tokio::time::sleep(duration).await } => None,
    }
}
