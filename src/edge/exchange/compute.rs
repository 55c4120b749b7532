//! Work that takes as long as its body is large, kept off the runtime's threads.

use http::HeaderMap;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::{Exchange, unless_shed};
use crate::outcome::{Outcome, Refusal};

/// Memory for the copies that such work makes and drops again. It is apart from `buffer_memory`,
/// which a body need only fit once.
static SCRATCH: Semaphore = Semaphore::const_new(64 << 20);
/// The most of it that one job takes: a huge one runs with no other like it, but beside small ones.
const MOST_SCRATCH: u32 = 48 << 20;
/// A job's copies come to about this many times its body.
const COPIES: usize = 3;
/// What takes about a millisecond at most.
const QUICK_HASH: usize = 1 << 20;
const QUICK_PARSE: usize = 64 << 10;

/// What is to be done, to how many bytes.
#[derive(Clone, Copy)]
pub enum Work {
    Hash(usize),
    Parse(usize),
}

impl Exchange {
    /// Runs `job` on the request's headers: in place if it is quick, and else on another thread, in
    /// its tenant's turn. The caller must [`Self::hold`] what it keeps.
    pub async fn compute<T: Send + 'static>(
        &mut self,
        work: Work,
        job: impl FnOnce(&HeaderMap) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        match work {
            Work::Hash(..=QUICK_HASH) | Work::Parse(..=QUICK_PARSE) => job(self.headers()),
            Work::Hash(size) | Work::Parse(size) => Box::pin(self.offload(size, job)).await,
        }
    }

    async fn offload<T: Send + 'static>(
        &mut self,
        size: usize,
        job: impl FnOnce(&HeaderMap) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let turn = self.turn().await?;
        let copies = u32::try_from(size.saturating_mul(COPIES)).unwrap_or(u32::MAX).min(MOST_SCRATCH);
        let scratch = unless_shed(self.memory.clone(), SCRATCH.acquire_many(copies)).await?;
        let headers = self.headers().clone();
        // The permits go with the job, which runs to its end even if this request is dropped.
        let finished = spawn_blocking(move || (job(&headers), turn, scratch)).await;
        finished.map_err(|_| Outcome::Overloaded.because("reading the body was cut short"))?.0
    }
}
