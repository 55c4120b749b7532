//! One platform's settings: every place where each can be written, and which versions look there.

use serde_json::Value;

use super::Caveat;
use super::files::Sources;
use super::value::{is_loopback, is_true};
use crate::hermes::version::Reading::{self, V0_19, V0_20, V0_22};
use crate::hermes::version::Readings;

#[derive(Clone, Copy)]
pub(super) struct Platform<'a> {
    pub name: &'static str,
    pub sources: &'a Sources,
    pub readings: Readings,
}

/// A value, where it is written.
#[derive(Clone)]
pub(super) struct Setting {
    pub value: Value,
    pub place: String,
    /// The first reading that looks there.
    pub since: Reading,
}

impl Platform<'_> {
    /// What the installed Hermes reads, or null. Where its version leaves that open, the older
    /// reading's value if that has one, and otherwise the newer's.
    pub(super) fn get(&self, key: &str) -> Value {
        let is_blank = |value: &Value| {
            value.is_null() || value == "" || value.as_object().is_some_and(|map| map.is_empty())
        };
        let value = |reading| self.under(reading, key).map(|setting| setting.value);
        let older = value(self.readings.oldest).filter(|value| !is_blank(value));
        older.or_else(|| value(self.readings.newest)).unwrap_or_default()
    }

    pub(super) fn under(&self, reading: Reading, key: &str) -> Option<Setting> {
        self.settings(key).into_iter().rfind(|setting| setting.since <= reading)
    }

    /// Names both readings of `key`, if they differ and the installed Hermes may have the older.
    pub(super) fn caveat(&self, key: &str) -> Option<Caveat> {
        let Readings { oldest, .. } = self.readings;
        let (older, Setting { value, place, since }) = (self.under(oldest, key), self.under(V0_22, key)?);
        if older.as_ref().is_some_and(|older| older.value == value) {
            return None;
        }
        let instead = older.map(|older| format!(" in favour of {}", older.place)).unwrap_or_default();
        let (earlier, later) = (oldest.and_earlier(), since.and_later());
        let what = if self.readings.maybe(since) {
            let ignores = if oldest == V0_19 { "ignores" } else { "may ignore" };
            let taken = if self.get(key) == value { "reads" } else { "ignores" };
            format!(
                "{later} reads {place}, but {earlier} {ignores} it{instead}: \
                 the guard cannot tell which Hermes this is, and {taken} it"
            )
        } else {
            format!("this Hermes ignores {place}{instead}, and so does the guard, but {later} reads it")
        };
        let fix = match key {
            _ if place.starts_with("WEBHOOK_") => {
                "set WEBHOOK_ENABLED=true in its .env, or remove the variable".into()
            }
            "enabled" => {
                format!("set it only as platforms.{}.enabled, with no variable against it", self.name)
            }
            "host" if !is_loopback(value.as_str().unwrap_or_default().trim()) => "remove it".into(),
            _ => format!("move it to platforms.{}.extra.{key}, which every version reads", self.name),
        };
        Some(Caveat { what, fix })
    }

    /// Each one overrides those before it.
    fn settings(&self, key: &str) -> Vec<Setting> {
        let mut settings = self.in_files(key);
        let variable = |name: &str, since| {
            let value = self.sources.variable(name)?.into();
            Some(Setting { value, place: format!("{name} in .env"), since })
        };
        let is_on = |name| variable(name, V0_19).filter(|setting| is_true(&setting.value));
        let (prefix, switch) = match self.name {
            "webhook" => ("WEBHOOK", is_on("WEBHOOK_ENABLED")),
            "api_server" => ("API_SERVER", is_on("API_SERVER_ENABLED").or(variable("API_SERVER_KEY", V0_19))),
            _ => return settings,
        };
        let own = |since| variable(&format!("{prefix}_{}", key.to_uppercase()), since);
        match (self.name, key, switch) {
            (_, "enabled", Some(switch)) => {
                let refusal = settings.last().filter(|last| !is_true(&last.value)).cloned();
                settings.push(Setting { value: true.into(), ..switch });
                settings.extend(refusal.map(|refusal| Setting { since: V0_22, ..refusal }));
            }
            ("webhook", "port" | "secret", switch) => {
                settings.extend(own(if switch.is_some() { V0_19 } else { V0_22 }));
            }
            ("api_server", "key" | "host" | "port", Some(_)) => settings.extend(own(V0_19)),
            // The variable is then only a default.
            ("api_server", "host" | "port", None) => {
                if let Some(default) = own(V0_19) {
                    settings.insert(0, default);
                }
            }
            _ => {}
        }
        settings
    }

    fn in_files(&self, key: &str) -> Vec<Setting> {
        let Self { name, sources, .. } = *self;
        let find = |file: &Value, path: String, since| {
            let value = path.split('.').try_fold(file, |table, key| table.get(key))?.clone();
            let place =
                if std::ptr::eq(file, &sources.legacy) { format!("{path} in gateway.json") } else { path };
            Some(Setting { value, place, since })
        };
        let blocks = [
            (&sources.legacy, format!("platforms.{name}"), V0_19),
            (&sources.config, format!("gateway.platforms.{name}"), V0_19),
            (&sources.config, format!("platforms.{name}"), V0_19),
            (&sources.config, format!("gateway.{name}"), V0_20),
        ];
        let (beside_extra, at_root) = match key {
            "enabled" => (V0_19, V0_19),
            "host" | "port" | "secret" | "key" => (V0_20, V0_22),
            _ => (V0_22, V0_22),
        };
        let mut settings = Vec::new();
        for (file, block, since) in &blocks {
            settings.extend(find(file, format!("{block}.{key}"), beside_extra.max(*since)));
        }
        if key != "enabled" {
            for (file, block, since) in &blocks {
                settings.extend(find(file, format!("{block}.extra.{key}"), *since));
            }
        }
        settings.extend(find(&sources.config, format!("{name}.{key}"), at_root));
        if key != "enabled" {
            settings.extend(find(&sources.config, format!("{name}.extra.{key}"), V0_22));
        }
        settings
    }
}
