//! JSON as Hermes's Python reads it, looked into without being rebuilt.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde_bytes::ByteBuf;
use serde_json::value::RawValue;

/// Python gives up at about twice this.
pub const MAX_DEPTH: usize = 512;

/// The text of one valid JSON value. Numbers and escapes stay as the sender wrote them.
#[derive(Clone, Copy, Debug)]
pub struct Json<'a>(pub(super) &'a str);

impl<'a> Json<'a> {
    /// Names are bytes, since one may hold a lone surrogate. Of repeated names the last counts.
    pub fn members(self) -> Option<BTreeMap<ByteBuf, Self>> {
        let members: BTreeMap<ByteBuf, &RawValue> = self.parse(b'{')?;
        Some(members.into_iter().map(|(name, value)| (name, Self(value.get()))).collect())
    }

    pub fn member(self, name: &str) -> Option<Self> {
        self.members()?.remove(serde_bytes::Bytes::new(name.as_bytes()))
    }

    pub fn elements(self) -> Option<Vec<Self>> {
        let elements: Vec<&RawValue> = self.parse(b'[')?;
        Some(elements.into_iter().map(|value| Self(value.get())).collect())
    }

    /// A string's content, or a number or boolean as it is written.
    pub fn text(self) -> Option<String> {
        match self.0.as_bytes().first()? {
            // A string that Rust cannot hold keeps its escapes, and so stays distinct from others.
            b'"' => Some(serde_json::from_str(self.0).unwrap_or_else(|_| self.0.to_owned())),
            b'{' | b'[' | b'n' => None,
            _ => Some(self.0.to_owned()),
        }
    }

    /// Whether its text is one of these. To a number, zeros at the end of a fraction are nothing.
    pub fn is_among(self, texts: &[String]) -> bool {
        // As text, since IDs have more digits than a float.
        fn plain(number: &str) -> &str {
            let has_fraction = number.contains('.') && !number.contains(['e', 'E']);
            if has_fraction { number.trim_end_matches('0').trim_end_matches('.') } else { number }
        }
        match self.0.as_bytes() {
            [b'-' | b'0'..=b'9', ..] => texts.iter().any(|text| plain(text) == plain(self.0)),
            _ => self.text().is_some_and(|text| texts.contains(&text)),
        }
    }

    fn parse<T: serde::Deserialize<'a>>(self, opener: u8) -> Option<T> {
        let text = self.0.trim_ascii_start();
        (text.as_bytes().first() == Some(&opener)).then(|| serde_json::from_str(text).ok())?
    }
}

/// Checks `text`, and returns it as strict JSON. An error gives a position, never the text.
pub fn validate(text: &str) -> Result<Cow<'_, str>, String> {
    let check = |text: &str| serde_json::from_str::<IgnoredAny>(text);
    let shallow = memchr::memchr2_iter(b'{', b'[', text.as_bytes()).nth(MAX_DEPTH).is_none();
    if shallow && check(text).is_ok() {
        return Ok(text.into());
    }
    let strict = survey(text)?;
    check(&strict).map_err(|error| format!("The body is not JSON: {error}"))?;
    Ok(strict)
}

/// Bounds the nesting, and puts `null` for the `NaN` and `Infinity` that Python writes and reads.
fn survey(text: &str) -> Result<Cow<'_, str>, String> {
    let (mut strict, mut copied) = (String::new(), 0);
    let (mut depth, mut in_string) = (0_usize, false);
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => _ = bytes.next(),
            _ if in_string || at < copied => {}
            b'{' | b'[' if depth == MAX_DEPTH => {
                return Err(format!("The body is nested more than {MAX_DEPTH} deep"));
            }
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b'N' | b'I' | b'-' => {
                if let Some(word) =
                    ["NaN", "Infinity", "-Infinity"].iter().find(|word| text[at..].starts_with(**word))
                {
                    strict.extend([&text[copied..at], "null"]);
                    copied = at + word.len();
                }
            }
            _ => {}
        }
    }
    Ok(if copied == 0 { text.into() } else { (strict + &text[copied..]).into() })
}
