//! The preset to which a route with `scheme = "auto"` is held, from its first sender on.

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use super::alias::AliasName;
use crate::config::Config;
use crate::fingerprint::Fingerprint;
use crate::store::{Durability, Kind, Record, Result, Store, Txn};
use crate::time::Time;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Pin {
    pub scheme: String,
    pub since: Time,
    /// The address of the request that made it.
    pub source: String,
}

/// An `auto` route, as `hermes-guard pin` shows it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Row {
    pub route: String,
    pub scheme: Option<String>,
    pub since: Option<String>,
    pub source: Option<String>,
}

impl Record for Pin {
    type Name = ();

    const KIND: &'static Kind = Kind::PIN;
    const DESCRIPTION: &'static str = "pin";
}

/// The route's pin, and whether it is `offered` that has just become that. A request whose signed
/// `contents` have come before makes none, since anyone could have sent it again under a sibling scheme.
pub(crate) fn get_or_make(
    txn: &mut Txn,
    offered: Option<&Pin>,
    contents: &[Fingerprint],
) -> Result<Option<(Pin, bool)>> {
    if let Some(pin) = txn.get(&())? {
        return Ok(Some((pin, false)));
    }
    let Some(offered) = offered else { return Ok(None) };
    for &content in contents {
        if AliasName::Content(content).find(txn)?.is_some() {
            return Ok(None);
        }
    }
    txn.put(&(), offered, Time::NEVER)?;
    Ok(Some((offered.clone(), true)))
}

/// Every `auto` route, or only that one.
pub(crate) async fn list(store: &Store, config: &Config, only: Option<&str>) -> anyhow::Result<Vec<Row>> {
    if let Some(name) = only {
        require_auto(config, name)?;
    }
    let mut rows = Vec::new();
    for route in config.auto_routes.keys().filter(|&route| only.is_none_or(|only| only == route)) {
        // A damaged one still fails its route's requests, until it is cleared.
        let pin = store.load_unless_damaged::<Pin>(route, &()).await?;
        rows.push(Row {
            route: route.clone(),
            since: pin.as_ref().map(|pin| pin.since.to_string()),
            source: pin.as_ref().map(|pin| pin.source.clone()),
            scheme: pin.map(|pin| pin.scheme),
        });
    }
    Ok(rows)
}

/// Returns the route as it was.
pub(crate) async fn clear(store: &Store, config: &Config, route: &str) -> anyhow::Result<Vec<Row>> {
    let before = list(store, config, Some(route)).await?;
    let delete = |txn: &mut Txn| {
        txn.delete::<Pin>(&());
        Ok(())
    };
    store.transact(route, Durability::PowerLoss, delete).await?;
    Ok(before)
}

fn require_auto(config: &Config, name: &str) -> anyhow::Result<()> {
    let scheme = &config.route(name)?.scheme().name;
    ensure!(
        config.auto_routes.contains_key(name),
        "the route {name} has scheme = {scheme:?}, and only \"auto\" is pinned"
    );
    Ok(())
}
