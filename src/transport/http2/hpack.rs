//! Which entries of a client's HPACK table are pseudo-headers, such as `:path`.
//!
//! `h2` copies ordinary fields, but keeps a pseudo-header as a slice, which keeps a read buffer alive.
//! An ordinary client has one or two in its table.

use std::collections::VecDeque;

/// No table of 4 KiB has more.
pub(super) const MAX_ENTRIES: usize = 128;
/// The static table's `:authority`, `:method`, `:path` and `:scheme` have indexes up to this.
const LAST_PSEUDO_INDEX: usize = 7;
const FIRST_DYNAMIC_INDEX: usize = 62;

/// Newest first, as indexes count. It may go on past entries that `h2` has evicted.
#[derive(Default)]
pub(super) struct Table {
    is_pseudo: VecDeque<bool>,
    pub pseudo_headers: usize,
}

impl Table {
    /// Follows one header block. `None` if it is not well formed.
    pub(super) fn read(&mut self, mut block: &[u8]) -> Option<()> {
        while let Some(&first) = block.first() {
            let (prefix, is_literal, is_added) = match first {
                0x80.. => (0x7f, false, false),
                0x40.. => (0x3f, true, true),
                0x20.. => (0x1f, false, false),
                _ => (0x0f, true, false),
            };
            let index = integer(&mut block, prefix)?;
            if !is_literal {
                continue;
            }
            let is_pseudo = match index {
                // A colon, plain or in Huffman's code.
                0 => matches!(string(&mut block)?, [b':' | 0xb8 | 0xb9, ..]),
                FIRST_DYNAMIC_INDEX.. => *self.is_pseudo.get(index.checked_sub(FIRST_DYNAMIC_INDEX)?)?,
                _ => index <= LAST_PSEUDO_INDEX,
            };
            string(&mut block)?;
            if is_added {
                self.add(is_pseudo);
            }
        }
        Some(())
    }

    fn add(&mut self, is_pseudo: bool) {
        if self.is_pseudo.len() == MAX_ENTRIES && self.is_pseudo.pop_back() == Some(true) {
            self.pseudo_headers = self.pseudo_headers.saturating_sub(1);
        }
        self.is_pseudo.push_front(is_pseudo);
        if is_pseudo {
            self.pseudo_headers = self.pseudo_headers.saturating_add(1);
        }
    }
}

/// Reads an HPACK integer. `prefix` masks the bits of the first byte that are part of the integer.
fn integer(block: &mut &[u8], prefix: u8) -> Option<usize> {
    let mut value = usize::from(block.split_off_first()? & prefix);
    if value < prefix.into() {
        return Some(value);
    }
    for shift in [0, 7, 14] {
        let byte = block.split_off_first()?;
        value = value.checked_add(usize::from(byte & 0x7f) << shift)?;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}

fn string<'a>(block: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = integer(block, 0x7f)?;
    block.split_off(..length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pseudo_header_is_counted_however_it_is_named_until_it_must_have_been_evicted() {
        let mut table = Table::default();
        let mut count = |block: &[u8]| table.read(block).map(|()| table.pseudo_headers);
        assert_eq!(count(b"\x82\x04\x02/a\x3f\xe1\x1f\x40\x01x\x01y"), Some(0));
        assert_eq!(count(b"\x44\x02/a"), Some(1));
        assert_eq!(count(b"\x7e\x02/b\x7f\x01\x01z"), Some(2));
        assert_eq!(count(b"\x40\x05:path\x02/c\x40\x84\xb9\x58\xd3\x3f\x02/d"), Some(4));
        assert_eq!(count(&b"\x5c\x011".repeat(MAX_ENTRIES)), Some(0));
        assert_eq!(count(b"\x44\x05/a"), None);
    }
}
