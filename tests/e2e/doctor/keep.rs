//! A route's `keep`, against what Hermes reads of a payload.

use super::{ROUTE, assert_only, problems};
use crate::support::*;

/// The problems of a route that has this `keep`, and these settings in Hermes.
fn examine(guard: &Guard, keep: &[&str], in_hermes: &Value) -> Vec<String> {
    let keep = if keep.is_empty() { String::new() } else { format!("keep = {}", json!(keep)) };
    guard.configure(&format!("{ROUTE}{keep}"));
    problems(guard, json!({"routes": {"r": in_hermes}}))
}

#[test]
fn each_field_that_hermes_reads_and_keep_drops_is_named_and_adding_it_is_the_cure() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, ROUTE);
    let equals = |field| json!({"field": field, "equals": 1});
    let cases: [(&[&str], Value, &[&str]); 7] = [
        (
            &["action", "pull_request.title"],
            json!({
                "prompt": "Review {{number}}, {pull_request.title}",
                "deliver_extra": {"repo": "{repository.full_name}", "pr_number": "{number}", "n": 1},
            }),
            &["number", "repository.full_name"],
        ),
        (
            &["a", "b.c"],
            json!({"prompt": "Read {a.x.y} {b} {b.cd} {event} {event_type} {__raw__} {...} {\"x\": 1} {no end"}),
            &["b.cd", "event"],
        ),
        (
            &["a"],
            json!({"filters": [
                {"all": [equals("b"), {"any": [{"not": equals(" c..d ")}]}], "field": "overruled"},
                equals("event"), equals("event_type"), equals("headers.User-Agent"),
            ]}),
            &["b", "c.d"],
        ),
        (
            &["a.x", "b.x", "c.x"],
            json!({"filters": [equals("a"), {"field": "b", "exists": true}, {"field": "c", "missing": true}]}),
            &["a"],
        ),
        (
            &["a.name", "b.0.name"],
            json!({"filters": [equals("a.2.name"), equals("b.0.name"), equals("b.1.name")]}),
            &["b.1.name"],
        ),
        (&["a"], json!({"filters": {"any": [equals("payload.a"), equals("payload.b")]}}), &["b"]),
        (&["a", "payload.b"], json!({"filters": [equals("payload.a"), equals("payload.b")]}), &["payload.a"]),
    ];
    for (keep, in_hermes, dropped) in cases {
        let names = Vec::from_iter(dropped.iter().map(|field| format!("{field:?}"))).join(", ");
        assert_only(
            &examine(&guard, keep, &in_hermes),
            &[&json!(format!("add {names} to that `keep`")).to_string()],
        );
        assert_only(&examine(&guard, &[keep, dropped].concat(), &in_hermes), &[]);
    }
    assert_only(&examine(&guard, &[], &json!({"prompt": "Read {a}", "script": "a.py"})), &[]);
    assert!(!guard.cli("doctor").text().contains("`keep`"));

    let coalescing = json!({"coalesce": {"key": "issue.id"}});
    assert_only(&examine(&guard, &["a"], &coalescing), &[r#"\"issue.id\" in its coalesce"#]);
}

#[test]
fn what_hermess_files_do_not_tell_is_only_a_warning() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, ROUTE);
    let mut scripted = json!({"script": "enrich.py", "prompt": "Read {a} {b} {script_output}"});
    assert_only(&examine(&guard, &["a"], &scripted), &[]);
    guard.cli("doctor").says("gives the payload to a script").says(r#"and "b" unless the script supplies"#);

    scripted["filters"] = json!({"field": "c", "equals": 1});
    assert_only(&examine(&guard, &["a"], &scripted), &[r#"add \"c\" to"#]);

    assert_only(&examine(&guard, &["a"], &json!({"filters": {"field": "payload", "regex": "x"}})), &[]);
    guard.cli("doctor").says("filters on the whole payload");
}

#[test]
fn a_route_with_endless_or_odd_fields_gets_a_short_and_plain_report() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, ROUTE);
    let prompt = String::from_iter((0..5000).map(|n| format!("Read {{f{n}}}")));
    let found = examine(&guard, &["a"], &json!({"prompt": prompt}));
    assert_eq!(found[0].matches(" in its prompt").count(), 100);
    guard.cli("doctor").says("reads too many fields");

    let long = json!({"prompt": format!("Read {{{}}}", "x".repeat(201))});
    assert_only(&examine(&guard, &["a"], &long), &[]);
    guard.cli("doctor").says("too long a one");

    examine(&guard, &["a"], &json!({"filters": {"field": "b\u{1b}[2J\nproblem: c", "equals": 1}}));
    guard.cli("doctor").says(r#""b\u{1b}[2J\nproblem: c" in its filters"#);
}
