//! The two scripts of a round: their arguments, and their replies.

use std::sync::LazyLock;

use bytes::Bytes;
use redis::{Pipeline, Script, ScriptInvocation, Value};
use sha1::{Digest, Sha1};

use super::connection::Connection;
use super::keys::Keys;
use super::transaction::{Request, Transaction};
use crate::store::kind::Class;
use crate::store::txn::{Change, Write};
use crate::store::{Key, LARGE, Result};
use crate::time::Time;

static COMMIT: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("index.lua"), include_str!("commit.lua"))));
/// Sent whole, so that Redis never lacks it after commits that it has made.
const END_ROUND: &str = include_str!("end_round.lua");

/// Writes the commands of one guard's rounds.
pub(super) struct Commands {
    pub keys: Keys,
    /// Stands for this guard in [`Keys::turn`].
    token: u64,
    /// It is the copy that fills the store, which no guard may use meanwhile.
    is_import: bool,
}

/// What Redis said to one [`Request`].
pub(super) enum Reply {
    Committed,
    /// The values of its reads. If it had writes, none was made.
    Values {
        values: Vec<Option<Vec<u8>>>,
        has_turn: bool,
    },
}

impl Commands {
    pub(super) fn new(keys: Keys, is_import: bool) -> Self {
        Self { keys, token: fastrand::u64(..), is_import }
    }

    /// Adds one command.
    pub(super) fn add(&self, round: &mut Pipeline, transaction: &Transaction, request: &Request, now: Time) {
        if request.is_commit() {
            round.invoke_script(&self.commit(transaction, request, now));
            return;
        }
        // With one key more, since `MGET` needs at least one.
        round.cmd("MGET");
        for (key, _) in request.reads.entries() {
            round.arg(self.keys.record(&transaction.scope, key));
        }
        round.arg(self.keys.absent());
    }

    /// Adds one command, which may give up the turn, and may make a write for `WAIT` to follow.
    pub(super) fn add_end(&self, round: &mut Pipeline, ends_turn: bool, writes: bool) {
        let Self { keys, token, .. } = self;
        round.cmd("EVAL").arg((END_ROUND, 3, keys.absent(), keys.turn(), keys.replicated()));
        round.arg((token, ends_turn, writes));
    }

    fn commit(&self, transaction: &Transaction, request: &Request, now: Time) -> ScriptInvocation<'static> {
        let (keys, scope, Request { reads, writes, .. }) = (&self.keys, &transaction.scope, request);
        let exists = |key: &Key| reads.get(key).is_some_and(Option::is_some);
        let adds = writes.iter().any(|write| write.adds(exists));
        let staged = transaction.staged.as_ref().map_or_else(|| keys.absent(), |staged| staged.key.clone());
        let importing = if self.is_import { keys.absent() } else { keys.importing() };

        let mut script = COMMIT.key(&[keys.absent(), staged, keys.turn(), importing]);
        script.key(&keys.export());
        script.arg((reads.entries().len(), adds, now.millis(), self.token, transaction.was_refused));
        for (key, value) in reads.entries() {
            let hash = value.as_ref().map(|value| hex::encode(Sha1::digest(value)));
            script.key(keys.record(scope, key)).arg(hash.unwrap_or_default());
        }
        for Write { key, change } in writes {
            let (action, value, expires) = match change {
                Change::Put(value, expires) if value.len() > LARGE => ("move", &Bytes::new(), *expires),
                Change::Put(value, expires) => ("set", value, *expires),
                Change::Expire(expires) => ("expire", &Bytes::new(), *expires),
                Change::Delete => ("delete", &Bytes::new(), Time::NEVER),
            };
            let expires = if expires == Time::NEVER { String::new() } else { expires.millis().to_string() };
            script.key(keys.record(scope, key)).arg(action).arg(&**value).arg(expires);
            if key.kind.class == Class::Ordered {
                script.key(&keys.index(scope, key.kind)).arg(key.bytes());
            } else {
                script.arg("");
            }
        }
        script
    }
}

impl Reply {
    pub(super) fn parse(request: &Request, reply: Value) -> Result<Self> {
        let reply = reply.extract_error()?;
        if !request.is_commit() {
            return Ok(Self::Values { values: redis::from_redis_value(reply)?, has_turn: false });
        }
        Ok(match redis::from_redis_value(reply)? {
            Some((has_turn, values)) => Self::Values { values, has_turn },
            None => Self::Committed,
        })
    }
}

/// Whether Redis lacks the script, as it does after a restart. Nothing was written.
pub(super) fn needs_script(reply: &Value) -> bool {
    matches!(reply, Value::ServerError(error) if error.code() == "NOSCRIPT")
}

pub(super) async fn load_script(connection: &Connection) -> Result<()> {
    connection.query(redis::pipe().load_script(&COMMIT)).await
}
