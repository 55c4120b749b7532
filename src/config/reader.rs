//! Reads TOML key by key, so that every problem is found in one pass and each knows its line.

use std::cell::RefCell;
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use secrecy::SecretString;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::known_secrets::KnownSecrets;
use crate::units;

/// Something wrong with the configuration, and how to put it right.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Problem {
    pub file: PathBuf,
    pub line: Option<usize>,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(f, "{}{line}: {}", self.file.display(), self.message)
    }
}

/// The problems that reading has found so far, and the files that it has used.
#[derive(Default)]
pub(super) struct Diagnostics {
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
    pub unserved: Vec<Problem>,
    pub home_errors: Vec<Problem>,
    /// Every file that was read or looked for.
    pub files: Vec<WatchedFile>,
    /// Those of them that hold a secret.
    pub secret_files: Vec<PathBuf>,
    pub secrets: KnownSecrets,
}

/// A file, and enough about it to tell that it has changed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WatchedFile {
    pub path: PathBuf,
    version: Option<(u64, u64, i64, i64)>,
}

impl WatchedFile {
    pub fn new(path: &Path) -> Self {
        let version =
            path.metadata().ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
        Self { path: path.to_owned(), version }
    }
}

pub(super) struct Reader<'a> {
    pub file: &'a Path,
    pub text: &'a str,
    pub diagnostics: RefCell<Diagnostics>,
}

impl<'a> Reader<'a> {
    pub(super) fn root(&'a self, table: &'a DeTable<'a>) -> Section<'a> {
        let at = Location { reader: self, name: String::new(), offset: 0 };
        Section { layers: vec![Layer { name: String::new(), table }], at, asked: RefCell::default() }
    }

    pub(super) fn problem(&self, offset: usize, message: String) -> Problem {
        let newlines = memchr::memchr_iter(b'\n', self.text.as_bytes()).take_while(|&at| at < offset).count();
        Problem { file: self.file.to_owned(), line: Some(newlines.saturating_add(1)), message }
    }
}

/// A place in the file, at which to report.
#[derive(Clone)]
pub(super) struct Location<'a> {
    reader: &'a Reader<'a>,
    name: String,
    offset: usize,
}

impl Location<'_> {
    /// The same place, for something that has no key of its own.
    pub(super) fn about(&self, name: String) -> Self {
        Self { name, ..self.clone() }
    }

    /// Records an error. Always returns `None`, which the caller can return in place of its value.
    pub(super) fn error<T>(&self, message: impl fmt::Display) -> Option<T> {
        self.reader.diagnostics.borrow_mut().errors.push(self.problem(message));
        None
    }

    /// Records an error, where there is no value to return.
    pub(super) fn reject(&self, message: impl fmt::Display) {
        self.error::<()>(message);
    }

    /// Records an error that leaves one route unserved, and does not fail the load: its cause is in
    /// Hermes's files, which the agent can change.
    pub(super) fn leave_out<T>(&self, message: impl fmt::Display) -> Option<T> {
        self.reader.diagnostics.borrow_mut().unserved.push(self.problem(message));
        None
    }

    /// An error in Hermes's home that is not one route's. It fails neither a start nor a reload.
    pub(super) fn home_error(&self, message: impl fmt::Display) {
        self.reader.diagnostics.borrow_mut().home_errors.push(self.problem(message));
    }

    pub(super) fn warn(&self, message: impl fmt::Display) {
        self.reader.diagnostics.borrow_mut().warnings.push(self.problem(message));
    }

    /// Records the error of `result`, if it has one.
    pub(super) fn check<T>(&self, result: Result<T, impl fmt::Display>) -> Option<T> {
        result.map_or_else(|message| self.error(message), Some)
    }

    /// Relative paths start at the configuration file's folder, and `~` is the user's home.
    pub(super) fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        match (path.as_ref().strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.reader.file.parent().unwrap_or(Path::new("")).join(path),
        }
    }

    /// Notes a file that the configuration depends on, so that a change to it causes a reload.
    pub(super) fn watch(&self, path: &Path) {
        self.reader.diagnostics.borrow_mut().files.push(WatchedFile::new(path));
    }

    /// Notes that the configuration file itself holds a secret.
    pub(super) fn note_secret(&self) {
        self.reader.diagnostics.borrow_mut().secret_files.push(self.reader.file.to_owned());
    }

    /// Notes a secret, so that it is masked wherever a request carries it.
    pub(super) fn conceal(&self, secret: &SecretString) {
        self.reader.diagnostics.borrow_mut().secrets.add(secret);
    }

    pub(super) fn read_secret(&self, path: &Path) -> Option<Vec<u8>> {
        self.reader.diagnostics.borrow_mut().secret_files.push(path.to_owned());
        self.read(path)
    }

    pub(super) fn read(&self, path: &Path) -> Option<Vec<u8>> {
        self.watch(path);
        self.check(std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display())))
    }

    fn problem(&self, message: impl fmt::Display) -> Problem {
        let name = if self.name.is_empty() { String::new() } else { format!("{}: ", self.name) };
        self.reader.problem(self.offset, format!("{name}{message}"))
    }
}

