//! Filling a store with a copy of another. No guard can use it from the first record until the last.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::backfill::COMPLETE;
use super::commit::Commands;
use super::keys::Keys;
use super::{MARKER_LIFE, Redis, RedisSettings};
use crate::store::transfer::Batch;
use crate::store::txn::Write;
use crate::store::{Durability, LARGE, Result, Txn, Work};

/// A running guard deletes its probe once a second, or every two while it waits for replicas.
const PROBE_FOR: Duration = Duration::from_secs(3);

impl Redis {
    pub(in crate::store) fn for_import(settings: &RedisSettings) -> Result<Self> {
        Self::with_commands(settings, Commands::new(Keys::new(settings), true))
    }

    /// Whether a guard is running on this store.
    pub(in crate::store) async fn is_in_use(&self) -> Result<bool> {
        let (probe, marker) = (self.keys.probe(), self.keys.index_marker());
        // A script, since a full Redis would refuse a plain `SET`. A marker of 0 claims nothing of the index.
        let set = "redis.call('DEL', KEYS[1]) redis.call('SET', KEYS[1], '', 'EX', 60)
                   redis.call('SET', KEYS[2], '0', 'NX', 'EX', 60)";
        self.connection.query::<()>(redis::pipe().cmd("EVAL").arg((set, 2, &probe, &marker))).await?;
        tokio::time::sleep(PROBE_FOR).await;
        let (left,): (u8,) = self.connection.query(redis::pipe().exists(&[probe, marker])).await?;
        Ok(left < 2)
    }

    pub(in crate::store) async fn has_unfinished_import(&self) -> Result<bool> {
        let (exists,) = self.connection.query(redis::pipe().exists(self.keys.importing())).await?;
        Ok(exists)
    }

    pub(in crate::store) async fn begin_import(&self) -> Result<()> {
        self.set_if_absent(&self.keys.importing(), String::new()).await
    }

    pub(in crate::store) async fn import(&self, batch: Batch) -> Result<()> {
        // A transaction has one scope, and one large value at most.
        let mut transactions = BTreeMap::<_, Vec<_>>::new();
        for (number, (scope, write)) in batch.into_iter().enumerate() {
            let alone = (write.change.size() > LARGE).then_some(number);
            transactions.entry((scope, alone)).or_default().push(write);
        }
        let commit = async |((scope, _), writes): ((String, _), Vec<Write>)| {
            let work: Work = Box::new(move |txn: &mut Txn| {
                writes.iter().for_each(|write| txn.write(write.key.clone(), write.change.clone()));
                Ok(Box::new(()))
            });
            self.run(&scope, Durability::PowerLoss, &Arc::new(work)).await
        };
        try_join_all(transactions.into_iter().map(commit)).await.map(drop)
    }

    pub(in crate::store) async fn finish_import(&self) -> Result<()> {
        let mut commands = redis::pipe();
        commands.set_ex(self.keys.index_marker(), COMPLETE, MARKER_LIFE.as_secs()).del(self.keys.importing());
        self.connection.query(&commands).await
    }
}
