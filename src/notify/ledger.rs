//! What has been seen and told, from which follows what is to be said next.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Concern, Message};
use crate::fingerprint::Fingerprint;
use crate::outbound;
use crate::store::{CHECKSUMMED, Kind, Record};
use crate::time::Time;

/// No route can have this name.
pub(super) const SCOPE: &str = "_notify";
/// If its sender dies, a message is sent again after this.
const CLAIMED_FOR: Duration = outbound::TIMEOUT.saturating_mul(2);
/// Past it a concern waits for room. A message names only the first few anyway.
const MAX_CONCERNS: usize = 200;

/// Stored by position.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Ledger {
    concerns: BTreeMap<String, Noted>,
    /// When the last message was claimed or settled, and for how long after that none is sent.
    quiet: (Time, Duration),
    /// When the last one went out, which tells the next from an earlier one that said the same.
    sent: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Noted {
    text: String,
    all_clear: String,
    is_in_memory: bool,
    since: Time,
    seen: Time,
    /// It has lasted long enough to be told.
    is_due: bool,
    /// The level at which it was told.
    told: Option<u64>,
}

#[derive(Clone)]
pub(super) struct Observation {
    pub concerns: Vec<Concern>,
    pub is_complete: bool,
    /// When this process started.
    pub started: Time,
    pub after: Duration,
    pub over_after: Duration,
}

impl Ledger {
    /// Returns the message that is due, and claims the right to send it.
    pub(super) fn observe(&mut self, now: Time, observation: &Observation) -> Option<Message> {
        let mut message = Message::default();
        for concern in &observation.concerns {
            if self.note(now, concern, observation.after) {
                message.problems.push(concern.clone());
            }
        }
        if !observation.is_complete {
            // What could not be looked for is not known to be over.
            self.concerns.values_mut().for_each(|noted| noted.seen = now);
        }
        let is_over = |noted: &Noted| now.distance(noted.seen) >= observation.over_after;
        self.concerns.retain(|_, noted| noted.is_due || !is_over(noted));
        for (key, noted) in self.concerns.iter().filter(|(_, noted)| is_over(noted)) {
            let text = match noted.told {
                Some(_) if noted.is_in_memory && noted.seen < observation.started => {
                    format!("Not counted since the guard restarted, and it may go on: {}", noted.text)
                }
                Some(_) => noted.all_clear.clone(),
                // It came and went while no message could be sent.
                None => format!("From {} to {}: {}", noted.since, noted.seen, noted.text),
            };
            message.resolved.push(Concern { key: key.clone(), text, ..Concern::default() });
        }
        let (since, quiet_for) = self.quiet;
        if message.is_empty() || now.distance(since) < quiet_for {
            return None;
        }
        self.quiet = (now, CLAIMED_FOR);
        message.id = self.id_of(&message);
        Some(message)
    }

    /// The same for each attempt to say the same, so that a receiver can tell a repeat.
    fn id_of(&self, message: &Message) -> String {
        let state = |concern: &Concern| {
            let noted = self.concerns.get(&concern.key).map(|noted| (noted.since, noted.told));
            format!("{} {} {noted:?}\n", concern.key, concern.level)
        };
        let parts = message
            .problems
            .iter()
            .map(state)
            .chain([format!("{:?}", self.sent)])
            .chain(message.resolved.iter().map(state));
        format!("notify-{}", hex::encode(Fingerprint::of_parts(parts).as_bytes()))
    }

    /// Returns whether it is to be told.
    fn note(&mut self, now: Time, concern: &Concern, after: Duration) -> bool {
        if !self.concerns.contains_key(&concern.key) && self.concerns.len() >= MAX_CONCERNS {
            return false;
        }
        let noted =
            self.concerns.entry(concern.key.clone()).or_insert(Noted { since: now, ..Noted::default() });
        noted.text.clone_from(&concern.text);
        noted.all_clear.clone_from(&concern.all_clear);
        noted.is_in_memory = concern.is_in_memory;
        noted.seen = now;
        noted.is_due |= now.distance(noted.since) >= after;
        if concern.can_fall {
            noted.told = noted.told.map(|told| told.min(concern.level));
        }
        noted.is_due && noted.told.is_none_or(|told| told < concern.level)
    }

    /// A message that was not sent is made anew for the next attempt.
    pub(super) fn settle(&mut self, now: Time, message: &Message, is_sent: bool, quiet_for: Duration) {
        self.quiet = (now, quiet_for);
        if !is_sent {
            return;
        }
        self.sent = now;
        for concern in &message.problems {
            if let Some(noted) = self.concerns.get_mut(&concern.key) {
                noted.told = Some(concern.level);
            }
        }
        for concern in &message.resolved {
            self.concerns.remove(&concern.key);
        }
    }

