//! JSON as Hermes's Python reads it, looked into without being rebuilt.
//!
//! Nothing here keeps anything for each element, since a body may hold millions.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::form;

/// Python gives up at about twice this.
pub(super) const MAX_DEPTH: usize = 512;

/// One value of a payload. Numbers and escapes stay as the sender wrote them.
#[derive(Clone, Copy, Debug)]
pub struct Json<'a>(Source<'a>);

#[derive(Clone, Copy, Debug)]
enum Source<'a> {
    /// One JSON value, with no space before it.
    Text(&'a str),
    /// A whole form, which reads as an object of strings.
    Form(&'a str),
    /// One of those strings, or one of their names, still percent-encoded.
    Encoded(&'a str),
}

impl<'a> Json<'a> {
    /// `text` has been through [`validate`].
    pub(super) fn new(text: &'a str) -> Self {
        Self(Source::Text(text.trim_ascii_start()))
    }

    /// JSON that is unchecked, or cut short. It has the members that come whole before its first fault.
    pub fn start_of(bytes: &'a [u8]) -> Self {
        Self::new(bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid()))
    }

    pub(super) fn form(form: &'a str) -> Self {
        Self(Source::Form(form))
    }

    pub fn is_object(self) -> bool {
        match self.0 {
            Source::Text(text) => matches!(text.as_bytes(), [b'{', ..]),
            Source::Form(_) => true,
            Source::Encoded(_) => false,
        }
    }

    /// An object's names and values, repeated names included. Anything else has none.
    pub fn members(self) -> impl Iterator<Item = (Self, Self)> {
        let mut values = self.inside('{').into_iter().flatten();
        let members = std::iter::from_fn(move || values.next().zip(values.next()));
        let fields = form::fields(if let Source::Form(form) = self.0 { form } else { "" });
        members.chain(fields.map(|(name, value)| (Self(Source::Encoded(name)), Self(Source::Encoded(value)))))
    }

    /// Of repeated names the last counts.
    pub fn member(self, name: &str) -> Option<Self> {
        let [value] = self.pick([name]);
        value
    }

    /// Several members, in one pass.
    pub fn pick<const N: usize>(self, names: [&str; N]) -> [Option<Self>; N] {
        let mut picked = [None; N];
        if !self.is_object() {
            return picked;
        }
        for (name, value) in self.members() {
            let name = name.string();
            let wanted = names.iter().zip(&mut picked).find(|(wanted, _)| name.as_deref() == Some(wanted));
            if let Some((_, place)) = wanted {
                *place = Some(value);
            }
        }
        picked
    }

    pub fn elements(self) -> Option<impl Iterator<Item = Self>> {
        self.inside('[')
    }

    /// A string's content, unless it holds a lone surrogate.
    pub fn string(self) -> Option<Cow<'a, str>> {
        match self.0 {
            Source::Text(text) => match text.strip_prefix('"')?.strip_suffix('"')? {
                plain if !plain.contains('\\') => Some(plain.into()),
                _ => serde_json::from_str(text).ok().map(Cow::Owned),
            },
            Source::Encoded(encoded) => Some(form::decode(encoded)),
            Source::Form(_) => None,
        }
    }

    /// A string's content, or a number or boolean as it is written.
    pub fn text(self) -> Option<String> {
        self.scalar().map(Cow::into_owned)
    }

    /// Whether the value's text is one of `texts`. A number's trailing zeros are ignored: `1.50` is `1.5`.
    pub fn is_among(self, texts: &[String]) -> bool {
        // Numbers are compared as text, since IDs have more digits than a float can hold.
        fn plain(number: &str) -> &str {
            let has_fraction = number.contains('.') && !number.contains(['e', 'E']);
            if has_fraction { number.trim_end_matches('0').trim_end_matches('.') } else { number }
        }
        match self.0 {
            Source::Text(number) if matches!(number.as_bytes(), [b'-' | b'0'..=b'9', ..]) => {
                texts.iter().any(|text| plain(text) == plain(number))
            }
            _ => self.scalar().is_some_and(|scalar| texts.iter().any(|text| *text == scalar)),
        }
    }

    /// The value as it was written, in JSON or in a form's encoding.
    pub fn raw(self) -> &'a str {
        let (Source::Text(raw) | Source::Form(raw) | Source::Encoded(raw)) = self.0;
        raw
    }

    /// Appends a member's or an element's JSON.
    pub fn write(self, out: &mut Vec<u8>) {
        match self.0 {
            Source::Text(text) => out.extend_from_slice(text.as_bytes()),
            _ => write_string(&self.string().unwrap_or_default(), out),
        }
    }

    fn scalar(self) -> Option<Cow<'a, str>> {
        // A string that Rust cannot hold keeps its escapes, and so stays distinct from others.
        self.string().or(match self.0 {
            Source::Text(text) if !text.starts_with(['{', '[', 'n']) => Some(text.into()),
            _ => None,
        })
    }

    fn inside(self, opener: char) -> Option<Values<'a>> {
        let Source::Text(text) = self.0 else { return None };
        text.strip_prefix(opener).map(Values)
    }
}

