//! `events`, `require`, `exclude` and `keep`.

mod batches;
mod items;

use crate::support::*;

/// Asserts of each body whether a route with `rules` forwards or ignores it.
#[track_caller]
fn assert_forwards(rules: &str, cases: &[(Value, bool)]) {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("[routes.r]\n{rules}"));
    for (body, forwarded) in cases {
        let answer = guard.send(&v2("r", body.to_string()));
        let expected = if *forwarded { (202, "accepted") } else { (200, "ignored") };
        assert_eq!((answer.status, &*answer.word()), expected, "{body}");
    }
    assert_eq!(hermes.requests().len(), cases.iter().filter(|case| case.1).count());
}

#[test]
fn a_filtered_event_is_ignored_and_spends_no_rate() {
    let hermes = Mock::start();
    let config = "[routes.r]\nscheme = 'github'\nevents = ['issues', 'push']\nrate = '1/hour'";
    let guard = Guard::start(&hermes, config);
    let hook = |n: usize| github("r", event(n), &n.to_string());
    guard.send(&hook(1).with("X-GitHub-Event", "star")).is(200, "ignored");
    guard.send(&hook(2).without("X-GitHub-Event")).is(200, "ignored");
    hermes.assert_untouched();
    guard.send(&hook(3)).is(202, "accepted");
    guard.send(&hook(4).with("X-GitHub-Event", "star")).is(200, "ignored");
}

#[test]
fn a_filtered_event_cannot_be_sent_again_as_a_wanted_type() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\nscheme = 'github'\nevents = ['push']");
    let hook = github("r", event(1), "a");
    guard.send(&hook.with("X-GitHub-Event", "star")).is(200, "ignored");
    guard.send(&hook).is(409, "replay");
    guard.send(&hook.with("X-GitHub-Delivery", "b")).is(409, "replay");
    hermes.assert_untouched();
}

#[test]
fn events_reads_a_generic_payloads_type_as_hermes_does() {
    assert_forwards(
        "events = ['wanted']",
        &[
            (json!({"event_type": "wanted", "type": "other"}), true),
            (json!({"type": "wanted"}), true),
            (json!({"event_type": "other", "type": "wanted"}), false),
            (json!({}), false),
        ],
    );
}

#[test]
fn every_require_entry_must_match_and_a_list_means_any() {
    assert_forwards(
        "require = { action = ['opened', 'reopened'], 'base.ref' = 'main' }",
        &[
            (json!({"action": "opened", "base": {"ref": "main"}}), true),
            (json!({"action": "reopened", "base": {"ref": "main"}}), true),
            (json!({"action": "closed", "base": {"ref": "main"}}), false),
            (json!({"action": "opened", "base": {"ref": "maintenance"}}), false),
            (json!({"action": "opened", "base": "main"}), false),
            (json!({"action": "opened"}), false),
        ],
    );
}

#[test]
fn any_exclude_entry_drops_the_event() {
    assert_forwards(
        "exclude = { 'sender.type' = 'Bot', draft = true, priority = [4, 5] }",
        &[
            (json!({"sender": {"type": "User"}, "draft": false, "priority": 1}), true),
            (json!({}), true),
            (json!({"sender": {"type": "Bot"}, "draft": false}), false),
            (json!({"sender": {"type": "User"}, "draft": true}), false),
            (json!({"priority": 5}), false),
        ],
    );
}

#[test]
fn filters_read_a_payload_as_hermes_will() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\nexclude = { who = 'Bot' }");
    let wide = "\u{feff}{\"who\":\"Bot\"}".encode_utf16().flat_map(u16::to_le_bytes);
    let hooks = [
        v2("r", r#"{"wh\u006f":"B\u006ft"}"#),
        v2("r", r#"{"who":"User","who":"Bot"}"#),
        v2("r", r#"{"lone":"\ud800","huge":1e999,"who":"Bot"}"#),
        v2("r", Vec::from_iter(wide)),
        v2("r", "who=B%6Ft").form(),
    ];
    for hook in hooks {
        guard.send(&hook).is(200, "ignored");
    }
    hermes.assert_untouched();
}

#[test]
fn keep_forwards_only_the_named_fields_nested_as_they_were() {
    let hermes = Mock::start();
    let guard = Guard::start(
        &hermes,
        "[routes.r]
         require = { action = 'opened' }
         keep = ['number', 'pr.title', 'pr.labels', 'repo', 'absent.field']",
    );
    let body = json!({
        "action": "opened",
        "number": 7,
        "pr": {"title": "Fix \"it\"", "body": "a stranger's text", "labels": [{"name": "bug"}]},
        "repo": {"name": "r", "private": null},
    });
    guard.send(&v2("r", body.to_string())).is(202, "accepted");
    let kept = json!({
        "number": 7,
        "pr": {"title": "Fix \"it\"", "labels": [{"name": "bug"}]},
        "repo": {"name": "r", "private": null},
    });
    assert_eq!(hermes.requests()[0].json(), kept);
}

#[test]
fn keep_leaves_numbers_as_they_were_written() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\nkeep = ['a']");
    let numbers = "[1.10,1e999,-0,123456789012345678901234567890]";
    guard.send(&v2("r", format!(r#"{{"a":{numbers},"b":1}}"#))).is(202, "accepted");
    assert_has(&hermes.requests()[0].text(), numbers);
}

#[test]
fn events_that_differ_only_in_what_keep_drops_are_still_distinct() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\nkeep = ['kind']");
    for n in 0..2 {
        guard.send(&v2("r", json!({"kind": "same", "n": n}).to_string())).is(202, "accepted");
    }
}

/// What is kept for each element would take 16 to 100 times the body.
#[test]
fn a_body_of_tiny_elements_that_fits_once_is_filtered_in_little_more_memory() {
    let hermes = Mock::start();
    let guard = Guard::start(
        &hermes,
        "limits.buffer_memory = '3MiB'
         [routes.r]
         max_body = '2MiB'
         id = { field = 'id' }
         exclude = { 'items.b' = 'x' }
         keep = ['items.a', 'a']",
    );
    let peak_mib = || peak_rss_kib(guard.pid()) >> 10;
    guard.send(&v2("r", event(0))).is(202, "accepted");
    let before = peak_mib();
    let names = |form: fn(u32) -> String| String::from_iter((0x10000..0x40000).map(form));
    for (hook, kept) in [
        (v2("r", format!(r#"[{{"a":1}}{}]"#, ",0".repeat(1_000_000))), r#"{"items":[{"a":1}]}"#),
        (v2("r", format!(r#"{{{}"a":2}}"#, names(|n| format!(r#""{n:x}":0,"#)))), r#"{"a":2}"#),
        (v2("r", names(|n| format!("{n:x}=&")) + "a=3").form(), r#"{"a":"3"}"#),
    ] {
        guard.send(&hook).is(202, "accepted");
        assert_eq!(hermes.requests().pop().unwrap().text(), kept);
    }
    assert!(peak_mib() < before + 32, "from {before} to {} MiB", peak_mib());
}