/// A table, over any tables that supply its defaults. Dropping it reports the keys never asked for.
pub(super) struct Section<'a> {
    pub at: Location<'a>,
    layers: Vec<Layer<'a>>,
    asked: RefCell<Vec<&'static str>>,
}

#[derive(Clone)]
struct Layer<'a> {
    name: String,
    table: &'a DeTable<'a>,
}

impl<'a> Section<'a> {
    pub(super) fn value(&self, key: &'static str) -> Option<Value<'a>> {
        self.values(key).next()
    }

    /// Where to report a problem with `key`: at its value, or at this table if it is not set.
    pub(super) fn location_of(&self, key: &'static str) -> Location<'a> {
        self.value(key).map_or_else(|| self.at.clone(), |value| value.at)
    }

    /// Whether this table, and not one of its defaults, sets `key`.
    pub(super) fn sets(&self, key: &str) -> bool {
        self.layers.first().is_some_and(|layer| layer.table.contains_key(key))
    }

    /// `example` shows what to write if the key is missing.
    pub(super) fn required(&self, key: &'static str, example: &str) -> Option<Value<'a>> {
        self.value(key)
            .or_else(|| self.at.error(format!("`{key}` is missing; add a line like {key} = {example}")))
    }

    pub(super) fn get<T: DeserializeOwned>(&self, key: &'static str) -> Option<T> {
        self.value(key)?.get()
    }

    pub(super) fn parse<T>(
        &self,
        key: &'static str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        self.value(key)?.parse(parse)
    }

    /// Parses a duration or a rate, and warns if its unit can be misread.
    pub(super) fn parse_time<T>(
        &self,
        key: &'static str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let value = self.value(key)?;
        let parsed = value.parse(parse)?;
        if let Some(warning) = value.raw().as_str().and_then(units::ambiguity) {
            value.at.warn(warning);
        }
        Some(parsed)
    }

    pub(super) fn list<T>(&self, key: &'static str, parse: impl Fn(&str) -> Result<T, String>) -> Vec<T> {
        self.value(key).iter().flat_map(Value::items).filter_map(|item| item.parse(&parse)).collect()
    }

    /// An inner table, merged key by key with the defaults' table of that name. Absent is empty.
    pub(super) fn section(&self, key: &'static str) -> Self {
        let values: Vec<_> = self.values(key).collect();
        let at = values.first().map_or_else(
            || Location { name: join(&self.at.name, key), ..self.at.clone() },
            |value| value.at.clone(),
        );
        Self { at, layers: values.iter().filter_map(Value::layer).collect(), asked: RefCell::default() }
    }

    pub(super) fn with_defaults(mut self, defaults: &Self) -> Self {
        self.layers.extend(defaults.layers.iter().cloned());
        self
    }

    fn values(&self, key: &'static str) -> impl Iterator<Item = Value<'a>> {
        self.asked.borrow_mut().push(key);
        self.layers.iter().filter_map(move |layer| {
            Some(Value::new(self.at.reader, &layer.name, key, layer.table.get(key)?))
        })
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        let mut asked = self.asked.take();
        asked.sort_unstable();
        asked.dedup();
        for layer in &self.layers {
            for key in layer.table.keys().filter(|key| !asked.contains(&key.get_ref().as_ref())) {
                let at =
                    Location { reader: self.at.reader, name: layer.name.clone(), offset: key.span().start };
                at.reject(format!(
                    "unknown key `{}`; {}",
                    key.get_ref().escape_debug(),
                    suggest(key.get_ref(), &asked)
                ));
            }
        }
    }
}

#[derive(Clone)]
pub(super) struct Value<'a> {
    pub at: Location<'a>,
    raw: &'a Spanned<DeValue<'a>>,
}

impl<'a> Value<'a> {
    fn new(reader: &'a Reader<'a>, table: &str, key: &str, raw: &'a Spanned<DeValue<'a>>) -> Self {
        Self { at: Location { reader, name: join(table, key), offset: raw.span().start }, raw }
    }

    pub(super) fn raw(&self) -> &'a DeValue<'a> {
        self.raw.get_ref()
    }

    /// The error may quote the value, so this is not for secrets.
    pub(super) fn get<T: DeserializeOwned>(&self) -> Option<T> {
        T::deserialize(ValueDeserializer::from(self.raw.clone())).map_or_else(
            |error| {
                let offset = error.span().map_or(self.at.offset, |span| span.start);
                Location { offset, ..self.at.clone() }.error(error.message())
            },
            Some,
        )
    }

    /// Parses a string, less any stray spaces, or a number or date as it is written.
    pub(super) fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        self.at.check(match self.raw() {
            DeValue::String(text) => parse(text.trim()),
            DeValue::Integer(number) if number.radix() == 10 => parse(number.as_str()),
            DeValue::Datetime(time) => parse(&time.to_string()),
            other => Err(format!("expected a string in quotes, found {}", other.type_str())),
        })
    }

    pub(super) fn path(&self) -> Option<PathBuf> {
        self.parse(|path| Ok(self.at.resolve(path)))
    }

    /// The elements of a list; anything else is a list of one.
    pub(super) fn items(&self) -> Vec<Self> {
        let Some(items) = self.raw().as_array() else { return vec![self.clone()] };
        items
            .iter()
            .map(|raw| Self { at: Location { offset: raw.span().start, ..self.at.clone() }, raw })
            .collect()
    }

    pub(super) fn section(&self) -> Option<Section<'a>> {
        Some(Section { at: self.at.clone(), layers: vec![self.layer()?], asked: RefCell::default() })
    }

    /// The entries of a table whose keys the operator chooses.
    pub(super) fn entries(&self) -> Vec<(&'a str, Self)> {
        let entries = self.layer().into_iter().flat_map(|layer| layer.table);
        entries
            .map(|(key, raw)| {
                (key.get_ref().as_ref(), Self::new(self.at.reader, &self.at.name, key.get_ref(), raw))
            })
            .collect()
    }

    fn layer(&self) -> Option<Layer<'a>> {
        match self.raw().as_table() {
            Some(table) => Some(Layer { name: self.at.name.clone(), table }),
            None => self.at.error(format!("expected a table, found {}", self.raw().type_str())),
        }
    }
}

/// The nearest of `known` to a misspelt `word`, or else all of them.
pub(crate) fn suggest(word: &str, known: &[&str]) -> String {
    let word = word.to_lowercase();
    // As `sns` does `aws-sns`.
    let ends = |other: &str| other.rsplit_once('-').is_some_and(|(_, last)| last == word);
    let likeness = |other: &str| if ends(other) { 0.9 } else { strsim::jaro_winkler(&word, other) };
    match known
        .iter()
        .filter(|other| likeness(other) > 0.85)
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
    {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => format!("use one of {}", known.join(", ")),
    }
}

fn join(table: &str, key: &str) -> String {
    let key = key.escape_debug();
    if table.is_empty() { key.to_string() } else { format!("{table}.{key}") }
}
