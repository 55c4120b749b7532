//! Edits route tables in the text of a file, so that every other byte stays as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use toml_edit::{Document, Item, Table};

/// A `[routes.NAME]` with a header of its own.
pub(super) struct RouteTable {
    /// Its whole lines, from the header to the last entry.
    span: Range<usize>,
    lines: BTreeSet<String>,
    has_inner_tables: bool,
    pub entries: Vec<Entry>,
}

/// A `key = value`.
pub(super) struct Entry {
    pub key: String,
    /// With its comment and its line ending.
    pub line: String,
    pub comment: String,
    value: toml::Value,
    value_text: String,
    span: Range<usize>,
    value_span: Range<usize>,
}

/// Changes to a text, none of which overlap.
pub(super) struct Edits<'a> {
    text: &'a str,
    replacements: Vec<(Range<usize>, String)>,
    appended: String,
}

impl RouteTable {
    pub(super) fn all(text: &str) -> BTreeMap<String, Self> {
        let Ok(document) = Document::parse(text) else { return BTreeMap::new() };
        let routes = document.get("routes").and_then(Item::as_table).into_iter().flatten();
        routes
            .filter_map(|(name, item)| Some((name.to_owned(), Self::new(text, item.as_table()?)?)))
            .collect()
    }

    /// Of a text that has no other.
    pub(super) fn only(text: &str) -> Option<Self> {
        Self::all(text).into_values().next()
    }

    fn new(text: &str, table: &Table) -> Option<Self> {
        if table.is_dotted() || table.is_implicit() {
            return None;
        }
        let entries = Vec::from_iter(table.iter().filter_map(|(key, item)| Entry::new(text, key, item)));
        let header = table.span()?.start;
        let header = whole_lines(text, &(header..header));
        let span = header.start..entries.iter().map(|entry| entry.span.end).max().unwrap_or(header.end);
        let lines = text.get(span.clone())?.lines().map(|line| line.trim().to_owned());
        Some(Self {
            lines: lines.filter(|line| !line.is_empty()).collect(),
            has_inner_tables: entries.len() < table.len(),
            span,
            entries,
        })
    }

    pub(super) fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.key == key)
    }

    pub(super) fn value(&self, key: &str) -> Option<&toml::Value> {
        self.entry(key).map(|entry| &entry.value)
    }

    /// Whether it has the same lines, comments included, and nothing more.
    pub(super) fn reads_as(&self, other: &Self) -> bool {
        self.lines == other.lines && !self.has_inner_tables
    }
}

impl Entry {
    fn new(text: &str, key: &str, item: &Item) -> Option<Self> {
        let value_span = item.as_value()?.span()?;
        let span = whole_lines(text, &value_span);
        let value_text = text.get(value_span.clone())?;
        Some(Self {
            key: key.to_owned(),
            line: text.get(span.clone())?.to_owned(),
            comment: text.get(value_span.end..span.end)?.trim().to_owned(),
            value: value_text.parse().ok()?,
            value_text: value_text.to_owned(),
            span,
            value_span,
        })
    }
}

impl<'a> Edits<'a> {
    pub(super) fn of(text: &'a str) -> Self {
        Self { text, replacements: Vec::new(), appended: String::new() }
    }

    pub(super) fn append(&mut self, lines: &str) {
        self.appended += lines;
    }

    pub(super) fn add_line(&mut self, table: &RouteTable, line: &str) {
        self.replacements.push((table.span.end..table.span.end, line.to_owned()));
    }

    pub(super) fn replace_line(&mut self, entry: &Entry, line: &str) {
        self.replacements.push((entry.span.clone(), line.to_owned()));
    }

    pub(super) fn replace_value(&mut self, entry: &Entry, new: &Entry) {
        self.replacements.push((entry.value_span.clone(), new.value_text.clone()));
    }

    pub(super) fn leave_only_comment(&mut self, entry: &Entry) {
        let line = if entry.comment.is_empty() { String::new() } else { format!("{}\n", entry.comment) };
        self.replace_line(entry, &line);
    }

    /// With the blank line that it was added with.
    pub(super) fn remove_table(&mut self, table: &RouteTable) {
        let before = self.text.get(..table.span.start).unwrap_or_default();
        let shorter = before.strip_suffix("\r\n").or_else(|| before.strip_suffix('\n'));
        let start = shorter.filter(|shorter| shorter.ends_with('\n')).unwrap_or(before).len();
        self.replacements.push((start..table.span.end, String::new()));
    }

    /// New lines end as the text's first line does.
    pub(super) fn apply(mut self) -> String {
        let is_crlf = self.text.split_once('\n').is_some_and(|(line, _)| line.ends_with('\r'));
        let newline = if is_crlf { "\r\n" } else { "\n" };
        let end = self.text.len();
        self.replacements.sort_by_key(|(span, _)| (span.start, span.end));
        self.replacements.push((end..end, self.appended));
        let (mut result, mut done) = (String::new(), 0);
        for (span, new) in self.replacements {
            result += self.text.get(done..span.start).unwrap_or_default();
            let follows_open_line = span.is_empty() && !result.is_empty() && !result.ends_with('\n');
            if follows_open_line && !new.is_empty() {
                result += newline;
            }
            result += &new.replace('\n', newline);
            done = span.end;
        }
        result
    }
}

/// From the start of its first line, after any byte-order mark, to the end of its last.
fn whole_lines(text: &str, span: &Range<usize>) -> Range<usize> {
    let (before, after) =
        (text.get(..span.start).unwrap_or_default(), text.get(span.end..).unwrap_or_default());
    let line_start = before.rsplit(['\n', '\u{feff}']).next().unwrap_or_default();
    let line_end = after.split_inclusive('\n').next().unwrap_or_default();
    span.start.saturating_sub(line_start.len())..span.end.saturating_add(line_end.len())
}
