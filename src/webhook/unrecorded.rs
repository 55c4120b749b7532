//! The latest requests that the store did not record, because their route was past its allowance.
//!
//! A captured copy of one could otherwise be sent under another ID or event type, as a new event.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::time::Instant;

use lru::LruCache;
use parking_lot::Mutex;

use crate::config::{Config, Route};
use crate::delivery::{self, Identity};
use crate::fingerprint::Fingerprint;
use crate::outcome::Refusal;

/// About 2 MiB, which only a route that is past its allowance ever takes.
const PER_ROUTE: NonZeroUsize = NonZeroUsize::new(16_000).unwrap();

/// By route, and then by signed content.
#[derive(Default)]
pub(super) struct UnrecordedRequests(Mutex<HashMap<String, LruCache<Fingerprint, FirstArrival>>>);

/// How a content first came.
struct FirstArrival {
    sender_id: Option<Fingerprint>,
    unsigned_part: Option<Fingerprint>,
    until: Instant,
}

impl UnrecordedRequests {
    pub(super) fn note(&self, route: &Route, identity: &Identity) {
        // There a copy may run as another type anyway, and made-up types would push out all else.
        if route.scheme().event_in_identity {
            return;
        }
        let window =
            if identity.stale_at.is_some() { Some(route.dedupe_window) } else { route.replay_window };
        let Some((content, window)) = identity.content.zip(window) else { return };
        let first = FirstArrival {
            sender_id: identity.sender_id,
            unsigned_part: identity.unsigned_part,
            until: Instant::now() + window,
        };
        let mut routes = self.0.lock();
        routes.entry(route.name.clone()).or_insert_with(|| LruCache::new(PER_ROUTE)).put(content, first);
    }

    pub(super) fn refuse_altered_copy(&self, route: &Route, identity: &Identity) -> Result<(), Refusal> {
        let routes = self.0.lock();
        match routes.get(&route.name).and_then(|seen| seen.peek(&identity.content?)) {
            Some(first) if identity.is_trusted && first.sender_id != identity.sender_id => Ok(()),
            Some(first)
                if Instant::now() < first.until
                    && (first.sender_id, first.unsigned_part)
                        != (identity.sender_id, identity.unsigned_part) =>
            {
                let why = if first.unsigned_part == identity.unsigned_part {
                    delivery::OTHER_ID
                } else {
                    delivery::altered(route)
                };
                Err(delivery::replay(why, identity, false))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn forget_removed(&self, config: &Config) {
        self.0.lock().retain(|route, _| config.routes.contains_key(route));
    }
}
