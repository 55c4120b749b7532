//! Transactions go to Redis in rounds: all that are waiting, in one pipeline.
//!
//! Each runs as if those before it in the round had been committed, so a route's requests can all spend
//! from one budget in one round trip. Where that proves wrong, it goes again at the head of the next.

use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use redis::{Pipeline, Value};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::cache::Cache;
use super::commit::{self, Commands, Reply};
use super::connection::{Connection, MAX_WAIT, too_busy};
use super::large::Staged;
use super::transaction::{Progress, Request, Step, Transaction};
use crate::store::{Durability, Error, ErrorKind, Result, Work};
use crate::time::Time;

/// A round ends with the request that takes it past this many bytes.
const ROUND_SIZE: usize = 512 << 10;
/// The same for one scope's part of it, so that a busy route leaves room for the others.
const SCOPE_SIZE: usize = ROUND_SIZE / 2;
/// What a request counts for beside its values.
const REQUEST_SIZE: usize = 1 << 10;
/// How long Redis waits for its replicas. It is less than what counts as a stall.
const REPLICA_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Rounds {
    connection: Arc<Connection>,
    commands: Commands,
    wait_replicas: u32,
    /// Set from when too few replicas answered until enough do. Nothing is written meanwhile, since
    /// every write would end in doubt.
    lacks_replicas: AtomicBool,
    inbox: Mutex<Inbox>,
}

struct Inbox {
    transactions: Vec<Transaction>,
    /// `None` while a task is sending rounds, and has it.
    idle: Option<State>,
}

struct State {
    waiting: VecDeque<Transaction>,
    cache: Cache,
    /// Redis's time at its last answer, and when that came.
    clock: (Time, Instant),
    has_turn: bool,
}

impl Rounds {
    pub(super) fn new(connection: Arc<Connection>, commands: Commands, wait_replicas: u32) -> Self {
        let clock = (Time::now(), Instant::now());
        let state = State { waiting: VecDeque::new(), cache: Cache::new(), clock, has_turn: false };
        let inbox = Inbox { transactions: Vec::new(), idle: Some(state) }.into();
        Self { connection, commands, wait_replicas, lacks_replicas: false.into(), inbox }
    }

    pub(super) async fn run(
        self: &Arc<Self>,
        scope: &str,
        durability: Durability,
        work: &Arc<Work>,
        staged: Option<Staged>,
    ) -> Result<Progress> {
        let ((reply, result), scope, work) = (oneshot::channel(), scope.to_owned(), work.clone());
        self.submit(Transaction {
            scope,
            durability,
            work,
            staged,
            reply,
            fetched: None,
            was_refused: false,
        });
        timeout(MAX_WAIT, result).await.map_err(|_| too_busy())?.map_err(Error::new)?
    }

    /// Fails unless enough replicas have all that the primary has.
    pub(super) async fn check_replicas(&self) -> Result<()> {
        if self.wait_replicas == 0 {
            return Ok(());
        }
        let mut commands = redis::pipe();
        self.commands.add_end(&mut commands, false, true);
        self.read_wait(self.connection.send(self.add_wait(&mut commands)).await?)
    }

    fn submit(self: &Arc<Self>, transaction: Transaction) {
        let mut inbox = self.inbox.lock();
        inbox.transactions.push(transaction);
        if let Some(state) = inbox.idle.take() {
            tokio::spawn(self.clone().send_until_idle(state));
        }
    }

    async fn send_until_idle(self: Arc<Self>, mut state: State) {
        loop {
            // Lets every request that is ready join in.
            tokio::task::yield_now().await;
            {
                let mut inbox = self.inbox.lock();
                state.waiting.extend(inbox.transactions.drain(..));
                if state.waiting.is_empty() && !state.has_turn {
                    inbox.idle = Some(state);
                    return;
                }
            }
            if let Err(error) = self.round(&mut state).await {
                // These have waited through the failure already.
                state.waiting.extend(self.inbox.lock().transactions.drain(..));
                state.waiting.drain(..).for_each(|transaction| transaction.answer(Err(error.clone())));
                state.cache = Cache::new();
            }
        }
    }

    /// After an error, the transactions that were sent are among those that wait.
    async fn round(&self, state: &mut State) -> Result<()> {
        let (mut commands, ends_turn) = (redis::pipe(), std::mem::take(&mut state.has_turn));
        let sent = self.gather(state, &mut commands);
        if sent.is_empty() && !ends_turn {
            return Ok(());
        }
        let waits = sent.iter().any(|(transaction, request)| self.needs_replicas(transaction, request));
        if ends_turn || waits {
            self.commands.add_end(&mut commands, ends_turn, waits);
        }
        if waits {
            self.add_wait(&mut commands);
        }
        let mut replies = match self.send_and_set_clock(commands, state).await {
            Ok(replies) => replies,
            Err(error) => {
                state.waiting.extend(sent.into_iter().map(|(transaction, _)| transaction));
                return Err(error);
            }
        };
        let needs_script = replies.iter().any(commit::needs_script);
        let ending = replies.split_off(sent.len().min(replies.len()));
        let replicated = if waits { self.read_wait(ending) } else { Ok(()) };
        let mut again = Vec::new();
        for ((transaction, request), reply) in sent.into_iter().zip(replies) {
            if commit::needs_script(&reply) {
                request.forget_writes(&transaction.scope, &self.commands.keys, &mut state.cache);
                again.push(transaction);
            } else {
                let replicated =
                    if self.needs_replicas(&transaction, &request) { &replicated } else { &Ok(()) };
                let reply =
                    Reply::parse(&request, reply).and_then(|reply| replicated.clone().map(|()| reply));
                again.extend(self.settle(state, transaction, request, reply));
            }
        }
        again.into_iter().rev().for_each(|transaction| state.waiting.push_front(transaction));
        if needs_script { commit::load_script(&self.connection).await } else { Ok(()) }
    }

