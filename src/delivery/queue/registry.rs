//! The routes that have had a queue, so that one which leaves the configuration can still be listed.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Queue;
use crate::config::Config;
use crate::delivery::record::Delivery;
use crate::store::{Durability, Kind, Record, Result, Store, Txn};
use crate::time::Time;

/// No route can have this name.
const SCOPE: &str = "_queues";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct QueueRegistry(BTreeSet<String>);

impl Record for QueueRegistry {
    type Name = ();

    const KIND: &'static Kind = Kind::QUEUE_REGISTRY;
    const DESCRIPTION: &'static str = "queue registry";
}

pub(crate) async fn read(store: &Store) -> Result<BTreeSet<String>> {
    store.transact(SCOPE, Durability::ProcessCrash, load).await.map(|registry| registry.0)
}

/// Adds the queued routes of `config`, and drops the absent ones of which the store has nothing left.
pub(crate) async fn update(store: &Store, config: &Config) -> Result<()> {
    let queued = config.routes.values().filter(|route| route.is_queued());
    let queued: Vec<_> = queued.map(|route| route.name.clone()).collect();
    change(store, move |routes| routes.extend(queued.iter().cloned())).await?;
    for route in read(store).await? {
        if !config.routes.contains_key(&route) && is_empty(store, &route).await.unwrap_or(false) {
            change(store, move |routes| routes.retain(|known| *known != route)).await?;
        }
    }
    Ok(())
}

async fn is_empty(store: &Store, route: &str) -> Result<bool> {
    let has_queue =
        store.transact(route, Durability::ProcessCrash, |txn| txn.get::<Queue>(&())).await?.is_some();
    Ok(!has_queue && !store.has_any::<Delivery>(route).await?)
}

async fn change(store: &Store, edit: impl Fn(&mut BTreeSet<String>) + Send + Sync + 'static) -> Result<()> {
    let work = move |txn: &mut Txn| {
        let before = load(txn)?;
        let mut registry = before.clone();
        edit(&mut registry.0);
        if registry != before {
            txn.put(&(), &registry, Time::NEVER)?;
        }
        Ok(())
    };
    store.transact(SCOPE, Durability::ProcessCrash, work).await
}

fn load(txn: &mut Txn) -> Result<QueueRegistry> {
    Ok(txn.get_unless_damaged(&())?.unwrap_or_default())
}
