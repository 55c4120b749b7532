//! The budget of file descriptors. Each connection to Hermes lowers the limit on inbound connections
//! by one, so that a stranger is shed before the process runs out.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::pool::Pool;

pub(crate) struct Descriptors {
    inbound: Arc<Pool>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// For inbound and outbound connections together.
    budget: usize,
    max_connections: usize,
    outbound: usize,
}

/// The descriptor of one outbound connection, given back when dropped.
pub(crate) struct Descriptor(Arc<Descriptors>);

impl Descriptors {
    pub(super) fn new(inbound: Arc<Pool>) -> Arc<Self> {
        Arc::new(Self { inbound, state: Mutex::default() })
    }

    pub(super) fn resize(&self, max_connections: usize) {
        let budget = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| {
            // Kept back for the store, reloads, the admin port, and sockets that are shed but still open.
            let reserved = (limit / 8).saturating_add(32);
            limit.saturating_sub(reserved).try_into().unwrap_or(usize::MAX)
        });
        self.update(|state| {
            state.budget = budget;
            state.max_connections = max_connections;
        });
    }

    pub(crate) fn budget(&self) -> usize {
        self.state.lock().budget
    }

    /// Sheds a stranger if the budget is spent.
    pub(crate) fn take(self: &Arc<Self>) -> Descriptor {
        self.update(|state| state.outbound = state.outbound.saturating_add(1));
        Descriptor(self.clone())
    }

    /// If `error` says that descriptors ran out in spite of the budget, sheds a stranger and returns true.
    pub(crate) fn shed_if_exhausted(&self, error: &io::Error) -> bool {
        let exhausted = matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE));
        if exhausted {
            self.inbound.shed_one();
        }
        exhausted
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        self.inbound.resize(state.max_connections.min(state.budget.saturating_sub(state.outbound).max(1)));
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.0.update(|state| state.outbound = state.outbound.saturating_sub(1));
    }
}
