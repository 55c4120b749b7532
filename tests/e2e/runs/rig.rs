//! What the tests of runs share: a Hermes with the plugin, and events that script its model.

use std::ops::Range;

use crate::support::*;

/// A Hermes that is not running yet. Its routes `r` and `other` comment with each answer, and the prompt
/// of `raw` is the event's text alone.
pub fn hermes_with(settings: Value) -> RealHermes {
    let route = |prompt| {
        let target = json!({"repo": "example/example", "pr_number": "1"});
        json!({"prompt": prompt, "deliver": "github_comment", "deliver_extra": target})
    };
    let mut notify = route("Notice: {text}");
    notify["deliver_only"] = true.into();
    let routes = json!({"r": route("Task: {text}"), "other": route("Task: {text}"), "raw": route("{text}"), "notify": notify});
    let mut all = json!({"platform_toolsets": {"webhook": ["todo", "terminal", "delegation"]}});
    all.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    RealHermes::new(routes).with_plugin().with(&["--rate-limit", "10000", "--settings", &all.to_string()])
}

pub fn running(mut hermes: RealHermes) -> RealHermes {
    hermes.run();
    hermes
}

/// The agent's answer to it is `answer to ID`, unless `script` says otherwise. Its runs are found by `<ID>`.
pub fn task(route: &str, id: &str, script: &str) -> Hook {
    v2(route, task_body(id, script)).id(id)
}

pub fn task_body(id: &str, script: &str) -> String {
    json!({"text": format!("<{id}> {script} [[say:answer to {id}]]")}).to_string()
}

pub fn runs_of(hermes: &RealHermes, id: &str) -> usize {
    hermes.count(&format!("<{id}>"))
}

/// The answers to these events, as they should stand in the comments.
#[allow(dead_code, reason = "the `runs` target uses it")]
pub fn answers(prefix: &str, numbers: Range<usize>) -> Vec<String> {
    sorted(numbers.map(|n| format!("answer to {prefix}{n}")).collect())
}

pub fn comments(hermes: &RealHermes) -> Vec<String> {
    sorted(hermes.lines_of("comments"))
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

/// Waits until the event's last run has ended, and returns its row.
#[track_caller]
pub fn await_end(guard: &Guard, id: &str) -> Value {
    await_row(guard, id, |row| row["run"]["final"] == true)
}

#[track_caller]
pub fn await_row(guard: &Guard, id: &str, condition: impl Fn(&Value) -> bool) -> Value {
    wait_for(&format!("the run of {id}"), || {
        guard.deliveries("--limit 1000").into_iter().find(|row| row["id"] == id && condition(row))
    })
}

/// Such as `parked: failed, provider`.
pub fn ending(row: &Value) -> String {
    let run =
        Vec::from_iter([&row["run"]["state"], &row["run"]["reason"]].into_iter().filter_map(Value::as_str));
    format!("{}: {}", row["state"].as_str().unwrap(), run.join(", "))
}
