//! `history`: the journal, the ring, and saving a refused or filtered event.

mod filtered;
mod journal;
mod recheck;
mod strangers;

use crate::support::*;

#[track_caller]
fn story(guard: &Guard, id: &str) -> Value {
    guard.cli(&format!("history show --json {id}")).exits(0).json()
}

#[track_caller]
fn steps(guard: &Guard, id: &str) -> Vec<String> {
    let steps = story(guard, id)["steps"].as_array().unwrap().clone();
    steps.iter().map(|step| format!("{} {}", text(&step["step"]), text(&step["outcome"]))).collect()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
