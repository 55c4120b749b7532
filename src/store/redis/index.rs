//! The index of each ordered kind, which commits keep up, and reading a page by it.

use bytes::Bytes;

use super::Redis;
use crate::store::{Key, Kind, Order, Page, Query, Result};

impl Redis {
    /// The two sorted sets of `index.lua`.
    pub(super) fn index_keys(&self, scope: &str, kind: &Kind) -> [String; 2] {
        ["names", "expiries"]
            .map(|set| self.key(kind.scope(scope), format_args!("index:{}:{set}", kind.text)))
    }

    pub(super) async fn read_page(&self, scope: &str, query: &Query) -> Result<Page> {
        let kind = query.start.kind;
        let [names, _] = self.index_keys(scope, kind);
        let start = [b"[", query.start.bytes()].concat();
        let end = [b"(", query.end.bytes()].concat();
        let mut select = redis::pipe();
        match query.order {
            Order::Ascending => select.cmd("ZRANGEBYLEX").arg((names, start, end)),
            Order::Descending => select.cmd("ZREVRANGEBYLEX").arg((names, end, start)),
        };
        let (members,): (Vec<Vec<u8>>,) = self.query(select.arg(("LIMIT", 0, query.limit))).await?;
        if members.is_empty() {
            return Ok(Page { values: Vec::new(), last: None });
        }
        let keys: Vec<_> = members.iter().map(|member| Key::from_bytes(kind, member)).collect();
        let records: Vec<_> = keys.iter().map(|key| self.record_key(scope, key)).collect();
        // A member can outlast its record for a while.
        let (values,): (Vec<Option<Vec<u8>>>,) = self.query(redis::pipe().cmd("MGET").arg(records)).await?;
        Ok(Page {
            values: values.into_iter().flatten().map(Bytes::from).collect(),
            last: query.last_of(&keys).cloned(),
        })
    }
}
