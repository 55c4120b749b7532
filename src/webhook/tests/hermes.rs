//! A model of Hermes, which also keeps the truth about every attempt, heard by the guard or not.

use std::time::Duration;

use crate::hermes::webhook::Verdict;
use crate::time::Time;

/// How Hermes is when a request arrives.
#[derive(Clone, Copy, Debug)]
pub(super) enum Mood {
    Well,
    /// It answers before it looks at the ID, or something else answers for it.
    TurnsAway(Verdict),
    /// It remembers the ID, and then fails.
    Fails(Verdict),
}

#[derive(Default)]
pub(super) struct Hermes {
    pub is_deliver_only: bool,
    pub calls: Vec<Call>,
    /// Whether the guard has recorded an answer which shows that the route is `deliver_only`.
    pub has_shown_itself: bool,
}

#[derive(Debug)]
pub(super) struct Call {
    pub event: usize,
    pub id: String,
    pub verdict: Verdict,
    /// Until when Hermes remembers the ID because of this call.
    remembered: Time,
    /// If the guard learnt the verdict in time to act on it, how many calls it had begun by then.
    pub heard: Option<usize>,
    /// The operator has since asked for the event to run again.
    pub is_excused: bool,
    /// When it was made, the guard had no way to know that a `duplicate` proves nothing here.
    was_blind: bool,
}

impl Hermes {
    /// Notes an attempt that has not arrived, and may never.
    pub(super) fn expect(&mut self, event: usize, id: &str) -> usize {
        self.calls.push(Call {
            event,
            id: id.to_owned(),
            verdict: Verdict::Unknown,
            remembered: Time::default(),
            heard: None,
            is_excused: false,
            was_blind: !self.has_shown_itself,
        });
        self.calls.len() - 1
    }

    /// This is where a second run would happen, and so where it is caught.
    pub(super) fn receive(&mut self, index: usize, mood: Mood, now: Time) {
        let Call { event, id, is_excused, .. } = &self.calls[index];
        let known = self.calls.iter().any(|call| call.id == *id && now < call.remembered);
        let (verdict, remembers) = match mood {
            Mood::TurnsAway(verdict) => (verdict, false),
            _ if known => (Verdict::Duplicate, false),
            Mood::Fails(verdict) => (if self.is_deliver_only { verdict } else { Verdict::Crashed }, true),
            Mood::Well => (self.success(), true),
        };
        if verdict == self.success() && !is_excused {
            for run in self.said(*event, verdict).filter(|run| !run.is_excused) {
                // The first exception: an answer was lost, and then Hermes forgot the ID. That answer
                // was the run's, or an earlier 502.
                let had_failed = self.said(*event, Verdict::Undelivered).any(|failure| failure.id == run.id);
                let lost = run.heard.is_none_or(|begun| index < begun);
                assert!(
                    (lost && run.remembered <= now) || had_failed,
                    "event {event} ran twice: {:#?}",
                    self.calls
                );
            }
        }
        self.calls[index].verdict = verdict;
        if remembers {
            self.calls[index].remembered = now + Duration::from_hours(1);
        }
    }

    pub(super) fn restart(&mut self, now: Time) {
        self.calls.iter_mut().for_each(|call| call.remembered = call.remembered.min(now));
    }

    pub(super) fn success(&self) -> Verdict {
        if self.is_deliver_only { Verdict::Delivered } else { Verdict::Accepted }
    }

    pub(super) fn said(&self, event: usize, verdict: Verdict) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(move |call| call.event == event && call.verdict == verdict)
    }

    /// Whether the event has run, or is lost in the one way that cannot be seen from outside.
    pub(super) fn has_taken(&self, event: usize) -> bool {
        let unheard = |id: &str| self.calls.iter().any(|call| call.id == id && call.heard.is_none());
        // The second exception: Hermes failed on an ID, and calls the retry a duplicate. Either its
        // 502 never reached the guard, or its 500 did not rule out a run by an attempt whose answer
        // was lost.
        let hidden = |failure: &Call| match failure.verdict {
            Verdict::Undelivered => failure.heard.is_none(),
            Verdict::Crashed => failure.remembered != Time::default() && unheard(&failure.id),
            _ => false,
        };
        let masked = |repeat: &Call| {
            repeat.was_blind && self.calls.iter().any(|call| call.id == repeat.id && hidden(call))
        };
        self.said(event, self.success()).next().is_some() || self.said(event, Verdict::Duplicate).any(masked)
    }
}
