//! Deadlines for steps that seldom wait.

use std::pin::Pin;
use std::time::Duration;

use tokio::task::coop::unconstrained;
use tokio::time::sleep;

/// Awaits `task`, or returns `None` once it has waited for `duration`.
///
/// Unlike Tokio's `timeout`, it makes no timer and reads no clock for a task that is ready at once. The task
/// is pinned by the caller, or each wrapper around it would hold another copy.
pub(super) async fn within<T>(duration: Duration, task: Pin<&mut impl Future<Output = T>>) -> Option<T> {
    tokio::select! {
        biased;
        output = task => Some(output),
        // Unconstrained, or a task that always spends its whole budget would never time out.
        () = async { unconstrained(sleep(duration)).await } => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_is_always_busy_times_out_too() {
        let busy = std::pin::pin!(async {
            for _ in 0..100_000_000 {
                tokio::task::coop::consume_budget().await;
            }
        });
        assert_eq!(within(Duration::from_millis(1), busy).await, None);
    }
}
