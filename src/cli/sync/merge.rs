//! Decides what changes. Nothing here writes.
//!
//! Each route has three versions: the file's, the one that Hermes's route comes to now, and the one
//! that it came to at the last sync. Where the file differs from that last one, the operator has made
//! an edit, which stays.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use secrecy::SecretString;
use serde::Serialize;
use toml::{Table, Value};

use super::copies::{self, Copies};
use super::record::Record;
use super::text::{Edits, RouteTable};
use super::{LeftOut, keys};
use crate::config::Adoption;
use crate::hermes::home::{Home, HomeRoute};
use crate::scheme::Scheme;

pub(super) struct Merge<'a> {
    pub text: &'a str,
    /// That text, parsed.
    pub settings: &'a Table,
    pub home: &'a Home,
    pub copies: &'a Copies,
    /// The routes whose change would not load, each with why.
    pub held_back: &'a BTreeMap<String, String>,
}

#[derive(Default)]
pub(super) struct Merged {
    pub text: String,
    pub record: Record,
    /// The copies to write.
    pub secrets: BTreeMap<String, SecretString>,
    pub copies_in_use: BTreeSet<String>,
    pub changes: Vec<Change>,
    pub left_out: Vec<LeftOut>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Change {
    pub name: String,
    pub change: &'static str,
    pub detail: String,
}

impl Merge<'_> {
    pub(super) fn run(&self, record: Record) -> anyhow::Result<Merged> {
        let tables = RouteTable::all(self.text);
        let mut edits = Edits::of(self.text);
        let names: BTreeSet<_> = self.home.routes.keys().chain(record.routes.keys()).cloned().collect();
        let mut merged = Merged { record, ..Merged::default() };
        for name in &names {
            match (self.held_back.get(name), self.adopt(name)) {
                (Some(reason), _) => merged.leave_out(name, reason),
                (None, Ok(adoption)) => self.serve(&adoption, tables.get(name), &mut edits, &mut merged)?,
                (None, Err(reason)) => {
                    self.withdraw(name, &reason, tables.get(name), &mut edits, &mut merged)
                }
            }
        }
        merged.text = edits.apply();
        merged.copies_in_use = copies::named_in(&merged.text);
        for name in merged.copies_in_use.clone().iter().filter(|name| !self.held_back.contains_key(*name)) {
            self.copy(name, &mut merged)?;
        }
        Ok(merged)
    }

    /// The error says why Hermes's route is not to be served.
    fn adopt(&self, name: &str) -> Result<Adoption, String> {
        let in_hermes = self.home.routes.get(name).ok_or("Hermes has no such route")?;
        let default = self.setting("defaults", "scheme").and_then(Value::as_str);
        let own = route(self.settings, name).and_then(|route| route.get("scheme")?.as_str());
        // `auto` stays, since no guess from new events is as good as its pin.
        let is_auto = own.or(default).is_some_and(|scheme| Scheme::normal_name(scheme) == "auto");
        let scheme = if is_auto { Scheme::auto() } else { default.and_then(Scheme::preset).cloned() };
        Adoption::of(name, in_hermes, scheme)
    }

    /// For a route that Hermes serves.
    fn serve(
        &self,
        adoption: &Adoption,
        table: Option<&RouteTable>,
        edits: &mut Edits,
        merged: &mut Merged,
    ) -> anyhow::Result<()> {
        let name = &adoption.name;
        let in_hermes = self.home.routes.get(name).context("an adopted route is Hermes's")?;
        let is_followed = in_hermes.subscribed && self.setting("hermes", "follow") == Some(&true.into());
        let new = self.table_for(adoption, in_hermes)?;
        match (route(self.settings, name), merged.record.routes.get(name).cloned()) {
            (None, _) if is_followed => {}
            (None, Some(_)) => {
                merged.leave_out(name, &format!("you deleted it; `sync --restore {name}` brings it back"));
            }
            (None, None) => {
                edits.append(&new);
                merged.change(name, "added", "`hermes-guard routes` prints its URL");
                merged.record.routes.insert(name.clone(), Some(new));
            }
            (Some(ours), known) => {
                let old = known.flatten();
                let changed = match (table, &old) {
                    (Some(table), Some(old)) => keys::update(table, old, &new, edits),
                    _ => Vec::new(),
                };
                if !changed.contains(&"events".to_owned()) {
                    merged.notes.extend(keys::dropped_events(name, ours, in_hermes));
                }
                if !changed.is_empty() {
                    merged.change(name, "updated", &changed.join(", "));
                }
                // A route that the operator wrote stays theirs.
                let synced = if old.is_some() { Some(new) } else { None };
                merged.record.routes.insert(name.clone(), synced);
            }
        }
        Ok(())
    }

