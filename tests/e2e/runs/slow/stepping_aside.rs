//! The plugin never costs a webhook.

use std::fs;

use crate::rig::*;
use crate::support::*;

#[test]
fn webhooks_run_untracked_while_the_plugin_cannot_work_and_are_tracked_once_it_can() {
    let hermes = running(hermes_with(json!({})));
    let guard = Guard::start(&hermes, "routes.r.delivery = 'queued'");
    let path = |name| hermes.home().join(name);
    let (checks, database) = (path("plugins/hermes-guard/compatibility.py"), path("hermes-guard-runs.db"));
    let sound = fs::read_to_string(&checks).unwrap();
    let runs_as = |n: usize, expected: &str| {
        hermes.restart("KILL");
        guard.send(&task("r", &n.to_string(), "")).is(200, "queued");
        assert_eq!(ending(&await_end(&guard, &n.to_string())), format!("delivered: {expected}"));
        eventually("its answer", || comments(&hermes).contains(&format!("answer to {n}")));
    };

    // As on a Hermes that has renamed a method.
    fs::write(&checks, sound.replace("\"build_source\": [", "\"make_source\": [")).unwrap();
    runs_as(0, "untracked");
    guard.cli("status").says("not tracked");
    guard.await_log(&["WARN", "runs are not tracked"]);

    fs::write(&checks, sound).unwrap();
    let lose_records =
        || ["", "-wal", "-shm"].map(|end| fs::remove_file(format!("{}{end}", database.display())));
    let _ = lose_records();
    fs::write(&database, "not a database ".repeat(1000)).unwrap();
    runs_as(1, "untracked");

    let _ = lose_records();
    runs_as(2, "succeeded");

    // A run whose record is lost may have done anything.
    guard.send(&task("r", "lost", "[[slow:60]]"));
    hermes.await_runs("<lost>", 1);
    let _ = lose_records();
    hermes.restart("KILL");
    let row = await_end(&guard, "lost");
    assert_eq!((ending(&row), &row["run"]["tools"]), ("parked: interrupted, lost".into(), &Value::Null));
}

#[test]
fn a_hermes_in_proxy_mode_runs_an_event_once_and_posts_its_answer() {
    let remote = RealHermes::shared();
    let hermes = running(hermes_with(json!({"gateway": {"proxy_url": remote.api_url()}})));
    fs::write(hermes.home().join(".env"), format!("GATEWAY_PROXY_KEY={API_KEY}\n")).unwrap();
    hermes.restart("TERM");
    let guard = Guard::start(&hermes, "routes.r.delivery = 'queued'");
    guard.send(&task("r", "0", "")).is(200, "queued");
    assert_eq!(ending(&await_end(&guard, "0")), "delivered: untracked");
    eventually("its answer", || comments(&hermes) == answers("", 0..1));
    assert_eq!(runs_of(remote, "0"), 1);
}