/// What is left of an array or an object. In an object, names and values alternate.
struct Values<'a>(&'a str);

impl<'a> Iterator for Values<'a> {
    type Item = Json<'a>;

    fn next(&mut self) -> Option<Json<'a>> {
        let mut rest = self.0;
        while let [b',' | b':' | b' ' | b'\t' | b'\r' | b'\n', ..] = rest.as_bytes() {
            rest = rest.get(1..)?;
        }
        let value = match rest.as_bytes() {
            [] | [b']' | b'}', ..] => return None,
            [b'{' | b'[' | b'"', ..] => {
                <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(rest)).ok()?.get()
            }
            scalar => {
                let ends = |byte: &u8| matches!(byte, b',' | b']' | b'}' | b' ' | b'\t' | b'\r' | b'\n');
                rest.get(..scalar.iter().position(ends)?)?
            }
        };
        self.0 = rest.get(value.len()..)?;
        Some(Json(Source::Text(value)))
    }
}

/// Appends `text` as a JSON string.
#[expect(clippy::expect_used, reason = "a string always serializes, and writing to a Vec cannot fail")]
pub(super) fn write_string(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("a Vec takes any string");
}

/// Checks `text`, and returns it as strict JSON. An error gives a position, never the text.
pub(super) fn validate(text: &str) -> Result<Cow<'_, str>, String> {
    let check = |text: &str| serde_json::from_str::<IgnoredAny>(text);
    let shallow = memchr::memchr2_iter(b'{', b'[', text.as_bytes()).nth(MAX_DEPTH).is_none();
    if shallow && check(text).is_ok() {
        return Ok(text.into());
    }
    let strict = make_strict(text)?;
    check(&strict).map_err(|error| format!("The body is not JSON: {error}"))?;
    Ok(strict)
}

/// Bounds the nesting, and puts `null` for the `NaN` and `Infinity` that Python writes and reads.
#[expect(clippy::string_slice, reason = "`at` is at an ASCII byte, and `copied` is just past one, or zero")]
fn make_strict(text: &str) -> Result<Cow<'_, str>, String> {
    // `text[..copied]` has been written to `strict`, with its replacements.
    let mut strict = String::new();
    let mut copied = 0;
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => {
                // The escaped byte may be a quote, which does not end the string.
                bytes.next();
            }
            _ if in_string || at < copied => {}
            b'{' | b'[' if depth == MAX_DEPTH => {
                return Err(format!("The body is nested more than {MAX_DEPTH} deep"));
            }
            b'{' | b'[' => depth = depth.saturating_add(1),
            b'}' | b']' => depth = depth.saturating_sub(1),
            b'N' | b'I' | b'-' => {
                let word =
                    ["NaN", "Infinity", "-Infinity"].iter().find(|word| text[at..].starts_with(**word));
                let Some(word) = word else { continue };
                if copied == 0 {
                    // At worst every `NaN` becomes `null`. With that reserved, `strict` never reallocates.
                    strict.reserve_exact(text.len().saturating_add(text.len() / 3));
                }
                strict.extend([&text[copied..at], "null"]);
                copied = at.saturating_add(word.len());
            }
            _ => {}
        }
    }
    if copied == 0 {
        return Ok(text.into());
    }
    strict.push_str(&text[copied..]);
    Ok(strict.into())
}
