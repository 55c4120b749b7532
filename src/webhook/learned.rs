//! Reads what the store has learned from senders: pins, and enrolled secrets.

use crate::config::{Config, Learned};
use crate::delivery::pin;
use crate::store::Store;

/// It asks the store nothing unless a route can learn.
pub(crate) async fn load(store: &Store, config: &Config) -> anyhow::Result<Learned> {
    let pins =
        pin::list(store, config, None).await?.into_iter().filter_map(|row| Some((row.route, row.scheme?)));
    let mut learned = Learned { pins: pins.collect(), ..Learned::default() };
    for route in config.enrolling_routes.keys() {
        let enrolment = store.load_unless_damaged(route, &()).await?;
        learned.enrolments.extend(enrolment.map(|enrolment| (route.clone(), enrolment)));
    }
    Ok(learned)
}