    /// Takes in what a replica noted while the store was down.
    pub(super) fn merge(&mut self, unsaved: &Self) {
        self.concerns.extend(unsaved.concerns.clone());
        self.quiet = self.quiet.max(unsaved.quiet);
        self.sent = self.sent.max(unsaved.sent);
    }
}

impl Record for Ledger {
    type Name = ();

    const KIND: &'static Kind = Kind::NOTIFIED;
    const DESCRIPTION: &'static str = "notifications";
    const VERSION: u8 = CHECKSUMMED;
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_mins(1);

    /// Looks every ten seconds for `minutes`, and returns each message with its minute.
    fn told(
        minutes: u32,
        can_send: impl Fn(u32) -> bool,
        concerns: impl Fn(u32) -> Vec<Concern>,
    ) -> Vec<(u32, String)> {
        let (mut ledger, mut told) = (Ledger::default(), Vec::new());
        for tick in 0..minutes * 6 {
            let (minute, now) = (tick / 6, Time::from_secs(1_800_000_000 + i64::from(tick) * 10));
            let observation = Observation {
                started: Time::default(),
                concerns: concerns(minute),
                is_complete: true,
                after: MINUTE,
                over_after: MINUTE,
            };
            let Some(message) = ledger.observe(now, &observation) else { continue };
            ledger.settle(
                now,
                &message,
                can_send(minute),
                if can_send(minute) { 5 * MINUTE } else { MINUTE },
            );
            let keys = |sign, concerns: &[Concern]| {
                Vec::from_iter(concerns.iter().map(|concern| format!("{sign}{}", concern.key)))
            };
            if can_send(minute) {
                told.push((
                    minute,
                    [keys('+', &message.problems), keys('-', &message.resolved)].concat().join(" "),
                ));
            }
        }
        told
    }

    fn concern(key: &str, level: u64) -> Concern {
        Concern { key: key.into(), level, can_fall: key == "parked", ..Concern::default() }
    }

    fn said(told: &[(u32, String)]) -> Vec<(u32, &str)> {
        told.iter().map(|(minute, text)| (*minute, &**text)).collect()
    }

    #[test]
    fn concerns_are_grouped_told_once_and_told_to_be_over() {
        let told = told(
            60,
            |_| true,
            |minute| match minute {
                0..2 => vec![concern("a", 0), concern("b", 0)],
                2..20 => vec![concern("a", 0), concern("b", 0), concern("c", 0)],
                30 => vec![concern("blip", 0)],
                _ => vec![],
            },
        );
        assert_eq!(said(&told), [(1, "+a +b"), (6, "+c"), (20, "-a -b -c")]);
    }

    #[test]
    fn more_parked_events_are_told_and_fewer_are_not() {
        let level = |minute| [1, 3, 2, 3][minute as usize / 10];
        let told = told(40, |_| true, |minute| vec![concern("parked", level(minute))]);
        assert_eq!(said(&told), [(1, "+parked"), (10, "+parked"), (30, "+parked")]);
    }

    #[test]
    fn what_could_not_be_told_at_the_time_is_told_afterwards() {
        let told = told(
            30,
            |minute| minute >= 15,
            |minute| if minute < 10 { vec![concern("a", 0)] } else { vec![] },
        );
        assert_eq!(said(&told), [(15, "-a")]);
    }

    #[test]
    fn replicas_that_see_different_levels_do_not_repeat_a_message() {
        let told = told(40, |_| true, |minute| vec![concern("certificate", 2 - u64::from(minute % 4 / 2))]);
        assert_eq!(said(&told), [(1, "+certificate")]);
    }

    #[test]
    fn a_later_message_that_says_the_same_has_another_id() {
        let (mut ledger, mut ids) = (Ledger::default(), Vec::new());
        for (minute, level) in (0..).zip([1, 2, 1, 2]) {
            let (now, concerns) =
                (Time::from_secs(1_800_000_000) + MINUTE * minute, vec![concern("parked", level)]);
            let observation = Observation {
                concerns,
                is_complete: true,
                started: now,
                after: Duration::ZERO,
                over_after: MINUTE,
            };
            if let Some(message) = ledger.observe(now, &observation) {
                ledger.settle(now, &message, true, MINUTE);
                ids.push(message.id);
            }
        }
        assert_ne!(ids[1], ids[2]);
    }

    #[test]
    fn nothing_is_over_while_it_cannot_be_looked_for() {
        let mut ledger = Ledger::default();
        let mut observe = |minute: u32, concerns, is_complete| {
            let now = Time::from_secs(1_800_000_000) + MINUTE * minute;
            let message = ledger.observe(
                now,
                &Observation {
                    started: Time::default(),
                    concerns,
                    is_complete,
                    after: Duration::ZERO,
                    over_after: MINUTE,
                },
            );
            message.inspect(|message| ledger.settle(now, message, true, MINUTE)).is_some()
        };
        assert!(observe(0, vec![concern("parked", 1)], true));
        assert!(!observe(10, vec![], false));
        assert!(observe(20, vec![], true));
    }
}
