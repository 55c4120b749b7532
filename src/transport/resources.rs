//! The bounded resources of one port: connections, buffer memory and file descriptors.

use std::sync::Arc;

use prometheus::IntCounterVec;

use super::descriptors::Descriptors;
use super::pool::{Pool, ProtectedClaim};
use super::share::{Share, Shares};
use crate::outcome::Refusal;

#[derive(Clone)]
pub(crate) struct Resources {
    pub connections: Arc<Pool>,
    pub memory: Arc<Pool>,
    pub descriptors: Arc<Descriptors>,
    pub(super) shares: Arc<Shares>,
}

pub(crate) struct Reservation {
    _memory: ProtectedClaim,
    _share: Share,
}

impl Resources {
    /// Has no capacity until it is resized. `shed` counts what is shed, by resource.
    pub(crate) fn new(shed: Option<&IntCounterVec>) -> Self {
        let pool = |resource| Pool::new(resource, shed.map(|shed| shed.with_label_values(&[resource])));
        let connections = pool("connections");
        let descriptors = Descriptors::new(connections.clone());
        Self { connections, memory: pool("memory"), descriptors, shares: Arc::default() }
    }

    /// Separate pools of a fixed size for another port, which a flood on this port cannot exhaust.
    /// File descriptors belong to the process, and so stay shared.
    pub(crate) fn set_aside(&self, connections: usize, memory: usize) -> Self {
        let aside = Self::new(None);
        aside.resize(connections, memory);
        Self { descriptors: self.descriptors.clone(), ..aside }
    }

    pub(crate) fn resize(&self, connections: usize, memory: usize) {
        self.descriptors.resize(connections);
        self.memory.resize(memory);
        // Each authentic request needs a second descriptor, to reach Hermes.
        self.shares.resize(connections.min(self.descriptors.budget() / 2), memory);
    }

    /// Counts memory that belongs to no request, until the result is dropped. It waits for `tenant`'s
    /// share, and takes half of the pool at most, so that it always fits in the end.
    pub(crate) async fn reserve(&self, tenant: &str, memory: usize) -> Result<Reservation, Refusal> {
        let memory = memory.min(self.memory.capacity() / 2);
        let share = self.shares.take(tenant, memory).await;
        Ok(Reservation { _memory: self.memory.claim(memory)?.protect()?, _share: share })
    }
}
