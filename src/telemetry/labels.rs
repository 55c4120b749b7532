//! Which series the configuration in force can give rise to.

use std::collections::HashMap;

use prometheus::core::{Collector, MetricVec, MetricVecBuilder};
use prometheus::proto::LabelPair;

use super::{API, UNKNOWN};
use crate::config::Config;

/// Each value of the labels `route` and `client`, with its number of secrets or keys.
#[derive(Default)]
pub struct Labels {
    routes: HashMap<String, usize>,
    clients: HashMap<String, usize>,
}

impl Labels {
    pub fn of(config: &Config) -> Self {
        let routes =
            config.routes.values().map(|route| (route.name.clone(), route.verifier.credentials.len()));
        let clients =
            config.clients.values().map(|client| (client.name.clone(), client.verifier.credentials.len()));
        let mut labels = Self { routes: routes.collect(), clients: clients.collect() };
        labels.routes.insert(UNKNOWN.into(), 0);
        if !config.clients.is_empty() {
            labels.routes.insert(API.into(), 0);
            labels.clients.insert(UNKNOWN.into(), 0);
        }
        labels
    }

    /// Removes each series of a route, client, secret, key or door that is not configured.
    pub fn prune<T: MetricVecBuilder>(&self, metric: &MetricVec<T>) {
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
        let (credentials, index) = match (value("route"), value("client")) {
            (Some(route), _) => (self.routes.get(route), value("secret")),
            (_, Some(client)) => (self.clients.get(client), value("key")),
            _ => return value("door") != Some("api") || !self.clients.is_empty(),
        };
        let index = index.and_then(|index| index.parse::<usize>().ok());
        credentials.is_some_and(|&count| index.is_none_or(|index| index < count))
    }
}