    /// For a route that Hermes has removed or disabled, or that cannot be served safely.
    fn withdraw(
        &self,
        name: &str,
        reason: &str,
        table: Option<&RouteTable>,
        edits: &mut Edits,
        merged: &mut Merged,
    ) {
        let is_in_hermes = self.home.routes.contains_key(name);
        let old = merged.record.routes.get(name).cloned().flatten().and_then(|old| RouteTable::only(&old));
        let is_unedited = |table: &&RouteTable| old.as_ref().is_some_and(|old| table.reads_as(old));
        match (route(self.settings, name), self.home.report.emptied.first(), table.filter(is_unedited)) {
            (None, ..) if is_in_hermes => merged.leave_out(name, reason),
            (None, Some(_), _) => {}
            (None, None, _) => {
                merged.record.routes.remove(name);
            }
            (Some(_), Some(file), _) => merged.notes.push(format!(
                "{name} stays as it is while {} is empty, as after a failed write; mend or delete that file",
                file.display()
            )),
            (Some(_), None, Some(table)) => {
                edits.remove_table(table);
                merged.change(name, "removed", reason);
                merged.record.routes.remove(name);
            }
            (Some(_), None, None) => {
                merged.notes.push(format!("[routes.{name}] stays, as you wrote or edited it, but {reason}"));
            }
        }
    }

    /// Brings a copy that the configuration names up to date.
    fn copy(&self, name: &str, merged: &mut Merged) -> anyhow::Result<()> {
        let in_hermes = match name {
            copies::API_KEY => self.home.api_key.clone().ok(),
            _ => self.adopt(name).ok().and_then(|_| self.home.routes.get(name)?.secret.clone().ok()),
        };
        match in_hermes.filter(copies::can_hold) {
            Some(secret) if self.copies.holds(name, &secret) => {}
            Some(secret) => {
                merged.change(name, "copied", &format!("its secret, to {}", copies::path(name)));
                merged.secrets.insert(name.to_owned(), secret);
            }
            // The key is only ever sent to Hermes, so an old one does no harm.
            None if name == copies::API_KEY => {
                merged.notes.push("Hermes has no usable API key to copy".into())
            }
            None if !self.home.report.emptied.is_empty() || self.copies.is_revoked(name) => {}
            // Events that the old secret signs would be queued, and run once the route is back.
            None => {
                merged.change(name, "revoked", "the copy of its secret, as Hermes has no usable one");
                merged.secrets.insert(name.to_owned(), copies::revoked()?);
            }
        }
        Ok(())
    }

    /// What `init` would write, less what `[defaults]` settles.
    fn table_for(&self, adoption: &Adoption, in_hermes: &HomeRoute) -> anyhow::Result<String> {
        let mut text = adoption.to_toml();
        if self.copies.are_needed && in_hermes.deliver_only {
            text += "deliver_only = true\n";
        }
        let table = RouteTable::only(&text).context("an adopted route is a table")?;
        let engine = self.setting("store", "engine").and_then(Value::as_str);
        let can_queue = !engine.is_some_and(|engine| engine.trim().eq_ignore_ascii_case("memory"));
        let mut edits = Edits::of(&text);
        for entry in &table.entries {
            match &*entry.key {
                "secret" if self.copies.are_needed => {
                    edits.replace_line(
                        entry,
                        &format!("secret = {{ file = \"{}\" }}\n", copies::path(&adoption.name)),
                    );
                }
                "secret" => {}
                "delivery" if !can_queue => edits.replace_line(entry, ""),
                key if self.setting("defaults", key).is_some() => edits.replace_line(entry, ""),
                _ => {}
            }
        }
        Ok(edits.apply())
    }

    fn setting(&self, table: &str, key: &str) -> Option<&Value> {
        self.settings.get(table)?.get(key)
    }
}

impl Merged {
    fn change(&mut self, name: &str, change: &'static str, detail: &str) {
        self.changes.push(Change { name: name.into(), change, detail: detail.into() });
    }

    fn leave_out(&mut self, name: &str, reason: &str) {
        self.left_out.push(LeftOut { name: name.into(), reason: reason.into() });
    }
}

pub(super) fn route<'a>(settings: &'a Table, name: &str) -> Option<&'a Value> {
    settings.get("routes")?.get(name)
}
