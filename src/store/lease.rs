//! A claim on a piece of work, which lapses unless its holder keeps renewing it.

use std::pin::Pin;
use std::sync::LazyLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::{Durability, Result, Store, Txn};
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
        let in_term = txn.now < self.until && self.until <= txn.now + TERM + TERM;
        // Where no other process has the store open, any other holder is dead.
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

/// The holder of a lease that is written in a record.
pub trait LeaseHolder: Clone + Send + Sync + 'static {
    /// Does nothing if the lease has passed to another.
    fn renew(&self, txn: &mut Txn) -> Result<()>;
}

impl Store {
    /// Awaits `task`, and keeps the lease of `holder` live meanwhile.
    pub async fn with_lease<T>(
        &self,
        scope: &str,
        holder: &impl LeaseHolder,
        mut task: Pin<&mut impl Future<Output = T>>,
    ) -> T {
        loop {
            let renewal = async {
                sleep(RENEWAL).await;
                // The term allows for several failures in a row.
                let holder = holder.clone();
                let _ = self.transact(scope, Durability::ProcessCrash, move |txn| holder.renew(txn)).await;
            };
            tokio::select! {
                biased;
                output = &mut task => return output,
                () = renewal => {}
            }
        }
    }
}
