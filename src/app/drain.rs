//! The end of a guard: finishing what is in flight, after a signal or after it has been replaced.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::replace::Holdings;
use super::signals::Signals;
use super::systemd;
use crate::shutdown::Shutdown;
use crate::transport::Limits;

/// Time for a request that stops waiting to be answered, and for a command that has just connected to be read.
const LAST_MOMENT: Duration = Duration::from_millis(500);

pub(super) struct Drain<'a> {
    pub shutdown: &'a Shutdown,
    pub holdings: &'a Holdings,
    pub limits: Limits,
    /// Those of the admin port and the control socket.
    pub operator_tasks: &'a TaskTracker,
}

impl Drain<'_> {
    /// Another INT cuts it short.
    pub(super) async fn run(&self, signals: &mut Signals) {
        if self.shutdown.replaced.is_cancelled() {
            tokio::select! {
                () = self.after_replacement() => return,
                () = signals.asks_to_stop() => {}
            }
        } else {
            systemd::notify("STOPPING=1");
        }
        tokio::select! {
            () = self.after_signal() => {}
            () = signals.interrupted() => tracing::warn!("interrupted while draining"),
        }
    }

    /// Goes unready, gives load balancers `drain_delay` to notice, then finishes what is in flight.
    async fn after_signal(&self) {
        tracing::info!("draining");
        self.shutdown.draining.cancel();
        sleep(self.limits.drain_delay).await;
        self.close();
        self.shutdown.ending_waits.cancel();
        log_end(timeout(self.limits.drain_timeout, self.shutdown.tasks.wait()).await.is_ok());
    }

    /// Nobody waits for this guard to end, so its requests may go on waiting almost to the last.
    async fn after_replacement(&self) {
        tracing::info!("replaced; finishing what is in flight");
        self.shutdown.draining.cancel();
        self.close();
        self.holdings.release_lock();
        self.operator_tasks.close();
        let finished = async || {
            self.shutdown.tasks.wait().await;
            self.operator_tasks.wait().await;
        };
        let _ = timeout(self.limits.replaced_timeout, finished()).await;
        self.shutdown.ending_waits.cancel();
        sleep(LAST_MOMENT).await;
        log_end(timeout(LAST_MOMENT, finished()).await.is_ok());
    }

    fn close(&self) {
        self.shutdown.closing.cancel();
        self.shutdown.tasks.close();
        self.holdings.release_sockets();
    }
}

fn log_end(has_finished: bool) {
    match has_finished {
        true => tracing::info!("stopped"),
        false => tracing::warn!("stopped at drain_timeout, with requests still in flight"),
    }
}
