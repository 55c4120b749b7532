//! Configuration text, with its units, field paths and schemes' templates.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;

use hermes_guard::{Algorithm, Config, Draft, Place, Problem, Time};
use libfuzzer_sys::fuzz_target;
use tempfile::TempDir;
use toml::de::{DeTable, DeValue};

/// It is in the file `s`, where no mutation can copy it to a place that may be quoted.
const SECRET: &str = "5ec2e75ec2e75ec2e75ec2e75ec2e700";

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("s"), SECRET).unwrap();
    folder
});

fuzz_target!(|text: &str| {
    if DeTable::parse(text).is_ok_and(|table| strays(&DeValue::Table(table.into_inner()))) {
        return;
    }
    let file: PathBuf = FOLDER.path().join("guard.toml");
    std::fs::write(&file, text).unwrap();
    let loaded = Config::load(&file);
    assert!(!format!("{loaded:?}").contains(SECRET), "a secret is shown");

    let in_file = |problem: &Problem| problem.line.is_some_and(|line| line <= text.split('\n').count());
    let config = match loaded {
        Ok(config) => config,
        Err(invalid) => return assert!(!invalid.errors.is_empty() && invalid.errors.iter().all(in_file)),
    };
    assert!(config.origin.warnings.iter().all(in_file));

    for route in config.routes.values() {
        assert!(route.path.parse::<http::Uri>().is_ok_and(|uri| uri.path() == route.path));
        assert!(route.max_body <= 25 << 20);
        assert!(route.rate.is_none_or(|rate| !rate.burst_size_replenished_in().is_zero()));

        // A token's fate is its secret's, which `check` only warns of.
        let (scheme, now) = (route.scheme(), Time::from_secs(1_800_000_000));
        let Some(credential) = route.verifier.credentials.first().filter(|first| now < first.until) else {
            continue;
        };
        if scheme.algorithm == Algorithm::Token || scheme.algorithm.is_public() {
            continue;
        }
        let mut draft = Draft::new("https://hooks.example.com/", "{}");
        if let Some(place @ Place::Header(_)) = scheme.id.first() {
            draft.put(place, "evt_1").unwrap();
        }
        let signed = scheme.sign(credential, draft, now).expect("a scheme that loads can sign");
        route.verifier.check(&signed.request(), &signed.body, now).expect("a scheme that loads can verify");
    }
});

/// Whether some string, taken for a path, would lead out of the folder.
fn strays(value: &DeValue) -> bool {
    match value {
        DeValue::String(text) => text.trim().starts_with(['/', '~']) || text.contains(".."),
        DeValue::Array(items) => items.iter().any(|item| strays(item.get_ref())),
        DeValue::Table(table) => table.values().any(|value| strays(value.get_ref())),
        _ => false,
    }
}
