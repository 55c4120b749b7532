//! The routes that have had a queue, so that one which leaves the configuration is not lost sight of.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::store::{Record, Result, Store, Survives, Txn};
use crate::time::Time;

/// No route can have this name.
const SCOPE: &str = "_queues";

#[derive(Default, Serialize, Deserialize)]
struct Roll(BTreeSet<String>);

impl Record for Roll {
    const KIND: &'static str = "roll";
}

pub async fn read(store: &Store) -> Result<BTreeSet<String>> {
    store.transact(SCOPE, Survives::Kill, load).await.map(|roll| roll.0)
}

pub async fn enrol(store: &Store, route: &str) -> Result<()> {
    let route = route.to_owned();
    let work = move |txn: &mut Txn| {
        let mut roll = load(txn)?;
        if roll.0.insert(route.clone()) {
            txn.put("", &roll, Time::NEVER);
        }
        Ok(())
    };
    store.transact(SCOPE, Survives::Kill, work).await
}

fn load(txn: &mut Txn) -> Result<Roll> {
    Ok(txn.get("")?.unwrap_or_default())
}
