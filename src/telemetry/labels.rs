//! Which series the configuration in force can give rise to.

use std::collections::HashMap;

use prometheus::core::{Collector, MetricVec, MetricVecBuilder};
use prometheus::proto::LabelPair;

use super::{API, DoorKind, UNKNOWN};
use crate::outcome::Outcome;

/// The values of the labels `route` and `client`.
#[derive(Default)]
pub(crate) struct Labels {
    pub routes: HashMap<String, RouteLabels>,
    /// Each with its number of keys.
    pub clients: HashMap<String, usize>,
}

pub(crate) struct RouteLabels {
    pub secrets: usize,
    /// How an attempt from its queue can end. Empty for a direct route.
    pub attempt_outcomes: Vec<Outcome>,
    pub has_callback: bool,
}

impl Labels {
    /// Removes each series of a route, client, secret, key or door that is not configured.
    pub(crate) fn prune<T: MetricVecBuilder>(&self, metric: &MetricVec<T>) {
        for series in metric.collect().iter().flat_map(|family| family.get_metric()) {
            let labels = series.get_label();
            if !self.is_current(labels) {
                // It can only fail by being gone already.
                let _ = metric.remove(&HashMap::<_, _>::from_iter(
                    labels.iter().map(|label| (label.name(), label.value())),
                ));
            }
        }
    }

    fn is_current(&self, labels: &[LabelPair]) -> bool {
        let value = |name| labels.iter().find(|label| label.name() == name).map(LabelPair::value);
        let has_api = !self.clients.is_empty();
        let (credentials, index) = match (value("route"), value("client")) {
            (Some(UNKNOWN), _) => return true,
            (Some(API), _) | (_, Some(UNKNOWN)) => return has_api,
            (Some(route), _) => (self.routes.get(route).map(|route| route.secrets), value("secret")),
            (_, Some(client)) => (self.clients.get(client).copied(), value("key")),
            (None, None) => return has_api || value("door") != Some(DoorKind::Api.into()),
        };
        let index = index.and_then(|index| index.parse::<usize>().ok());
        credentials.is_some_and(|count| index.is_none_or(|index| index < count))
    }
}
