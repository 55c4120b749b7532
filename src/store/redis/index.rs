//! The index of each ordered kind, which commits keep up, and reading a page by it.

use bytes::Bytes;

use super::Redis;
use crate::store::{Key, Order, Page, Query, Result};

impl Redis {
    pub(super) async fn read_page(&self, scope: &str, query: &Query) -> Result<Page> {
        let kind = query.start.kind;
        let [names, _] = self.keys.index(scope, kind);
        let start = [b"[", query.start.bytes()].concat();
        let end = [b"(", query.end.bytes()].concat();
        let mut select = redis::pipe();
        match query.order {
            Order::Ascending => select.cmd("ZRANGEBYLEX").arg((names, start, end)),
            Order::Descending => select.cmd("ZREVRANGEBYLEX").arg((names, end, start)),
        };
        let (members,): (Vec<Vec<u8>>,) =
            self.connection.query(select.arg(("LIMIT", 0, query.limit))).await?;
        if members.is_empty() {
            return Ok(Page { values: Vec::new(), last: None });
        }
        let keys: Vec<_> = members.iter().map(|member| Key::from_bytes(kind, member)).collect();
        let records: Vec<_> = keys.iter().map(|key| self.keys.record(scope, key)).collect();
        // A member can outlast its record for a while.
        let (values,): (Vec<Option<Vec<u8>>>,) =
            self.connection.query(redis::pipe().cmd("MGET").arg(records)).await?;
        Ok(Page {
            values: values.into_iter().flatten().map(Bytes::from).collect(),
            last: query.last_of(&keys).cloned(),
        })
    }
}
