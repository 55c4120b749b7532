//! A run in the history.

use super::guard;
use super::rig::*;
use crate::support::*;

#[test]
fn a_story_goes_on_to_each_run_its_answer_and_its_callback() {
    let nobody = Port::reserve();
    let callback = format!("{{ url = '{}/?key=hidden', secret.value = '{SECRET}' }}", nobody.url());
    let guard = guard(&format!("[routes.r]\ndelivery = 'queued'\ncallback = {callback}"));
    guard.send(&task("r", "storied", "[[flaky:1]]")).is(200, "queued");
    await_end(&guard, "storied");
    let story = wait_for("the last run's entry", || {
        let story = guard.cli("history show --json storied").exits(0).json();
        story["steps"].as_array()?.iter().any(|step| step["outcome"] == "succeeded").then_some(story)
    });
    let of = |kind: &str| {
        Vec::from_iter(story["steps"].as_array().unwrap().iter().filter(|step| step["step"] == kind))
    };
    assert_eq!(Vec::from_iter(of("run").iter().map(|run| &run["outcome"])), ["failed", "succeeded"]);
    assert!(of("run")[1]["tokens"].as_u64().unwrap() > 0);
    assert_eq!(of("attempt").len(), 2);
    assert_has(of("callback")[0]["detail"].as_str().unwrap(), "cannot reach the receiver");
    assert_eq!(story["delivery"]["run"]["answer"], "answer to storied");
    assert!(
        !story.to_string().contains("hidden") && !guard.cli("history --json").text().contains("answer to")
    );
}
