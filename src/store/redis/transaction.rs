//! One optimistic transaction.
//!
//! It first runs on guesses: what the [`Cache`] has, and that any other key is absent. A script commits
//! its writes if all that it read is really so, which for a new event takes one round trip. Otherwise
//! the script returns the true values, and the transaction runs again. One that then writes nothing only
//! fetches what it read, and is over once it has run on that.
//!
//! So a replay that the cache does not know is first taken for a new event. Its commit is refused, and
//! costs those behind it in the round that spend from the same budget one more round.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::cache::Cache;
use super::keys::Keys;
use super::large::Staged;
use crate::store::key_map::KeyMap;
use crate::store::kind::Class;
use crate::store::txn::{Change, Write};
use crate::store::{Durability, Key, LARGE, Result, Txn, Value, Work};
use crate::time::Time;

/// More bytes than this are not uploaded on a guess.
const MAX_GUESSED: usize = 64 << 10;

pub(super) struct Transaction {
    pub scope: String,
    pub durability: Durability,
    pub work: Arc<Work>,
    pub staged: Option<Staged>,
    pub reply: oneshot::Sender<Result<Progress>>,
    /// What it has read, as it all stood in Redis at one instant.
    pub fetched: Option<Reads>,
    /// A commit of its has been refused, so it guesses no more, and asks for the turn if the next is too.
    pub was_refused: bool,
}

pub(super) type Reads = KeyMap<Option<Bytes>>;

pub(super) enum Progress {
    Done(Value),
    /// This value must be uploaded first.
    Stage(Bytes),
}

/// What a transaction needs next.
pub(super) enum Step {
    Answer(Result<Progress>),
    Ask(Request),
}

pub(super) struct Request {
    pub reads: Reads,
    /// Empty where the reads are only to be fetched.
    pub writes: Vec<Write>,
    /// The transaction's result, if the writes are committed.
    pub value: Value,
}

impl Transaction {
    pub(super) fn next_step(&self, keys: &Keys, cache: &mut Cache, now: Time) -> Step {
        if let Some(result) = self.result_if_read_only(now) {
            return Step::Answer(result.map(Progress::Done));
        }
        let (mut reads, mut has_unseen_key) = (Reads::with_capacity(4), false);
        let result = Txn::run(&self.work, now.into(), true, |key| {
            if let Some(value) = reads.get(key) {
                return Ok(value.clone());
            }
            let fetched = self.fetched.as_ref().and_then(|fetched| fetched.get(key));
            let cached = cache.get(&keys.record(&self.scope, key), now);
            has_unseen_key |= fetched.is_none() && cached.is_none();
            let value = cached.or_else(|| fetched.cloned().flatten());
            reads.push(key.clone(), value.clone());
            Ok(value)
        });
        // A failure that rests on a guess does not count either.
        let Some((value, writes)) = result.ok().filter(|(_, writes)| !writes.is_empty()) else {
            return self.fetch(reads);
        };
        let size: usize = writes.iter().map(|write| write.change.size()).sum();
        // After one wrong guess, another is likely.
        if has_unseen_key && (self.was_refused || size > MAX_GUESSED) {
            return self.fetch(reads);
        }
        match writes.iter().find_map(|write| self.unstaged(&write.change)) {
            Some(large) => Step::Answer(Ok(Progress::Stage(large.clone()))),
            None => Step::Ask(Request { reads, writes, value }),
        }
    }

    pub(super) fn answer(self, result: Result<Progress>) {
        // Its caller may have given up.
        let _ = self.reply.send(result);
    }

    /// `None` if it writes, or reads anything but what has been fetched.
    fn result_if_read_only(&self, now: Time) -> Option<Result<Value>> {
        let (fetched, mut is_complete) = (self.fetched.as_ref()?, true);
        let result = Txn::run(&self.work, now.into(), true, |key| {
            let value = fetched.get(key);
            is_complete &= value.is_some();
            Ok(value.cloned().flatten())
        });
        match result {
            _ if !is_complete => None,
            Ok((value, writes)) => writes.is_empty().then_some(Ok(value)),
            Err(error) => Some(Err(error)),
        }
    }

    /// With all that it has fetched before, so that it comes to have seen everything.
    fn fetch(&self, mut reads: Reads) -> Step {
        for (key, _) in self.fetched.iter().flat_map(Reads::entries) {
            if reads.get(key).is_none() {
                reads.push(key.clone(), None);
            }
        }
        Step::Ask(Request { reads, writes: Vec::new(), value: Box::new(()) })
    }

    fn unstaged<'a>(&self, change: &'a Change) -> Option<&'a Bytes> {
        let is_staged = |value| self.staged.as_ref().is_some_and(|staged| staged.value == value);
        match change {
            Change::Put(value, _) if value.len() > LARGE && !is_staged(value) => Some(value),
            _ => None,
        }
    }
}

impl Request {
    pub(super) fn is_commit(&self) -> bool {
        !self.writes.is_empty()
    }

    /// How many bytes of values it sends.
    pub(super) fn size(&self) -> usize {
        self.writes.iter().map(|write| write.change.size()).filter(|&size| size <= LARGE).sum()
    }

    /// Has the cache show its writes as made.
    pub(super) fn remember_writes(&self, scope: &str, keys: &Keys, cache: &mut Cache) {
        for (key, change) in self.cached_writes() {
            match change {
                Change::Put(value, expires) => cache.put(&keys.record(scope, key), value.clone(), *expires),
                Change::Delete => cache.remove(&keys.record(scope, key)),
                Change::Expire(_) => {}
            }
        }
    }

    pub(super) fn forget_writes(&self, scope: &str, keys: &Keys, cache: &mut Cache) {
        self.cached_writes().for_each(|(key, _)| cache.remove(&keys.record(scope, key)));
    }

    /// No transaction reads a body.
    fn cached_writes(&self) -> impl Iterator<Item = (&Key, &Change)> {
        let writes = self.writes.iter().map(|Write { key, change }| (key, change));
        writes.filter(|(key, _)| key.kind.class != Class::Body)
    }
}
