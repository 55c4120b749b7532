//! `plugin install|status|uninstall`, and the protocol's reach.

use std::fs;

use super::{HERMES, guard};
use crate::support::*;

#[test]
fn the_plugin_is_installed_whole_mended_and_removed() {
    let guard = Guard::new(&Mock::stopped(), "");
    guard.cli("plugin install").exits(1).says("--hermes-home");
    guard.write("hermes/config.yaml", "\u{feff}plugins:\r\n  enabled: [other]\r\n");
    guard.cli("plugin status").exits(1).says("no; run `hermes-guard plugin install`");
    guard.cli("plugin install").exits(0).says("hermes plugins enable hermes-guard");
    for file in
        fs::read_dir(project("plugin/hermes_guard")).unwrap().flatten().filter(|file| file.path().is_file())
    {
        let installed = guard.read(&format!("hermes/plugins/hermes-guard/{}", file.file_name().display()));
        assert_eq!(installed, fs::read_to_string(file.path()).unwrap());
    }
    assert!(guard.read("hermes/plugins/hermes-guard/plugin.yaml").contains(env!("CARGO_PKG_VERSION")));

    guard.write("hermes/plugins/hermes-guard/run.py", "edited");
    assert_eq!(guard.cli("plugin status --json").exits(1).json()["installed"], "different");
    guard.write("hermes/config.yaml", "plugins:\n  enabled: [hermes-guard]\n");
    assert!(!guard.cli("plugin install").exits(0).text().contains("Enable"));
    let status = guard.cli("plugin status --json").exits(0).json();
    assert_eq!((&status["installed"], &status["enabled"]), (&json!("current"), &json!(true)));

    guard.cli("plugin uninstall").exits(0).says("plugins.enabled");
    guard.cli("plugin uninstall").exits(0).says("there is no plugin");
    assert_eq!(fs::read_dir(guard.path("hermes/plugins")).unwrap().count(), 0);
}

#[test]
fn installing_follows_the_configured_home_and_no_link_in_the_plugins_place() {
    let guard = Guard::new(&Mock::stopped(), "hermes.home = 'there'\nroutes.r.secret.file = 'unreadable'");
    guard.write("there/plugins/other/plugin.yaml", "");
    guard.write("precious/run.py", "precious");
    std::os::unix::fs::symlink(guard.path("precious"), guard.path("there/plugins/hermes-guard")).unwrap();
    guard.cli("plugin install").exits(0);
    assert_eq!(guard.read("precious/run.py"), "precious");
    assert_has(&guard.read("there/plugins/hermes-guard/run.py"), "class Run");
}

#[test]
fn the_plugin_is_seen_running_and_no_sender_can_reach_its_protocol() {
    let guard = guard("routes.r = {}");
    let status = guard.cli(&format!("plugin status --json --hermes-home {}", HERMES.home().display()));
    assert_eq!(status.exits(0).json()["running"], true);

    let question = v2("r", r#"{"protocol": 1, "runs": ["a guess"]}"#);
    for path in ["/webhooks/_guard", "/webhooks/r/../_guard", "/webhooks/%5Fguard", "/p/x/webhooks/_guard"] {
        Wire::plain(guard.address())
            .write(question.with_path(path).bytes())
            .answer()
            .is(404, "unknown_route");
    }
    assert_eq!(guard.get("/health").header("X-Hermes-Guard-Plugin"), None);

    let client = guard.client_builder().build().unwrap();
    let ask =
        |hook: Hook| Answer::to(hook.with_path("/webhooks/_guard").request(&client, &HERMES.webhook_url()));
    assert_eq!(ask(question.clone()).unwrap().json(), json!({"runs": {"a guess": null}}));
    assert_eq!(ask(question.with_body("[")).unwrap().status, 400);
}

#[test]
fn a_proxys_502_is_taken_for_a_hermes_that_is_down_and_not_for_a_refusal() {
    let hermes = Mock::start();
    hermes.claim_plugin();
    let guard = Guard::start(&hermes, "routes.r = {}");
    guard.send(&v2("r", event(0))).is(202, "accepted");
    hermes.await_requests(3);
    assert_eq!(guard.deliveries("--run running").len(), 1);
    assert!(!guard.log().contains("cannot ask the plugin"));
}