    /// Takes the transactions of one round, and adds a command for each.
    fn gather(&self, state: &mut State, commands: &mut Pipeline) -> Vec<(Transaction, Request)> {
        let (keys, now) = (&self.commands.keys, state.now());
        let (mut sent, mut size, mut scopes) = (Vec::new(), 0_usize, HashMap::<String, usize>::new());
        for transaction in std::mem::take(&mut state.waiting) {
            if transaction.reply.is_closed() {
                continue;
            }
            if size > ROUND_SIZE || scopes.get(&transaction.scope).is_some_and(|&size| size > SCOPE_SIZE) {
                state.waiting.push_back(transaction);
                continue;
            }
            // A panic would otherwise end this task, and with it every later transaction.
            let step = catch_unwind(AssertUnwindSafe(|| transaction.next_step(keys, &mut state.cache, now)));
            match step.unwrap_or_else(|_| Step::Answer(Err(Error::new("the transaction panicked")))) {
                Step::Answer(result) => transaction.answer(result),
                Step::Ask(request)
                    if self.needs_replicas(&transaction, &request) && self.lacks_replicas.load(Relaxed) =>
                {
                    transaction.answer(Err(self.too_few_replicas()));
                }
                Step::Ask(request) => {
                    self.commands.add(commands, &transaction, &request, now);
                    request.remember_writes(&transaction.scope, keys, &mut state.cache);
                    for total in [&mut size, scopes.entry(transaction.scope.clone()).or_default()] {
                        *total = total.saturating_add(request.size()).saturating_add(REQUEST_SIZE);
                    }
                    sent.push((transaction, request));
                }
            }
        }
        sent
    }

    /// Answers a transaction, or returns it for another round.
    fn settle(
        &self,
        state: &mut State,
        mut transaction: Transaction,
        mut request: Request,
        reply: Result<Reply>,
    ) -> Option<Transaction> {
        let (keys, scope, now) = (&self.commands.keys, &transaction.scope, state.now());
        match reply {
            Ok(Reply::Committed) => {
                // Again, since an earlier reply of this round may have put older values there.
                request.remember_writes(scope, keys, &mut state.cache);
                transaction.answer(Ok(Progress::Done(request.value)));
                None
            }
            Ok(Reply::Values { values, has_turn }) => {
                request.forget_writes(scope, keys, &mut state.cache);
                for (read, value) in request.reads.values_mut().zip(values) {
                    *read = value.map(Bytes::from);
                }
                for (key, value) in request.reads.entries() {
                    state.cache.note_read(&keys.record(scope, key), value.as_ref(), now);
                }
                state.has_turn |= has_turn;
                transaction.was_refused |= request.is_commit();
                transaction.fetched = Some(request.reads);
                Some(transaction)
            }
            Err(error) => {
                request.forget_writes(scope, keys, &mut state.cache);
                if error.kind == ErrorKind::Unavailable {
                    self.connection.reset();
                }
                transaction.answer(Err(error));
                None
            }
        }
    }

    /// A read counts too, where a 2xx rests on it: it may have found a write that no replica has yet.
    fn needs_replicas(&self, transaction: &Transaction, request: &Request) -> bool {
        self.wait_replicas > 0 && (request.is_commit() || transaction.durability == Durability::PowerLoss)
    }

    fn add_wait<'a>(&self, commands: &'a mut Pipeline) -> &'a mut Pipeline {
        commands.cmd("WAIT").arg((self.wait_replicas, REPLICA_TIMEOUT.as_millis() as u64))
    }

    /// `replies` are those to the end of a round, and to its `WAIT`.
    fn read_wait(&self, replies: Vec<Value>) -> Result<()> {
        let replies = Value::Array(replies).extract_error().inspect_err(|_| self.connection.reset())?;
        let ((), replicas): ((), u32) = redis::from_redis_value(replies)?;
        let is_enough = replicas >= self.wait_replicas;
        self.lacks_replicas.store(!is_enough, Relaxed);
        if is_enough {
            return Ok(());
        }
        // Another server may have become the primary.
        self.connection.reset();
        Err(self.too_few_replicas())
    }

    fn too_few_replicas(&self) -> Error {
        let wanted = self.wait_replicas;
        let cause =
            format!("too few of Redis's replicas acknowledge writes; store.wait_replicas is {wanted}");
        Error::of(ErrorKind::Unavailable, cause)
    }

    async fn send_and_set_clock(&self, mut commands: Pipeline, state: &mut State) -> Result<Vec<Value>> {
        // Last, so that it is no earlier than any time in the values.
        let mut replies = self.connection.send(commands.cmd("TIME")).await?;
        let time =
            replies.pop().unwrap_or_default().extract_error().inspect_err(|_| self.connection.reset())?;
        state.clock = (super::time_of(redis::from_redis_value(time)?), Instant::now());
        Ok(replies)
    }
}

impl State {
    /// A commit checks this against Redis's clock.
    fn now(&self) -> Time {
        self.clock.0 + self.clock.1.elapsed()
    }
}
