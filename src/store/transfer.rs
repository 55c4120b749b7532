//! Backing a store up, and copying one to another engine. Records go as they are, with their expiries.

use std::path::Path;

use super::redis::{self, Redis};
use super::sqlite::{self, Draft};
use super::txn::{Change, Write};
use super::{Error, Kind, RedisSettings, Result};

/// Writes, each with its scope.
pub(super) type Batch = Vec<(String, Write)>;

/// A store that is being read.
pub(crate) struct Source(Reader);

enum Reader {
    Files(Vec<sqlite::Export>),
    Redis(Box<redis::Export>),
}

/// A store that is being filled. It cannot be used until it is whole.
pub(crate) struct Target(Writer);

enum Writer {
    Files { events: Box<Draft>, history: Option<Box<Draft>> },
    Redis { redis: Box<Redis>, with_history: bool },
}

/// A consistent copy of an SQLite store, which a guard may be using.
pub(crate) fn back_up_file(path: &Path, to: &Path) -> Result<()> {
    sqlite::back_up(path, to)
}

/// Whether a guard is running on this Redis store. It takes a few seconds to tell.
pub(crate) async fn is_in_use(settings: &RedisSettings) -> Result<bool> {
    Redis::new(settings)?.is_in_use().await
}

/// Returns how many records it wrote. One that changed in Redis meanwhile counts again.
pub(crate) async fn copy(mut source: Source, target: Target) -> Result<u64> {
    let mut count = 0_u64;
    let copying = async {
        while let Some(batch) = source.next().await? {
            count = count.saturating_add(target.write(batch).await?);
        }
        Ok(())
    };
    let copied: Result<()> = copying.await;
    source.end().await;
    copied?;
    target.finish().await.map(|()| count)
}

impl Source {
    /// The events' file, and the history's if there is one.
    pub(crate) fn files<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Result<Self> {
        Ok(Self(Reader::Files(paths.into_iter().map(sqlite::Export::begin).collect::<Result<_>>()?)))
    }

    pub(crate) async fn redis(settings: &RedisSettings) -> Result<Self> {
        if Redis::new(settings)?.has_unfinished_import().await? {
            return Err(Error::new("a `store copy` into this store has not finished"));
        }
        Ok(Self(Reader::Redis(redis::Export::begin(settings).await?.into())))
    }

    /// Whether it has nothing but what a guard writes without any event.
    pub(crate) async fn holds_no_event(mut self) -> Result<bool> {
        let is_of_events = |kind: &Kind| {
            !kind.is_history() && ![Kind::QUEUE_REGISTRY.tag, Kind::NOTIFIED.tag].contains(&kind.tag)
        };
        let is_unused = loop {
            match self.next().await {
                Ok(Some(batch)) if batch.iter().any(|(_, write)| is_of_events(write.key.kind)) => {
                    break Ok(false);
                }
                Ok(Some(_)) => {}
                Ok(None) => break Ok(true),
                Err(error) => break Err(error),
            }
        };
        self.end().await;
        is_unused
    }

    async fn next(&mut self) -> Result<Option<Batch>> {
        match &mut self.0 {
            Reader::Files(files) => files.iter_mut().find_map(|file| file.next().transpose()).transpose(),
            Reader::Redis(export) => export.next().await,
        }
    }

    /// Lets another backup or copy begin.
    pub(crate) async fn end(self) {
        if let Reader::Redis(export) = self.0 {
            export.end().await;
        }
    }
}

impl Target {
    /// Any files at these paths are replaced once the copy is whole.
    pub(crate) fn files(events: &Path, history: Option<&Path>) -> Result<Self> {
        let draft = |path| Draft::with_tables(path).map(Box::new);
        Ok(Self(Writer::Files { events: draft(events)?, history: history.map(draft).transpose()? }))
    }

    /// `None` if the store has records already. Those of a copy that did not finish are deleted.
    pub(crate) async fn redis(settings: &RedisSettings, with_history: bool) -> Result<Option<Self>> {
        let redis = Redis::for_import(settings)?;
        if redis.has_unfinished_import().await? {
            let mut leftovers = redis::Export::begin(settings).await?;
            while let Some(mut batch) = leftovers.next().await? {
                batch.retain(|(_, write)| matches!(write.change, Change::Put(..)));
                batch.iter_mut().for_each(|(_, write)| write.change = Change::Delete);
                redis.import(batch).await?;
            }
            leftovers.end().await;
        } else if !Source::redis(settings).await?.holds_no_event().await? {
            return Ok(None);
        }
        redis.begin_import().await?;
        Ok(Some(Self(Writer::Redis { redis: redis.into(), with_history })))
    }

    async fn write(&self, mut batch: Batch) -> Result<u64> {
        let with_history = match &self.0 {
            Writer::Files { history, .. } => history.is_some(),
            Writer::Redis { with_history, .. } => *with_history,
        };
        batch.retain(|(_, write)| with_history || !write.key.kind.is_history());
        let count = batch.len() as u64;
        match &self.0 {
            Writer::Files { events, history } => {
                for (scope, write) in batch {
                    let file = history.as_ref().filter(|_| write.key.kind.is_history()).unwrap_or(events);
                    file.write(&scope, write)?;
                }
            }
            Writer::Redis { redis, .. } => redis.import(batch).await?,
        }
        Ok(count)
    }

    async fn finish(self) -> Result<()> {
        match self.0 {
            Writer::Files { events, history } => {
                for file in history.into_iter().chain([events]) {
                    file.finish()?;
                    file.install()?;
                }
                Ok(())
            }
            Writer::Redis { redis, .. } => redis.finish_import().await,
        }
    }
}

pub(super) fn unknown_kind() -> Error {
    Error::new("the store has a record that this hermes-guard does not know; use the version that wrote it")
}
