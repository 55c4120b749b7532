//! Whom an entry belongs to. Each has room of its own, so that one cannot crowd out another.

use hashbrown::{HashMap, HashSet};

use crate::telemetry::{DoorKind, UNKNOWN};

/// A route or an API client.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Party<'a> {
    pub is_client: bool,
    pub name: &'a str,
}

/// A value for each party, found without an allocation.
pub(super) struct ByParty<T> {
    routes: HashMap<String, T>,
    clients: HashMap<String, T>,
}

impl<'a> Party<'a> {
    /// For what belongs to no route or client.
    pub(crate) const NONE: Self = Self::route(UNKNOWN);

    pub(crate) const fn route(name: &'a str) -> Self {
        Self { is_client: false, name }
    }

    pub(crate) fn client(name: &'a str) -> Self {
        Self { is_client: true, name }
    }

    pub(crate) fn at(door: DoorKind, name: &'a str) -> Self {
        Self { is_client: door == DoorKind::Api, name }
    }
}

impl<T> Default for ByParty<T> {
    fn default() -> Self {
        Self { routes: HashMap::new(), clients: HashMap::new() }
    }
}

impl<T: Default> ByParty<T> {
    pub(super) fn get_mut(&mut self, party: Party) -> Option<&mut T> {
        self.map(party).get_mut(party.name)
    }

    pub(super) fn insert_if_absent(&mut self, party: Party) {
        if !self.map(party).contains_key(party.name) {
            self.map(party).insert(party.name.to_owned(), T::default());
        }
    }

    /// Has exactly these from now on. Those that it had already keep their values.
    pub(super) fn set_parties<'a>(&mut self, parties: impl IntoIterator<Item = Party<'a>>) {
        let parties = HashSet::<_>::from_iter(parties);
        self.routes.retain(|name, _| parties.contains(&Party::route(name)));
        self.clients.retain(|name, _| parties.contains(&Party::client(name)));
        parties.into_iter().for_each(|party| self.insert_if_absent(party));
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(&mut T) -> bool) {
        self.routes.retain(|_, value| keep(value));
        self.clients.retain(|_, value| keep(value));
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (Party<'_>, &mut T)> {
        let routes = self.routes.iter_mut().map(|(name, value)| (Party::route(name), value));
        routes.chain(self.clients.iter_mut().map(|(name, value)| (Party::client(name), value)))
    }

    fn map(&mut self, party: Party) -> &mut HashMap<String, T> {
        if party.is_client { &mut self.clients } else { &mut self.routes }
    }
}

/// One party's part of `total` bytes, but no more than `most`.
pub(super) fn share(total: usize, most: usize, parties: usize) -> usize {
    total.checked_div(parties).unwrap_or(total).min(most)
}
