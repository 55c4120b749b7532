//! Every kind of record, and what the engines must know of each.
//!
//! A kind's `tag` and `text` are in users' stores, so neither may ever change or be used again. A
//! new kind needs a line here and no migration.

/// One kind of record. [`Record`](super::Record) ties it to a type.
#[derive(Debug)]
pub struct Kind {
    /// The first byte of each key.
    pub(super) tag: u8,
    /// What stands for the tag in a key's text, which Redis uses and format 1 used everywhere.
    pub(super) text: &'static str,
    pub(super) spelling: Spelling,
    pub(super) class: Class,
    /// Where it is set, the records are in this scope whichever scope's transaction uses them. A
    /// limit that spans routes can then be spent in the same commit as a route's own records.
    pub(super) shared_scope: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    /// Found only by its name.
    Plain,
    /// Also read in the order of its names, by [`Store::range`](super::Store::range). With a time
    /// first in the name, that gives a journal or a list of what is due.
    Ordered,
    /// A scope has only a few, so a full store still takes them.
    Singleton,
    /// Large, and stored apart from the records, so that a new expiry does not rewrite it.
    Body,
}

/// How a name's bytes appear in a key's text.
#[derive(Clone, Copy, Debug)]
pub(super) enum Spelling {
    Text,
    /// Of a `u64`.
    Decimal,
    Base64,
    /// Without the first digit, which is always 0.
    DeliveryId,
    /// `id:` for a first byte of 0 and `signed:` for 1, and then the rest in Base64.
    Alias,
}

use Class::{Body, Ordered, Plain, Singleton};

impl Kind {
    pub const DELIVERY: &Self = &Self::new(1, "delivery", Spelling::DeliveryId, Ordered);
    pub const ALIAS: &Self = &Self::new(2, "name", Spelling::Alias, Plain);
    /// One that has an expiry has been delivered, and a full store evicts it before it refuses anything.
    pub const BODY: &Self = &Self::new(3, "parcel", Spelling::DeliveryId, Body);
    pub const QUEUE: &Self = &Self::new(4, "queue", Spelling::Text, Singleton);
    pub const QUEUE_SLOT: &Self = &Self::new(5, "slot", Spelling::Decimal, Plain);
    pub const QUEUE_REGISTRY: &Self = &Self::new(6, "roll", Spelling::Text, Singleton).shared("_queues");
    pub const BUDGET: &Self = &Self::new(7, "budget", Spelling::Text, Singleton);
    pub const DELIVER_ONLY: &Self = &Self::new(8, "deliveronly", Spelling::Text, Singleton);
    pub const IDEMPOTENT_CALL: &Self = &Self::new(9, "keyed", Spelling::Base64, Plain);
    pub const OWNERSHIP: &Self = &Self::new(10, "owned", Spelling::Base64, Plain);
    pub const RUN_BOARD: &Self = &Self::new(11, "board", Spelling::Text, Singleton).shared("_runs");
    pub const RUN_SPENDING: &Self = &Self::new(12, "spending", Spelling::Text, Singleton).shared("_runs");
    pub const RUN_TIMER: &Self = &Self::new(13, "timer", Spelling::Base64, Ordered).shared("_runs");
    pub const RUN_TEXT: &Self = &Self::new(14, "answer", Spelling::DeliveryId, Body);
    pub const CALLBACK_BODY: &Self = &Self::new(15, "callback", Spelling::Text, Body);
    pub const COALESCED: &Self = &Self::new(16, "coalesced", Spelling::Text, Singleton).shared("_runs");
    pub const FAILED_RUN: &Self = &Self::new(17, "failed", Spelling::Base64, Plain);
    pub const HISTORY_SUMMARY: &Self = &Self::new(18, "summary", Spelling::Base64, Ordered);
    pub const HISTORY_ENTRIES: &Self = &Self::new(19, "entries", Spelling::Base64, Body);
    pub const NOTIFIED: &Self = &Self::new(20, "notified", Spelling::Text, Singleton);
    pub const PIN: &Self = &Self::new(21, "pin", Spelling::Text, Singleton);
    pub const HELD: &Self = &Self::new(22, "held", Spelling::Text, Singleton);
    pub const ITEM: &Self = &Self::new(23, "item", Spelling::Base64, Plain);
    pub const ENROLMENT: &Self = &Self::new(24, "enrolment", Spelling::Text, Singleton);

    pub(super) const ALL: [&Self; 24] = [
        Self::DELIVERY,
        Self::ALIAS,
        Self::BODY,
        Self::QUEUE,
        Self::QUEUE_SLOT,
        Self::QUEUE_REGISTRY,
        Self::BUDGET,
        Self::DELIVER_ONLY,
        Self::IDEMPOTENT_CALL,
        Self::OWNERSHIP,
        Self::RUN_BOARD,
        Self::RUN_SPENDING,
        Self::RUN_TIMER,
        Self::RUN_TEXT,
        Self::CALLBACK_BODY,
        Self::COALESCED,
        Self::FAILED_RUN,
        Self::HISTORY_SUMMARY,
        Self::HISTORY_ENTRIES,
        Self::NOTIFIED,
        Self::PIN,
        Self::HELD,
        Self::ITEM,
        Self::ENROLMENT,
    ];

    pub(super) fn tagged(tag: u8) -> Option<&'static Self> {
        Self::ALL.into_iter().find(|kind| kind.tag == tag)
    }

    /// Whether it is the journal's, which SQLite keeps in a file of its own.
    pub(super) fn is_history(&self) -> bool {
        [Self::HISTORY_SUMMARY.tag, Self::HISTORY_ENTRIES.tag].contains(&self.tag)
    }

    pub(super) const fn new(tag: u8, text: &'static str, spelling: Spelling, class: Class) -> Self {
        Self { tag, text, spelling, class, shared_scope: None }
    }

    /// A route's name cannot begin with `_`, so such a scope is never a route's.
    pub(super) const fn shared(self, scope: &'static str) -> Self {
        Self { shared_scope: Some(scope), ..self }
    }

    /// The scope that holds these records, for a caller in scope `own`.
    pub(super) fn scope<'a>(&self, own: &'a str) -> &'a str {
        self.shared_scope.unwrap_or(own)
    }
}
