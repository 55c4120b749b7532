//! How often in a row each route and client has failed, which is what "keeps failing" goes by.

use std::borrow::Cow;
use std::time::Duration;

use parking_lot::Mutex;

use super::entry::{Class, Entry, Step};
use super::party::{ByParty, Party};
use crate::outcome::Outcome;
use crate::time::Time;

/// A streak that has not grown for this long is over.
const FORGET_AFTER: Duration = Duration::from_hours(24);

#[derive(Default)]
pub(crate) struct Streaks(Mutex<ByParty<Vec<Streak>>>);

/// Each step has its own, since a request's success says nothing of its run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Streak {
    pub step: Step,
    /// These are bad signatures or paths, with no authentic request since. Anyone can send those.
    pub is_of_strangers: bool,
    pub count: u64,
    /// Of the latest, as is `at`.
    pub outcome: Cow<'static, str>,
    pub at: Time,
}

impl Streaks {
    pub(super) fn configure(&self, parties: &[Party]) {
        self.0.lock().set_parties(parties.iter().copied());
    }

    pub(super) fn note(&self, party: Party, entry: &Entry) {
        let mut parties = self.0.lock();
        let Some(streaks) = parties.get_mut(party) else { return };
        // A test event has no source, and says nothing of the sender's signature or path.
        let ends = |streak: &Streak| {
            if streak.is_of_strangers { entry.source.is_some() } else { entry.class == Class::Ok }
        };
        streaks.retain(|streak| streak.step != entry.step || !ends(streak));
        // An outage is a concern of its own, and says nothing of the route once it is over.
        let is_outage = [Outcome::HermesUnavailable, Outcome::StoreUnavailable]
            .iter()
            .any(|outcome| entry.outcome == outcome.word());
        if entry.class == Class::Failed && entry.step != Step::Parked && !is_outage {
            extend(streaks, entry.step, false, entry.outcome.clone());
        }
    }

    pub(crate) fn note_refusal(&self, party: Party) {
        if let Some(streaks) = self.0.lock().get_mut(party) {
            extend(streaks, Step::Request, true, "".into());
        }
    }

    /// For as long as the provider is down, which fails the runs of every route.
    pub(crate) fn forget_runs(&self) {
        self.0.lock().iter_mut().for_each(|(_, streaks)| streaks.retain(|streak| streak.step != Step::Run));
    }

    /// Those of `length` or more, each with its route's or client's name.
    pub(crate) fn at_least(&self, length: u64) -> Vec<(String, Streak)> {
        let (mut found, now) = (Vec::new(), Time::now());
        for (party, streaks) in self.0.lock().iter_mut() {
            streaks.retain(|streak| now.since(streak.at) < FORGET_AFTER);
            let long = streaks.iter().filter(|streak| streak.count >= length);
            found.extend(long.map(|streak| (party.name.to_owned(), streak.clone())));
        }
        found.sort_by(|(a, _), (b, _)| a.cmp(b));
        found
    }
}

fn extend(streaks: &mut Vec<Streak>, step: Step, is_of_strangers: bool, outcome: Cow<'static, str>) {
    let is_same = |streak: &Streak| (streak.step, streak.is_of_strangers) == (step, is_of_strangers);
    let earlier = streaks.iter().position(is_same).map(|index| streaks.swap_remove(index));
    let at = Time::now();
    let count = earlier.filter(|streak| at.since(streak.at) < FORGET_AFTER).map_or(0, |streak| streak.count);
    streaks.push(Streak { step, is_of_strangers, count: count.saturating_add(1), outcome, at });
}
