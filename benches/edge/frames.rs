//! HTTP/2 that no client library would write. Each connection leaves the server no window for answers.

use bytes::Bytes;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const UNKNOWN: u8 = 0x77;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

/// 32 streams, each with 900 header fields that have a short name and no value.
pub fn many_fields() -> Bytes {
    let mut block = head("/webhooks/r0");
    let symbols = || ('0'..='9').chain('a'..='z');
    let names = symbols().flat_map(|first| symbols().map(move |second| format!("{first}{second}")));
    // An empty `te` would be malformed.
    block.extend(names.filter(|name| name != "te").take(900).flat_map(|name| field(&name, "")));
    connection((0..32).flat_map(|n| frame(HEADERS, END_HEADERS, 2 * n + 1, &block)))
}

/// One stream's body in frames of 256 bytes, so far apart that each is in a read buffer of its own.
pub fn sparse_data(path: &str) -> Bytes {
    let block = [head(path), field("x-hub-signature-256", &format!("sha256={:064}", 0))].concat();
    let pair = [frame(DATA, 0, 1, &[b' '; 256]), frame(UNKNOWN, 0, 0, &[0; 16_000])].concat();
    connection(frame(HEADERS, END_HEADERS, 1, &block).into_iter().chain(pair.repeat(500)))
}

fn connection(frames: impl Iterator<Item = u8>) -> Bytes {
    let no_window = frame(SETTINGS, 0, 0, &[0, 4, 0, 0, 0, 0]);
    let opening = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".into(), no_window, frame(SETTINGS, ACK, 0, &[])];
    opening.into_iter().flatten().chain(frames).collect()
}

fn head(path: &str) -> Vec<u8> {
    let pseudo = [(":method", "POST"), (":scheme", "https"), (":path", path), (":authority", "localhost")];
    pseudo.into_iter().flat_map(|(name, value)| field(name, value)).collect()
}

fn field(name: &str, value: &str) -> Vec<u8> {
    [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}
