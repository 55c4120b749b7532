//! Reading the records of an ordered kind, a page at a time.

use std::ops::{Bound, ControlFlow, RangeBounds};

use bytes::Bytes;
use futures_util::future::try_join_all;

use super::key::Key;
use super::kind::Class;
use super::record::{Record, decode, key};
use super::{ErrorKind, Result, Store};

/// Pages start small, since many readers want only the first few records, and then double.
const FIRST_PAGE: usize = 32;
pub(super) const MAX_PAGE: usize = 512;
/// Events wait behind the pages that are asked for together.
const SCOPES_AT_ONCE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Ascending,
    Descending,
}

/// The first `limit` keys, in `order`, that are at least `start` and below `end`.
#[derive(Clone)]
pub(super) struct Query {
    pub start: Key,
    pub end: Key,
    pub order: Order,
    pub limit: usize,
}

pub(super) struct Page {
    /// Of the keys that are live.
    pub values: Vec<Bytes>,
    /// The last key that was looked at, if there may be more.
    pub last: Option<Key>,
}

impl Store {
    /// Visits each live `R` whose name is in `names`, until `visit` breaks off. It is no snapshot:
    /// transactions go on between its pages.
    pub async fn range<R: Record>(
        &self,
        scope: &str,
        names: impl RangeBounds<R::Name>,
        order: Order,
        mut visit: impl FnMut(R) -> ControlFlow<()>,
    ) -> Result<()> {
        self.range_in_each(&[scope], names, order, |_, record| visit(record)).await
    }

    /// The same in several scopes, whose pages are asked for together and so come in no order. A break
    /// ends only the scope that it is in.
    pub async fn range_in_each<R: Record>(
        &self,
        scopes: &[&str],
        names: impl RangeBounds<R::Name>,
        order: Order,
        mut visit: impl FnMut(&str, R) -> ControlFlow<()>,
    ) -> Result<()> {
        self.range_values::<R>(scopes, names, order, |scope, value| Ok(visit(scope, decode(value)?))).await
    }

    /// As [`range`](Self::range), where a record that is damaged is passed over.
    pub async fn range_unless_damaged<R: Record>(
        &self,
        scope: &str,
        names: impl RangeBounds<R::Name>,
        order: Order,
        mut visit: impl FnMut(R) -> ControlFlow<()>,
    ) -> Result<()> {
        let visit = |_: &str, value: &[u8]| match decode(value) {
            Err(error) if error.kind == ErrorKind::Damaged => Ok(ControlFlow::Continue(())),
            record => Ok(visit(record?)),
        };
        self.range_values::<R>(&[scope], names, order, visit).await
    }

    async fn range_values<R: Record>(
        &self,
        scopes: &[&str],
        names: impl RangeBounds<R::Name>,
        order: Order,
        mut visit: impl FnMut(&str, &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        const { assert!(matches!(R::KIND.class, Class::Ordered)) }
        // Of many scopes, a reader wants fewer from each.
        let limit = if scopes.len() > SCOPES_AT_ONCE { FIRST_PAGE / 4 } else { FIRST_PAGE };
        let first = Query { limit, ..Query::new::<R>(&names, order) };
        self.noting(self.engine.prepare_range(scopes, R::KIND).await)?;
        for scopes in scopes.chunks(SCOPES_AT_ONCE) {
            let mut unread = Vec::from_iter(scopes.iter().map(|&scope| (scope, first.clone())));
            while !unread.is_empty() {
                unread.retain(|(_, query)| query.start < query.end);
                let read = |(scope, query)| self.engine.page(R::KIND.scope(scope), query);
                let reading = Vec::from_iter(unread.iter().map(|(scope, query)| (*scope, query)).map(read));
                let pages = self.noting(try_join_all(reading).await)?;
                'scopes: for ((scope, mut query), page) in std::mem::take(&mut unread).into_iter().zip(pages)
                {
                    for value in page.values {
                        if visit(scope, &value)?.is_break() {
                            continue 'scopes;
                        }
                    }
                    if let Some(last) = page.last {
                        query.continue_after(last);
                        unread.push((scope, query));
                    }
                }
            }
        }
        Ok(())
    }

    /// Visits every live `R` of a scope, in ascending order.
    pub async fn for_each<R: Record>(&self, scope: &str, mut visit: impl FnMut(R)) -> Result<()> {
        let visit_all = |record| {
            visit(record);
            ControlFlow::Continue(())
        };
        self.range(scope, .., Order::Ascending, visit_all).await
    }

    /// Whether a scope has a live `R`.
    pub async fn has_any<R: Record>(&self, scope: &str) -> Result<bool> {
        let mut found = false;
        let stop_at_first = |_: R| {
            found = true;
            ControlFlow::Break(())
        };
        self.range(scope, .., Order::Ascending, stop_at_first).await?;
        Ok(found)
    }
}

impl Query {
    fn new<R: Record>(names: &impl RangeBounds<R::Name>, order: Order) -> Self {
        let start = match names.start_bound() {
            Bound::Included(name) => key::<R>(name),
            Bound::Excluded(name) => key::<R>(name).successor(),
            Bound::Unbounded => Key::new(R::KIND, &()),
        };
        let end = match names.end_bound() {
            Bound::Included(name) => key::<R>(name).successor(),
            Bound::Excluded(name) => key::<R>(name),
            Bound::Unbounded => Key::end_of(R::KIND),
        };
        Self { start, end, order, limit: FIRST_PAGE }
    }

    /// The last of the keys that were found, if there are so many that more may follow.
    pub(super) fn last_of<'a, K>(&self, keys: &'a [K]) -> Option<&'a K> {
        if keys.len() < self.limit { None } else { keys.last() }
    }

    fn continue_after(&mut self, last: Key) {
        match self.order {
            Order::Ascending => self.start = last.successor(),
            Order::Descending => self.end = last,
        }
        self.limit = self.limit.saturating_mul(2).min(MAX_PAGE);
    }
}
