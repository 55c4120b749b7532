//! Loads what `sync` is about to write, before any of it is written.

use std::collections::BTreeMap;
use std::path::Path;

use rustix::process::geteuid;
use secrecy::{ExposeSecret, SecretString};
use toml::{Table, Value};

use super::merge::Merged;
use super::{copies, disk};
use crate::config::{Config, Problem};
use crate::hermes::home::Home;

/// Why the merged configuration would not load. `settings` is its text, parsed.
pub(super) fn errors(
    file: &Path,
    settings: Table,
    merged: &Merged,
    home: &Home,
    held_back: &BTreeMap<String, String>,
) -> anyhow::Result<Vec<Problem>> {
    let mut settings = Value::Table(settings);
    copies::each_table(&mut settings, &mut |source| {
        if let Some(secret) = copies::named_by(source).and_then(|name| merged.secrets.get(&name)) {
            inline(source, "file", secret);
        }
    });
    if geteuid().is_root() {
        detach(&mut settings, home, held_back);
    }
    // Beside the file, where its relative paths start.
    let draft = disk::hidden(file, "draft");
    disk::replace(&draft, toml::to_string(&settings)?.as_bytes(), 0o600, None)?;
    let loaded = Config::load(&draft);
    std::fs::remove_file(&draft)?;
    let errors = loaded.err().into_iter().flat_map(|invalid| invalid.errors);
    Ok(errors.map(|error| Problem { file: file.to_owned(), line: None, ..error }).collect())
}

/// Those of the routes that an error is about, each with that error.
pub(super) fn by_route<'a>(
    errors: &[Problem],
    routes: impl Iterator<Item = &'a String>,
) -> BTreeMap<String, String> {
    let error_of = |name: &String| {
        let error = errors.iter().find(|error| is_about(error, name))?;
        Some((name.clone(), format!("its change would not load: {}", error.message)))
    };
    routes.filter_map(error_of).collect()
}

/// A message begins with the key that it is about.
fn is_about(error: &Problem, route: &str) -> bool {
    let (key, what) = error.message.split_once(": ").unwrap_or_default();
    match key.strip_prefix("routes.") {
        Some(key) => key == route || key.rsplit_once('.').is_some_and(|(table, _)| table == route),
        None => key.starts_with("notify") && what.contains(&format!("{route:?}")),
    }
}

/// Loading would read Hermes's home again, and this time as root. So the draft is given a home that
/// cannot exist, and the routes' secrets that have been read already.
fn detach(settings: &mut Value, home: &Home, held_back: &BTreeMap<String, String>) {
    let hermes =
        settings.as_table_mut().map(|root| root.entry("hermes").or_insert(Value::Table(Table::new())));
    if let Some(hermes) = hermes.and_then(Value::as_table_mut) {
        hermes.insert("home".into(), "/dev/null".into());
    }
    let routes = settings.get_mut("routes").and_then(Value::as_table_mut).into_iter().flatten();
    for (name, route) in routes.filter(|(name, _)| !held_back.contains_key(*name)) {
        if let Some(Ok(secret)) = home.routes.get(name).map(|in_hermes| &in_hermes.secret) {
            copies::each_table(route, &mut |source| {
                if source.get("hermes") == Some(&true.into()) {
                    inline(source, "hermes", secret);
                }
            });
        }
    }
}

fn inline(source: &mut Table, key: &str, secret: &SecretString) {
    source.remove(key);
    source.insert("value".into(), secret.expose_secret().into());
}
