//! Work that takes as long as its body is large, kept off the runtime's threads.

use http::HeaderMap;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::{Exchange, unless_shed};
use crate::outcome::{Outcome, Refusal};

/// Parsing makes temporary copies of a body, which `buffer_memory` does not count. These semaphores
/// bound the copies instead. There are two, so that a small job never waits for a large one.
static SMALL_JOBS: Semaphore = Semaphore::const_new(4);
static LARGE_JOBS: Semaphore = Semaphore::const_new(1);
const SMALL_JOB: usize = 1 << 20;
/// Work up to these sizes takes about a millisecond at most, and so runs on the runtime's thread.
const QUICK_HASH: usize = 1 << 20;
const QUICK_PARSE: usize = 64 << 10;

/// The kind of a job, and the size of its input in bytes.
#[derive(Clone, Copy)]
pub(crate) enum Work {
    Hash(usize),
    Parse(usize),
}

impl Exchange {
    /// Runs `job` on the request's headers: inline if it is quick, and otherwise on a blocking thread,
    /// one at a time for each tenant. The caller must [`Self::hold`] the memory of what `job` returns.
    pub(crate) async fn compute<T: Send + 'static>(
        &mut self,
        work: Work,
        job: impl FnOnce(&HeaderMap) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        match work {
            Work::Hash(..=QUICK_HASH) | Work::Parse(..=QUICK_PARSE) => job(self.headers()),
            Work::Hash(_) | Work::Parse(..=SMALL_JOB) => Box::pin(self.offload(&SMALL_JOBS, job)).await,
            Work::Parse(_) => Box::pin(self.offload(&LARGE_JOBS, job)).await,
        }
    }

    async fn offload<T: Send + 'static>(
        &mut self,
        jobs: &'static Semaphore,
        job: impl FnOnce(&HeaderMap) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let tenant_lock = self.lock_tenant().await?;
        let permit = unless_shed(self.memory.clone(), jobs.acquire()).await?;
        let headers = self.headers().clone();
        // The permits go with the job, which runs to its end even if this request is dropped.
        let finished = spawn_blocking(move || (job(&headers), tenant_lock, permit)).await;
        let (result, _tenant_lock, _permit) =
            finished.map_err(|_| Outcome::Overloaded.log_detail("reading the body was cut short"))?;
        result
    }
}
