//! A claim on a piece of work that ends with its holder.

use std::pin::pin;
use std::sync::LazyLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::{Result, Store, Survives, Txn};
use crate::time::Time;

const TERM: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_millis(2500);

static THIS_PROCESS: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Lease {
    process: u64,
    token: u64,
    until: Time,
}

impl Lease {
    pub fn new(txn: &Txn) -> Self {
        Self { process: *THIS_PROCESS, token: fastrand::u64(..), until: txn.now + TERM }
    }

    /// No lease lapses just after an outage, in which its holder could neither renew it nor record
    /// a result.
    pub fn is_live(&self, txn: &Txn) -> bool {
        // One that ends too far ahead was written before the clock stepped back.
        let in_term = txn.now < self.until && self.until <= txn.now + 2 * TERM;
        // A store that is not shared has one process at a time, so any other holder is dead.
        txn.recovering || (in_term && (txn.shared || self.process == *THIS_PROCESS))
    }

    pub fn renew(&mut self, txn: &Txn) {
        self.until = txn.now + TERM;
    }

    pub fn until(&self) -> Time {
        self.until
    }
}

/// The same claim, however often it has been renewed.
impl PartialEq for Lease {
    fn eq(&self, other: &Self) -> bool {
        (self.process, self.token) == (other.process, other.token)
    }
}

/// Paces the looks at a lease that someone else holds, who may be another replica.
pub struct Patience {
    deadline: Instant,
    pause: Duration,
}

impl Patience {
    pub fn until(deadline: Instant) -> Self {
        Self { deadline, pause: Duration::from_millis(5) }
    }

    /// Returns whether to look again.
    pub async fn wait(&mut self) -> bool {
        sleep(self.pause).await;
        self.pause = (self.pause * 2).min(Duration::from_millis(250));
        Instant::now() < self.deadline
    }
}

impl Store {
    /// Awaits `task`, calling `renew` often enough to keep a lease live meanwhile.
    pub async fn renewing<T>(
        &self,
        scope: &str,
        renew: impl Fn(&mut Txn) -> Result<()> + Clone + Send + Sync + 'static,
        task: impl Future<Output = T>,
    ) -> T {
        let mut task = pin!(task);
        loop {
            let renewal = async {
                sleep(RENEWAL).await;
                // The term allows for several failures in a row.
                let _ = self.transact(scope, Survives::Kill, renew.clone()).await;
            };
            tokio::select! {
                biased;
                output = &mut task => return output,
                () = renewal => {}
            }
        }
    }
}
