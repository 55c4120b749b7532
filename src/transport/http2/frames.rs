//! Finds the frame boundaries in what an HTTP/2 client sends. Validating frames is left to `h2`:
//! header blocks are read here only to learn what `h2` retains of them.

use super::hpack::{MAX_ENTRIES, Table};

const PREFACE: usize = 24;
const HEADER: usize = 9;

const HEADERS: u8 = 0x1;
const PUSH_PROMISE: u8 = 0x5;
const CONTINUATION: u8 = 0x9;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;

/// A larger header frame is not looked into.
const MAX_KEPT: usize = 8 << 10;

#[derive(Clone, Copy)]
pub(super) struct Frame {
    kind: u8,
    flags: u8,
    pub stream: u32,
    pub length: usize,
}

impl Frame {
    pub(super) fn begins_header_block(self) -> bool {
        matches!(self.kind, HEADERS | PUSH_PROMISE)
    }

    pub(super) fn is_in_header_block(self) -> bool {
        self.begins_header_block() || self.kind == CONTINUATION
    }

    /// Whether a header block is left unfinished until this frame's end, or beyond it.
    pub(super) fn splits_header_block(self) -> bool {
        self.kind == CONTINUATION || (self.begins_header_block() && self.flags & END_HEADERS == 0)
    }

    /// The header block in this frame's `payload`, if it is whole and `h2` will decode it.
    fn block(self, payload: &[u8]) -> Option<&[u8]> {
        if self.kind != HEADERS || self.splits_header_block() {
            return None;
        }
        let payload = if self.flags & PADDED == 0 {
            payload
        } else {
            let (&padding, rest) = payload.split_first()?;
            rest.get(..rest.len().checked_sub(padding.into())?)?
        };
        if self.flags & PRIORITY == 0 {
            return Some(payload);
        }
        let ([d0, d1, d2, d3, _weight], block) = payload.split_first_chunk()?;
        let dependency = u32::from_be_bytes([d0 & 0x7f, *d1, *d2, *d3]);
        // `h2` refuses a stream that depends on itself, without decoding its block.
        (dependency != self.stream).then_some(block)
    }
}

pub(super) struct Frames {
    /// What is left of the present frame's payload, or of the preface.
    payload: usize,
    header: Vec<u8>,
    /// The present header frame, and its payload so far.
    kept: Option<(Frame, Vec<u8>)>,
    header_frames: usize,
    /// `None` once a header block could not be followed.
    table: Option<Table>,
}

impl Default for Frames {
    fn default() -> Self {
        Self {
            payload: PREFACE,
            header: Vec::with_capacity(HEADER),
            kept: None,
            header_frames: 0,
            table: Some(Table::default()),
        }
    }
}

impl Frames {
    /// How many bytes there are until the end of the next frame's header.
    pub(super) fn wanted(&self) -> usize {
        self.payload.saturating_add(HEADER.saturating_sub(self.header.len()))
    }

    /// How many of `h2`'s read buffers its HPACK table may be keeping alive.
    pub(super) fn pinned_buffers(&self) -> usize {
        self.table.as_ref().map_or(self.header_frames.min(MAX_ENTRIES), |table| table.pseudo_headers)
    }

    /// `bytes` must be no longer than [`Self::wanted`]. Returns the frame whose header they complete, if any.
    pub(super) fn advance(&mut self, bytes: &[u8]) -> Option<Frame> {
        let (payload, header) = bytes.split_at(self.payload.min(bytes.len()));
        self.payload = self.payload.saturating_sub(payload.len());
        self.follow_headers(payload);
        self.header.extend_from_slice(header);
        let &[l0, l1, l2, kind, flags, s0, s1, s2, s3] = self.header.as_slice() else { return None };
        self.header.clear();
        self.payload = u32::from_be_bytes([0, l0, l1, l2]) as usize;
        let frame =
            Frame { kind, flags, stream: u32::from_be_bytes([s0 & 0x7f, s1, s2, s3]), length: self.payload };
        if frame.is_in_header_block() {
            self.header_frames = self.header_frames.saturating_add(1);
            if frame.length > MAX_KEPT {
                self.table = None;
            }
            self.kept = self.table.is_some().then(|| (frame, Vec::new()));
        }
        Some(frame)
    }

    fn follow_headers(&mut self, payload: &[u8]) {
        let Some((_, kept)) = &mut self.kept else { return };
        kept.extend_from_slice(payload);
        if self.payload > 0 {
            return;
        }
        if let Some((frame, kept)) = self.kept.take()
            && let Some(table) = &mut self.table
            && frame.block(&kept).and_then(|block| table.read(block)).is_none()
        {
            self.table = None;
        }
    }
}
