//! A request's memory, and its protection from being shed.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::Exchange;
use crate::outcome::{Outcome, Refusal};
use crate::transport::pool::{Claim, ProtectedClaim};
use crate::transport::share::{Share, Shares};

/// How long a request waits while its route or client is at its share. Senders allow about ten seconds.
const SHARE_TIMEOUT: Duration = Duration::from_secs(5);

/// While it lasts, neither a request nor its connection can be shed.
pub(super) struct Protection {
    share: Share,
    _claims: Vec<ProtectedClaim>,
}

impl Exchange {
    /// Counts at least `bytes` against `buffer_memory`, until the request ends. Calls do not add up:
    /// the body, what is made of it, and the answer use the same memory one after another.
    pub(crate) fn hold(&mut self, bytes: usize) -> Result<(), Refusal> {
        let more = bytes.saturating_sub(self.data);
        if more == 0 {
            return Ok(());
        }
        if let Some(protection) = &mut self.protection {
            protection.share.grow(more)?;
        }
        self.memory.as_ref().ok_or(Outcome::Overloaded)?.grow(more)?;
        self.data = bytes;
        Ok(())
    }

    /// Marks the request as authentic: neither it nor its connection will be shed. `tenant` is its
    /// route or client. While the tenant is at its share, the request waits and can still be shed.
    pub(crate) async fn mark_authenticated(&mut self, tenant: &str) -> Result<(), Refusal> {
        // The connection's first claim counts connections, not bytes.
        let memory_claims = self.connection_claims.iter().skip(1).chain(&self.memory);
        let memory = memory_claims.map(|claim| claim.amount()).sum();
        let share = match self.shares.try_take(tenant, memory) {
            Some(share) => share,
            None => {
                let waiting = timeout(SHARE_TIMEOUT, self.shares.take(tenant, memory));
                let claim = self.memory.clone();
                Box::pin(unless_shed(claim, waiting)).await?.map_err(|_| Shares::refusal())?
            }
        };
        let claims = self.connection_claims.iter().chain(&self.memory).map(Claim::protect);
        self.protection = Some(Protection { share, _claims: claims.collect::<Result<_, _>>()? });
        Ok(())
    }

    /// Gives up the request's protection while awaiting `task`. Fails if the request is shed or the
    /// client disconnects meanwhile.
    pub(crate) async fn while_sheddable<T>(&mut self, task: impl Future<Output = T>) -> Result<T, Refusal> {
        let tenant = self.protection.take().map(|protection| protection.share.tenant().to_owned());
        let output = unless_shed(self.memory.clone(), self.unless_disconnected(task)).await??;
        if let Some(tenant) = tenant {
            self.mark_authenticated(&tenant).await?;
        }
        Ok(output)
    }

    /// Takes the lock that the requests of one route or client share. All strangers share one lock.
    pub(crate) async fn lock_tenant(&mut self) -> Result<OwnedSemaphorePermit, Refusal> {
        let lock = match &self.protection {
            Some(protection) => protection.share.tenant_lock(),
            None => self.shares.strangers_lock(),
        };
        let permit = unless_shed(self.memory.clone(), lock.acquire_owned()).await?;
        permit.map_err(|_| Outcome::Overloaded.into())
    }

    /// Lets other tasks run. Fails if the request has been shed.
    pub(crate) async fn yield_now(&mut self) -> Result<(), Refusal> {
        unless_shed(self.memory.clone(), tokio::task::yield_now()).await
    }
}

/// Awaits `task`, unless `memory` is shed first, or there is none.
pub(super) async fn unless_shed<T>(
    memory: Option<Arc<Claim>>,
    task: impl Future<Output = T>,
) -> Result<T, Refusal> {
    let memory = memory.ok_or(Outcome::Overloaded)?;
    if memory.is_shed() {
        return Err(memory.refusal());
    }
    // The task first: most are ready at once, and then nothing need be waited on.
    tokio::select! {
        biased;
        output = task => Ok(output),
        () = memory.until_shed() => Err(memory.refusal()),
    }
}
