//! Where the frames of a client's HTTP/2 begin and end. Their content is for `h2` to judge.

const PREFACE: usize = 24;
const HEADER: usize = 9;

const HEADERS: u8 = 0x1;
const PUSH_PROMISE: u8 = 0x5;
const CONTINUATION: u8 = 0x9;
const END_HEADERS: u8 = 0x4;

#[derive(Clone, Copy)]
pub struct Frame {
    kind: u8,
    flags: u8,
    pub stream: u32,
    pub length: usize,
}

impl Frame {
    pub fn begins_header_block(self) -> bool {
        matches!(self.kind, HEADERS | PUSH_PROMISE)
    }

    pub fn is_in_header_block(self) -> bool {
        self.begins_header_block() || self.kind == CONTINUATION
    }

    /// Whether a header block is left unfinished until this frame's end, or beyond it.
    pub fn splits_header_block(self) -> bool {
        self.kind == CONTINUATION || (self.begins_header_block() && self.flags & END_HEADERS == 0)
    }
}

pub struct Frames {
    /// What is left of the present frame's payload, or of the preface.
    payload: usize,
    header: Vec<u8>,
}

impl Default for Frames {
    fn default() -> Self {
        Self { payload: PREFACE, header: Vec::with_capacity(HEADER) }
    }
}

impl Frames {
    /// How many bytes there are until the end of the next frame's header.
    pub fn wanted(&self) -> usize {
        self.payload + HEADER - self.header.len()
    }

    /// Takes in no more than is [wanted](Self::wanted), and returns the frame that begins with that.
    pub fn advance(&mut self, bytes: &[u8]) -> Option<Frame> {
        self.header.extend_from_slice(bytes.get(self.payload..).unwrap_or_default());
        self.payload = self.payload.saturating_sub(bytes.len());
        let &[l0, l1, l2, kind, flags, s0, s1, s2, s3] = self.header.as_slice() else { return None };
        self.header.clear();
        self.payload = u32::from_be_bytes([0, l0, l1, l2]) as usize;
        Some(Frame { kind, flags, stream: u32::from_be_bytes([s0 & 0x7f, s1, s2, s3]), length: self.payload })
    }
}
