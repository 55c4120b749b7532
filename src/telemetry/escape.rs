//! Escapes the characters with which a sender could command a terminal, or break or reorder a line.

use std::borrow::Cow;

/// For one line of plain text: `\u{202e}`, as in Rust.
pub(crate) fn text(line: &str) -> Cow<'_, str> {
    escape(line, |c, out| out.extend(c.escape_default()))
}

/// For one line of JSON: `\u202e`. JSON has these characters only inside strings, so the line
/// stays valid and decodes to the same text.
pub(crate) fn json(line: &str) -> Cow<'_, str> {
    escape(line, |c, out| out.push_str(&format!("\\u{:04x}", u32::from(c))))
}

fn escape(line: &str, write: impl Fn(char, &mut String)) -> Cow<'_, str> {
    // Nearly every line is printable ASCII. A fold has no early exit, and so looks at many bytes at once.
    let is_plain = line.bytes().fold(true, |is_plain, byte| is_plain & matches!(byte, b' '..=b'~'));
    if is_plain || !line.contains(needs_escape) {
        return line.into();
    }
    let mut escaped = String::with_capacity(line.len());
    for c in line.chars() {
        if needs_escape(c) { write(c, &mut escaped) } else { escaped.push(c) }
    }
    escaped.into()
}

/// C0, DEL and C1, the line and paragraph separators, and the bidirectional controls. Each fits in
/// the four digits of a JSON escape.
fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{206f}')
}
