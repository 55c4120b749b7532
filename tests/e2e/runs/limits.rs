//! Caps and budgets.

use super::guard;
use super::rig::*;
use crate::support::*;

#[test]
fn at_the_cap_a_queued_event_waits_and_a_direct_one_gets_429_but_a_notice_goes_through() {
    let guard = guard(
        "runs.max_concurrent = 1
         routes = { r.delivery = 'queued', other = {}, notify.deliver_only = true }",
    );
    guard.send(&task("r", "holder", "[[drip:60]]"));
    await_row(&guard, "holder", |row| row["run"]["state"] == "running");
    let direct = task("other", "turned-away", "");
    assert_eq!(guard.send(&direct).is(429, "run_limited").retry_after(), 5);
    guard.send(&task("r", "behind", "")).is(200, "queued");
    guard.send(&task("notify", "notice", "")).is(200, "delivered");
    assert_eq!(await_row(&guard, "behind", |_| true)["state"], "waiting");
    assert_eq!(guard.metric("runs_in_progress"), Some(1.0));
    assert_eq!(guard.metric("queue_blocked"), Some(0.0));

    guard.cli("deliveries stop r holder").exits(0);
    eventually("the sender's turn", || guard.send(&direct).status == 202);
    for id in ["turned-away", "behind"] {
        assert_eq!(ending(&await_end(&guard, id)), "delivered: succeeded");
    }
}

#[test]
fn a_spent_budget_holds_events_over_a_restart_until_it_is_raised() {
    let config =
        |budget| format!("runs.budget = '{budget}'\nroutes = {{ r.delivery = 'queued', other = {{}} }}");
    let guard = guard(&config("0.01 usd/day"));
    guard.send(&task("r", "spender", ""));
    await_end(&guard, "spender");
    guard.stop();
    guard.run();
    assert!(guard.send(&task("other", "poor", "")).is(429, "run_limited").retry_after() > 86_000);
    guard.send(&task("r", "patient", "")).is(200, "queued");
    await_row(&guard, "patient", |row| row["detail"] == "a budget is spent");
    guard.await_log(&["WARN", "a budget is spent", "0.01 usd/day"]);
    guard.cli("doctor").says("the budget of 0.01 usd/day is spent");
    guard.cli("status").says("0.01 usd/day").says("0.01, SPENT until");
    assert_eq!(guard.metric("run_budget_used_ratio route=_all"), Some(1.0));

    guard.configure(&config("1 usd/day"));
    assert_eq!(ending(&await_end(&guard, "patient")), "delivered: succeeded");
    assert_eq!(guard.status()["runs"]["budgets"][0]["used"], 0.02);
}

#[test]
fn without_the_plugin_a_budget_of_runs_holds_and_the_other_limits_are_said_not_to() {
    let hermes = Mock::start();
    let guard = Guard::start(
        &hermes,
        "runs = { max_concurrent = 1, budget = ['2 runs/day', '5 tokens/day'] }\nroutes.r.results = true",
    );
    hermes.script([Act::Ignore, Act::Status(500)]);
    for (n, status) in [200, 500, 202, 202, 429].into_iter().enumerate() {
        let answer = guard.send(&v2("r", event(n)).id(&n.to_string()).with("Prefer", "wait=60"));
        assert_eq!((answer.status, &answer.json()["run"]), (status, &Value::Null));
    }
    assert_eq!(hermes.requests().len(), 4, "nothing is asked of a Hermes without the plugin");
    assert_eq!(guard.deliveries("--run untracked").len(), 2);

    let keys = "runs.max_concurrent, runs.budget, routes.r.results";
    guard.await_log(&["WARN", "runs are not tracked", keys]);
    guard.cli("status").says("not tracked").says("NOT ENFORCED: runs.max_concurrent needs the plugin");
    guard.cli("doctor").exits(1).says(keys);
    assert_eq!(guard.metric("run_limits_unenforced"), Some(3.0));
}

#[test]
fn without_the_plugin_lost_answers_cost_one_run_of_a_budget_between_them() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "runs.budget = '1 runs/day'\nroutes.r.delivery = 'queued'");
    hermes.script([Act::Status(502), Act::Status(503), Act::LoseAnswer]);
    guard.send(&v2("r", event(0)).id("lost")).is(200, "queued");
    guard.await_state("lost", "delivered");
    assert_eq!(guard.status()["runs"]["budgets"][0]["used"], 1.0);
}

#[test]
fn a_mistake_in_the_settings_of_runs_is_named_and_quotes_no_url() {
    let guard = Guard::new(&Mock::stopped(), "");
    let callback =
        |url, secret| format!("routes.r.callback = {{ url = '{url}', secret.value = '{secret}' }}");
    for (config, message) in [
        ("runs.max_concurrent = 0".into(), "from 1 to 1000"),
        ("runs.budget = '1,5 usd/day'".into(), "no commas"),
        ("runs.budget = '10 eur/day'".into(), "is not a budget"),
        ("runs.budget = '0 runs/day'".into(), "above zero"),
        ("routes.r.runs.retry = 1".into(), "did you mean `retries`"),
        ("routes.r.runs.retries = -1".into(), "from 0 to 100"),
        (
            "routes.r = { scheme = 'github', results = true, replay_window = 'off' }".into(),
            "any captured request",
        ),
        ("routes.r.pass_headers = 'X-Hermes-Guard-Token'".into(), "Hermes would obey"),
        (callback("ftp://hidden@example.com", SECRET), "https:// URL"),
        (callback("https://example.com/hidden", "not-base64-at-all-hidden!"), "Standard Webhooks secret"),
    ] {
        guard.configure(&config);
        assert!(!guard.cli("check").exits(78).says(message).text().contains("hidden"), "{config}");
    }
    for (config, warning) in [
        (format!("store.engine = 'memory'\n{}", callback("https://example.com", SECRET)), "lost at exit"),
        ("routes.r = { deliver_only = true, results = true }".into(), "starts no run"),
    ] {
        guard.configure(&config);
        guard.cli("check").exits(0).says(warning);
    }
    guard.configure("runs.budget = [' 2_000 Tokens per Week ', '$2.50/month', '1 run / h']");
    guard.run();
    let budgets = guard.status()["runs"]["budgets"].as_array().unwrap().clone();
    assert_eq!(
        Vec::from_iter(budgets.iter().map(|b| &b["budget"])),
        ["2000 tokens/week", "2.5 usd/month", "1 runs/hour"]
    );
}
