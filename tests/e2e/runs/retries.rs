//! What follows from the end of a run.

use super::rig::*;
use super::{HERMES, guard, posted};
use crate::support::*;

#[test]
fn a_finished_run_shows_its_tools_tokens_cost_and_answer_and_the_log_has_no_answer() {
    let guard = guard("routes.r.delivery = 'queued'");
    guard.send(&task("r", "shown", "[[tools:2]]")).is(200, "queued");
    let row = await_end(&guard, "shown");
    assert_eq!(ending(&row), "delivered: succeeded");
    let run = &row["run"];
    assert_eq!((&run["tools"], &run["tokens"]), (&json!({"todo": 2}), &json!(3000)));
    assert_eq!((&run["answer"], &run["target"]), (&json!("answer to shown"), &json!("sent")));
    assert!((run["cost_usd"].as_f64().unwrap() - 0.03).abs() < 1e-9, "{run}");
    assert_eq!(posted("shown"), 1);

    guard.cli("deliveries show r shown").says("todo (2)").says("the answer:\n  answer to shown");
    guard.cli("status").says("tracked; 0 of at most 8 in progress");
    guard.await_metric("runs_total route=r state=succeeded", 1);
    assert_eq!(guard.metric("run_tokens_total route=r"), Some(3000.0));
    guard.await_log(&["run", "state=succeeded", "delivery_id=\"shown\"", "tools=2"]);
    assert!(!guard.log().contains("answer to") && !guard.admin_get("/metrics").text.contains("answer to"));
    eventually("the plugin to erase its copy", || {
        let holds_it = |file| {
            let bytes = std::fs::read(HERMES.home().join(file)).unwrap();
            String::from_utf8_lossy(&bytes).contains("answer to shown")
        };
        !holds_it("hermes-guard-runs.db") && !holds_it("hermes-guard-runs.db-wal")
    });
}

#[test]
fn a_passing_failure_is_retried_and_posts_no_error_even_where_no_body_is_kept() {
    let guard = guard("routes.r = { delivery = 'queued', queue.keep_delivered = 'off' }");
    guard.send(&task("r", "flaky", "[[flaky:1]]")).is(200, "queued");
    let row = await_end(&guard, "flaky");
    assert_eq!(ending(&row), "delivered: succeeded");
    assert_eq!((&row["run"]["retries"], &row["run"]["answer"]), (&json!(1), &Value::Null));
    assert_eq!((runs_of(&HERMES, "flaky"), posted("flaky")), (2, 1));
    assert!(comments(&HERMES).iter().all(|line| !line.contains("scripted failure")));
    guard.await_metric("run_retries_total route=r", 1);
    guard.cli("deliveries show r flaky").says("not kept").says("the answer is no longer kept");
}

#[test]
fn a_run_that_used_a_tool_or_cannot_go_better_is_parked_and_runs_again_only_when_asked() {
    let guard = guard("routes.r.delivery = 'queued'");
    guard.send(&task("r", "tooled", "[[tools:1]] [[flaky:1]]"));
    guard.send(&task("r", "refused", "[[http:400]]"));
    for (id, why) in [("tooled", "it had used a tool"), ("refused", "HTTP 400")] {
        let row = await_end(&guard, id);
        assert_eq!(ending(&row), "parked: failed, provider");
        assert_has(row["detail"].as_str().unwrap(), why);
        assert_has(row["run"]["error"].as_str().unwrap(), "scripted failure");
        assert_eq!(runs_of(&HERMES, id), 1);
    }
    guard.await_metric("queue_parked route=r", 2);
    guard.send(&task("r", "tooled", "[[tools:1]] [[flaky:1]]")).is(200, "duplicate");

    guard.cli("deliveries retry r tooled").exits(0);
    await_row(&guard, "tooled", |row| row["run"]["state"] == "succeeded");
    assert_eq!((runs_of(&HERMES, "tooled"), posted("tooled")), (2, 1));
}

#[test]
fn a_redelivery_on_a_direct_route_runs_again_only_after_a_safe_failure() {
    let guard = guard("routes.r = {}");
    let (safe, unsafe_) = (task("r", "again", "[[flaky:1]]"), task("r", "never", "[[tools:1]] [[flaky:1]]"));
    for (hook, id) in [(&safe, "again"), (&unsafe_, "never")] {
        guard.send(hook).is(202, "accepted");
        assert_eq!(ending(&await_end(&guard, id)), "delivered: failed, provider");
    }
    guard.await_metric("runs_unhandled_total route=r", 2);
    guard.cli("status").says("2 failed").says("2 NEED YOU");
    guard.await_log(&["WARN", "a run has failed, and will not be retried", "never"]);
    guard.send(&unsafe_).is(200, "duplicate");
    guard.send(&safe.id("a replay")).is(409, "replay");
    guard.send(&safe).is(202, "accepted");
    await_row(&guard, "again", |row| row["run"]["state"] == "succeeded");
    guard.send(&safe).is(200, "duplicate");
    assert_eq!(["again", "never"].map(|id| (runs_of(&HERMES, id), posted(id))), [(2, 1), (1, 0)]);
}

#[test]
fn an_answer_that_misses_its_target_is_kept_and_reported_and_not_run_again() {
    let guard = guard("routes.r.delivery = 'queued'");
    guard.send(&task("r", "undeliverable", ""));
    let row = await_end(&guard, "undeliverable");
    assert_eq!((ending(&row), &row["run"]["target"]), ("delivered: succeeded".into(), &json!("failed")));
    guard.cli("deliveries list").says("did not reach the target");
    guard.await_metric("runs_unhandled_total route=r", 1);
    assert_eq!(runs_of(&HERMES, "undeliverable"), 1);
}

#[test]
fn a_run_is_followed_over_a_crash_of_the_guard() {
    let guard = guard("routes.r.delivery = 'queued'");
    guard.send(&task("r", "orphan", "[[slow:2]] [[flaky:1]]"));
    HERMES.await_runs("<orphan>", 1);
    guard.kill();
    guard.run();
    assert_eq!(ending(&await_end(&guard, "orphan")), "delivered: succeeded");
    assert_eq!((runs_of(&HERMES, "orphan"), posted("orphan")), (2, 1));
}
