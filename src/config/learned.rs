//! What the store has learned from senders, laid over the file's routes so that nothing else need know of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Config, Route, secret};
use crate::scheme::{Credential, Scheme};
use crate::time::Time;

/// By route.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Learned {
    /// The preset to which an `auto` route is held.
    pub pins: BTreeMap<String, String>,
    pub enrolments: BTreeMap<String, Enrolment>,
}

/// The secrets that a route's sender has delivered, oldest first.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Enrolment {
    /// Until then, one more is taken.
    pub open_until: Time,
    pub secrets: Vec<EnrolledSecret>,
    /// The last of them came in the last window.
    pub can_undo: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct EnrolledSecret {
    pub secret: String,
    pub since: Time,
    /// The address that it came from.
    pub source: String,
}

impl Config {
    /// `before` is the configuration that this one replaces.
    pub(crate) fn with_learned(mut self, learned: &Learned, before: Option<&Self>) -> Self {
        for (name, route) in &self.auto_routes {
            let pinned = learned.pins.get(name).and_then(|preset| route.under(Scheme::preset(preset)?));
            self.routes.insert(name.clone(), pinned.map_or_else(|| route.clone(), Arc::new));
        }
        for (name, route) in &self.enrolling_routes {
            let mut route = route.with_enrolment(&learned.enrolments.get(name).cloned().unwrap_or_default());
            route
                .verifier
                .credentials
                .iter()
                .for_each(|credential| self.origin.secrets.add(&credential.secret));
            if let Some(before) = before.and_then(|config| config.routes.get(name)) {
                secret::carry_usage(&before.verifier, &mut route.verifier);
            }
            self.routes.insert(name.clone(), route.into());
        }
        self
    }

    pub(crate) fn learns(&self) -> bool {
        !self.auto_routes.is_empty() || !self.enrolling_routes.is_empty()
    }
}

impl Route {
    fn with_enrolment(&self, enrolment: &Enrolment) -> Self {
        let credential = |EnrolledSecret { secret, since, source }: &EnrolledSecret| {
            let credential = self.scheme().credential(secret.as_str().into(), Time::NEVER).ok()?;
            Some(Credential { source: format!("enrolled by {source} at {since}").into(), ..credential })
        };
        let mut route = Self { enrol_until: enrolment.open_until, ..self.clone() };
        route.verifier.credentials.extend(enrolment.secrets.iter().filter_map(credential));
        route
    }
}
