//! The names of the store's keys in Redis.

use std::fmt::{Display, Write};

use super::{RedisSettings, Topology};
use crate::store::{Key, Kind};

#[derive(Clone)]
pub(super) struct Keys {
    prefix: String,
}

impl Keys {
    /// In a cluster the prefix is the hash tag, so the whole store is in one slot. A route's commit also
    /// books a run's place and spends its budget, and a cluster is atomic only within a slot.
    pub(super) fn new(RedisSettings { prefix, topology, .. }: &RedisSettings) -> Self {
        Self { prefix: if *topology == Topology::Cluster { format!("{{{prefix}}}") } else { prefix.clone() } }
    }

    pub(super) fn in_scope(&self, scope: &str, name: impl Display) -> String {
        let mut key = String::with_capacity(96);
        key.extend([&self.prefix, ":{", scope, "}:"]);
        // Writing to a string cannot fail.
        let _ = write!(key, "{name}");
        key
    }

    /// A record has the same key in every version of the guard. So an older replica finds a record that
    /// it cannot read and fails closed, where a missing one would let its event run again.
    pub(super) fn record(&self, scope: &str, key: &Key) -> String {
        self.in_scope(key.kind.scope(scope), key)
    }

    /// The reverse of [`in_scope`](Self::in_scope).
    pub(super) fn split<'a>(&self, text: &'a str) -> Option<(&'a str, &'a str)> {
        text.strip_prefix(&self.prefix)?.strip_prefix(":{")?.split_once("}:")
    }

    /// The reverse of [`record`](Self::record).
    pub(super) fn parse<'a>(&self, text: &'a str) -> Option<(&'a str, Key)> {
        let (scope, name) = self.split(text)?;
        Some((scope, Key::parse(name)?))
    }

    /// The two sorted sets of `index.lua`.
    pub(super) fn index(&self, scope: &str, kind: &Kind) -> [String; 2] {
        ["names", "expiries"]
            .map(|set| self.in_scope(kind.scope(scope), format_args!("index:{}:{set}", kind.text)))
    }

    pub(super) fn store_id(&self) -> String {
        format!("{}:store-id", self.prefix)
    }

    /// It never exists.
    pub(super) fn absent(&self) -> String {
        self.in_scope("_commit", "absent")
    }

    /// Names the guard that has lost a race, and now goes first.
    pub(super) fn turn(&self) -> String {
        self.in_scope("_commit", "turn")
    }

    /// Written so that there is a write for `WAIT` to wait for.
    pub(super) fn replicated(&self) -> String {
        self.in_scope("_commit", "replicated")
    }

    /// Every running guard deletes it once a second.
    pub(super) fn probe(&self) -> String {
        self.in_scope("_health", "probe")
    }

    /// Says how far the index is to be trusted. Version 0.1.0 deletes it once a second.
    pub(super) fn index_marker(&self) -> String {
        self.in_scope("_upkeep", "probe")
    }

    /// One that exists while the store is being exported, and the set of keys that the export has yet to read.
    pub(super) fn export(&self) -> [String; 2] {
        ["running", "unread"].map(|name| self.in_scope("_export", name))
    }

    /// Exists from the start of a copy into this store until its end.
    pub(super) fn importing(&self) -> String {
        self.in_scope("_import", "running")
    }
}
