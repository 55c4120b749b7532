//! A model of Hermes, which also keeps the truth about every attempt, heard by the guard or not.

use std::time::Duration;

use crate::hermes::webhook::Verdict;
use crate::time::Time;

/// How Hermes is when a request arrives.
#[derive(Clone, Copy, Debug)]
pub enum Mood {
    Well,
    /// It answers before it looks at the ID.
    TurnsAway(Verdict),
    /// It remembers the ID, and then fails.
    Fails(Verdict),
}

#[derive(Default)]
pub struct Hermes {
    pub calls: Vec<Call>,
}

#[derive(Debug)]
pub struct Call {
    pub event: usize,
    pub id: String,
    pub verdict: Verdict,
    /// Until when Hermes remembers the ID because of this call.
    remembered: Time,
    /// If the guard learnt the verdict in time to act on it, how many calls it had begun by then.
    pub heard: Option<usize>,
}

impl Hermes {
    /// Notes an attempt that has not arrived, and may never.
    pub fn expect(&mut self, event: usize, id: &str) -> usize {
        let (id, remembered) = (id.to_owned(), Time::default());
        self.calls.push(Call { event, id, verdict: Verdict::Unknown, remembered, heard: None });
        self.calls.len() - 1
    }

    /// This is where a second run would happen, and so where it is caught.
    pub fn receive(&mut self, index: usize, mood: Mood, now: Time) {
        let Call { event, id, .. } = &self.calls[index];
        let known = self.calls.iter().any(|call| call.id == *id && now < call.remembered);
        let (verdict, remembers) = match mood {
            Mood::TurnsAway(verdict) => (verdict, false),
            _ if known => (Verdict::Duplicate, false),
            Mood::Fails(verdict) => (verdict, true),
            Mood::Well => (Verdict::Accepted, true),
        };
        if verdict == Verdict::Accepted {
            for run in self.said(*event, Verdict::Accepted) {
                // The first exception: the answer was lost, and then Hermes forgot the ID.
                let lost = run.heard.is_none_or(|begun| index < begun);
                assert!(lost && run.remembered <= now, "event {event} ran twice: {:#?}", self.calls);
            }
        }
        self.calls[index].verdict = verdict;
        if remembers {
            self.calls[index].remembered = now + Duration::from_hours(1);
        }
    }

    pub fn restart(&mut self, now: Time) {
        self.calls.iter_mut().for_each(|call| call.remembered = call.remembered.min(now));
    }

    pub fn said(&self, event: usize, verdict: Verdict) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(move |call| call.event == event && call.verdict == verdict)
    }

    /// Whether the event has run, or is lost in the one way that cannot be seen from outside.
    pub fn has_taken(&self, event: usize) -> bool {
        let unheard = |id: &str| self.calls.iter().any(|call| call.id == id && call.heard.is_none());
        // The second exception: Hermes failed on an ID, and calls the retry a duplicate. Either
        // its 502 was lost, or its 5xx did not rule out a run by an attempt whose answer was.
        let hidden = |failure: &Call| match failure.verdict {
            Verdict::Undelivered => failure.heard.is_none(),
            Verdict::Crashed => failure.remembered != Time::default() && unheard(&failure.id),
            _ => false,
        };
        let masked = |repeat: &Call| self.calls.iter().any(|call| call.id == repeat.id && hidden(call));
        self.said(event, Verdict::Accepted).next().is_some()
            || self.said(event, Verdict::Duplicate).any(masked)
    }
}
