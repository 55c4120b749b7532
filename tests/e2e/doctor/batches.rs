//! A route whose sender sends batches, against what Hermes makes of one.

use super::{ROUTE, assert_only, problems};
use crate::support::*;

/// The problems of a route that has these `keys`, and these settings in Hermes.
fn examine(guard: &Guard, scheme: &str, keys: &str, in_hermes: Value) -> Vec<String> {
    guard.configure(&format!("{ROUTE}scheme = '{scheme}'\n{keys}"));
    problems(guard, json!({"routes": {"r": in_hermes}}))
}

#[test]
fn a_type_that_only_hermes_drops_is_a_problem_where_it_takes_other_items_with_it() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, ROUTE);
    let lost = &["Hermes judges a batch by its first item"][..];
    for (scheme, keys, expected) in [
        ("hubspot", "", lost),
        ("hubspot", "events = ['a', 'b']", lost),
        ("hubspot", "events = ['a']", &[]),
        ("hubspot", "hermes_secret.hermes = true", &[]),
        ("meta", "", &[]),
    ] {
        assert_only(&examine(&guard, scheme, keys, json!({"events": ["a"]})), expected);
    }
}

#[test]
fn a_prompt_that_shows_only_part_of_a_batch_is_warned_of() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, ROUTE);
    for (in_hermes, warning) in [
        (json!({"prompt": "Read {items}"}), Some("the first 2,000 characters")),
        (json!({"prompt": "Read {__raw__}"}), Some("the first 4,000 characters")),
        (json!({}), Some("the first 4,000 characters")),
        (json!({"prompt": "Read {items.0.email}"}), Some("leaves {items.0.email} as it is")),
        (json!({"prompt": "Read {items.objectId}"}), Some("leaves {items.objectId} as it is")),
        (json!({"prompt": "Read {script_output}", "script": "lines.py"}), None),
    ] {
        assert_only(&examine(&guard, "hubspot", "keep = ['items.objectId']", in_hermes), &[]);
        let report = guard.cli("doctor").text();
        assert_eq!(report.contains("the prompt of Hermes's route r"), warning.is_some(), "{report}");
        assert_has(&report, warning.unwrap_or_default());
    }
}
