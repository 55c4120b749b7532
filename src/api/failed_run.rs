//! Counts a run that has failed behind a 2xx, once, however often its status is read.

use serde::{Deserialize, Serialize};

use super::admission::OWNED_FOR;
use super::relay::Relay;
use crate::answer::Answer;
use crate::fingerprint::Fingerprint;
use crate::hermes::api::Group;
use crate::outcome::Outcome;
use crate::store::{CHECKSUMMED, Durability, Kind, Record, Result, Txn};

/// A run from `/v1/runs` that has been seen to fail.
#[derive(Debug, Serialize, Deserialize)]
struct FailedRun;

impl Record for FailedRun {
    type Name = Fingerprint;

    const KIND: &'static Kind = Kind::FAILED_RUN;
    const DESCRIPTION: &'static str = "failed run";
    const VERSION: u8 = CHECKSUMMED;
}

pub(super) fn has_failed(txn: &mut Txn, run_id: &str) -> Result<bool> {
    Ok(txn.get_unless_damaged::<FailedRun>(&Fingerprint::of(run_id))?.is_some())
}

impl Relay<'_> {
    /// The client gets the same bytes. Only the log and the metrics differ.
    pub(super) async fn count_failure(&self, answer: Answer) -> Answer {
        let target = &self.call.target;
        if target.endpoint.group == Group::Runs
            && let Some(id) = target.id.clone()
        {
            let remember = move |txn: &mut Txn| {
                let was_known = has_failed(txn, &id)?;
                txn.put(&Fingerprint::of(&id), &FailedRun, txn.latest + OWNED_FOR).map(|()| was_known)
            };
            let store = &self.door.store;
            if store.transact(&self.client.scope, Durability::ProcessCrash, remember).await.unwrap_or(false) {
                return answer;
            }
        }
        Answer { outcome: Outcome::RunFailed, ..answer }
    }
}
