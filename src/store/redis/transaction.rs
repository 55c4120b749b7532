//! Optimistic transactions.
//!
//! A transaction first runs on the guess that no key exists, to learn what it reads. Those keys are
//! fetched, and it runs again, until it has seen all that it reads. One that writes nothing, such
//! as a replay's, is then over, and has held up no other. One that writes takes its turn, and a
//! script commits it if nothing that it read has changed.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use redis::Script;
use redis::aio::MultiplexedConnection;
use sha1::{Digest, Sha1};

use super::Redis;
use super::large::Staged;
use crate::store::key_map::KeyMap;
use crate::store::kind::Class;
use crate::store::txn::{Change, Write};
use crate::store::{Error, Key, LARGE, Result, Txn, Value, Work};
use crate::time::Time;

static COMMIT: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("index.lua"), include_str!("commit.lua"))));

/// Redis's `TIME`, in seconds and microseconds, and the values of the keys read.
type Fetched = ((i64, u64), Vec<Option<Vec<u8>>>);

/// What a transaction has read, as it all stood at one instant.
struct Snapshot {
    now: Time,
    values: KeyMap<Option<Bytes>>,
    /// How many of `values` are Redis's. The rest are guesses.
    fetched: Option<usize>,
}

enum Progress {
    Done(Value),
    /// This value must be uploaded first.
    Stage(Bytes),
}

/// A replica takes a scope's commits in turn, so that it only ever races other replicas.
#[derive(Default)]
pub(super) struct Turns(Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>);

impl Redis {
    pub(super) async fn run(&self, scope: &str, work: &Work) -> Result<Value> {
        let attempt = |staged| self.connection.call(move |redis| self.try_run(redis, scope, work, staged));
        if let Progress::Done(value) = attempt(None).await? {
            return Ok(value);
        }
        // To bound memory, the large value has been dropped. It is encoded again once this lock is held.
        let _uploading = self.uploading.lock().await;
        let staged = match attempt(None).await? {
            Progress::Done(value) => return Ok(value),
            Progress::Stage(value) => self.stage(scope, value).await?,
        };
        let result = attempt(Some(&staged)).await;
        self.unstage(&staged.key).await;
        match result? {
            Progress::Done(value) => Ok(value),
            Progress::Stage(_) => Err(Error::new("a transaction may write only one large value")),
        }
    }

    async fn try_run(
        &self,
        mut connection: MultiplexedConnection,
        scope: &str,
        work: &Work,
        staged: Option<&Staged>,
    ) -> Result<Progress> {
        let mut snapshot = Snapshot { now: Time::now(), values: KeyMap::with_capacity(0), fetched: None };
        let mut turn = None;
        loop {
            let result = snapshot.run(work);
            // A result that rests on a guess does not count, even if it is a failure.
            if snapshot.fetched != Some(snapshot.values.entries().len()) {
                drop(result);
                snapshot.update(self.fetch(&mut connection, scope, &snapshot).await?);
                self.connection.note_answer();
                continue;
            }
            let (value, writes) = result?;
            if writes.is_empty() {
                return Ok(Progress::Done(value));
            }
            if let Some(value) = writes.iter().find_map(|write| unstaged(&write.change, staged)) {
                return Ok(Progress::Stage(value.clone()));
            }
            if turn.is_none() {
                let lock = self.turns.of(scope);
                turn = lock.clone().try_lock_owned().ok();
                if turn.is_none() {
                    // So that a waiting transaction holds no copy of a body.
                    drop(writes);
                    turn = Some(lock.lock_owned().await);
                    continue;
                }
            }
            let size: usize = writes.iter().map(|write| write.change.size()).sum();
            let _sending = self.bytes_in_flight.acquire_many(size.min(LARGE) as u32).await;
            let script = self.commit(scope, &snapshot, writes, staged);
            match script.invoke_async(&mut connection).await? {
                Some(changed) => snapshot.update(changed),
                None => return Ok(Progress::Done(value)),
            }
        }
    }

    async fn fetch(
        &self,
        connection: &mut MultiplexedConnection,
        scope: &str,
        snapshot: &Snapshot,
    ) -> Result<Fetched> {
        let keys: Vec<_> =
            snapshot.values.entries().iter().map(|(key, _)| self.record_key(scope, key)).collect();
        if keys.is_empty() {
            return Ok((redis::cmd("TIME").query_async(connection).await?, Vec::new()));
        }
        // The time last, so that it is no earlier than any time in the values.
        let (values, time) = redis::pipe().cmd("MGET").arg(keys).cmd("TIME").query_async(connection).await?;
        Ok((time, values))
    }

    fn commit(
        &self,
        scope: &str,
        snapshot: &Snapshot,
        writes: Vec<Write>,
        staged: Option<&Staged>,
    ) -> redis::ScriptInvocation<'static> {
        let exists = |key: &Key| snapshot.values.get(key).is_some_and(Option::is_some);
        let mut script = COMMIT.arg(snapshot.values.entries().len());
        script.arg(writes.iter().any(|write| write.adds(exists)));
        let absent = self.key(scope, "absent");
        script.key(&absent).key(staged.map_or(&absent, |staged| &staged.key));
        for (key, value) in snapshot.values.entries() {
            let hash = value.as_ref().map(|value| hex::encode(Sha1::digest(value)));
            script.key(self.record_key(scope, key)).arg(hash.unwrap_or_default());
        }
        for Write { key, change } in writes {
            let (action, value, expires) = match change {
                Change::Put(value, expires) if value.len() > LARGE => ("move", Bytes::new(), expires),
                Change::Put(value, expires) => ("set", value, expires),
                Change::Expire(expires) => ("expire", Bytes::new(), expires),
                Change::Delete => ("delete", Bytes::new(), Time::NEVER),
            };
            let expires = if expires == Time::NEVER { String::new() } else { expires.millis().to_string() };
            script.key(self.record_key(scope, &key)).arg(action).arg(&*value).arg(expires);
            if key.kind.class == Class::Ordered {
                script.key(&self.index_keys(scope, key.kind)).arg(key.bytes());
            } else {
                script.arg("");
            }
        }
        script
    }
}

fn unstaged<'a>(change: &'a Change, staged: Option<&Staged>) -> Option<&'a Bytes> {
    match change {
        Change::Put(value, _) if value.len() > LARGE && staged.is_none_or(|staged| staged.value != value) => {
            Some(value)
        }
        _ => None,
    }
}

impl Snapshot {
    fn run(&mut self, work: &Work) -> Result<(Value, Vec<Write>)> {
        Txn::run(work, self.now.into(), true, |key| {
            if let Some(value) = self.values.get(key) {
                return Ok(value.clone());
            }
            self.values.push(key.clone(), None);
            Ok(None)
        })
    }

    fn update(&mut self, (time, values): Fetched) {
        self.now = super::time_of(time);
        self.fetched = Some(values.len());
        for (known, value) in self.values.values_mut().zip(values) {
            *known = value.map(Bytes::from);
        }
    }
}

impl Turns {
    fn of(&self, scope: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut turns = self.0.lock();
        turns.get(scope).and_then(Weak::upgrade).unwrap_or_else(|| {
            let turn = Arc::default();
            turns.insert(scope.to_owned(), Arc::downgrade(&turn));
            turn
        })
    }

    pub(super) fn forget_idle(&self) {
        self.0.lock().retain(|_, turn| turn.strong_count() > 0);
    }
}
