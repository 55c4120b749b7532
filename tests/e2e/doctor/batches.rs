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
