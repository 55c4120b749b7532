//! The command line: finding the configuration, `check`, `send` and `health`.

use std::fs;

use crate::support::*;

fn check(text: &str) -> Output {
    let guard = Guard::new(&Mock::stopped(), "");
    guard.configure_verbatim(text);
    guard.cli("check")
}

fn route(name: &str, scheme: &str, secret: &str) -> String {
    format!("[routes.{name}]\nscheme = '{scheme}'\nsecret = {{ value = '{secret}' }}\n")
}

#[test]
fn the_configuration_is_named_by_the_flag_then_the_environment_then_its_default() {
    let guard = Guard::new(&Mock::stopped(), "[routes.r]");
    guard.cli("check").exits(0);
    let guard = guard.env("HERMES_GUARD_CONFIG", "absent.toml");
    guard.cli("check").exits(78).says("absent.toml");
    guard.cli("--config guard.toml check").exits(0);
    guard.cli("check --config guard.toml").exits(0);
}

#[test]
fn relative_paths_start_at_the_configurations_folder() {
    let guard = Guard::new(&Mock::stopped(), "[routes.r]\nsecret.file = 'secret'");
    fs::create_dir(guard.path("etc")).unwrap();
    guard.write("etc/guard.toml", guard.read("guard.toml"));
    guard.write("etc/secret", SECRET);
    guard.cli("check --config etc/guard.toml").exits(0);
    guard.cli("check").exits(78);
}

#[test]
fn wrong_usage_exits_2() {
    let guard = Guard::new(&Mock::stopped(), "[routes.r]");
    for line in ["", "frobnicate", "check --frobnicate", "send"] {
        guard.cli(line).exits(2);
    }
    guard.cli("--version").exits(0).says(env!("CARGO_PKG_VERSION"));
}

#[test]
fn a_bad_configuration_exits_78_with_file_line_and_fix() {
    let guard = Guard::new(&Mock::stopped(), "");
    guard.configure_verbatim(&route("r", "githbu", SECRET));
    for command in ["check", "run"] {
        guard.cli(command).exits(78).says("guard.toml:2").says("github");
    }
}

#[test]
fn check_reports_every_error_at_once() {
    let text = route("a", "github", SECRET)
        + "rate = 'often'\nmax_body = '26MiB'\n"
        + "[routes.b]\nscheme = 'github'\nsecret = { env = 'NO_SUCH_VARIABLE' }\n";
    let output = check(&text).exits(78);
    output.says("guard.toml:4").says("guard.toml:5").says("guard.toml:8").says("NO_SUCH_VARIABLE");
}

#[test]
fn an_unknown_key_is_an_error() {
    let text = route("r", "github", SECRET) + "max_bdy = '1MiB'";
    check(&text).exits(78).says("guard.toml:4").says("max_body");
}

#[test]
fn secrets_that_would_open_hermes_to_the_world_are_errors() {
    for secret in ["", "INSECURE_NO_AUTH", "${WEBHOOK_SECRET}"] {
        check(&route("r", "github", secret)).exits(78).says("guard.toml:3");
    }
}

#[test]
fn unsafe_settings_are_errors_that_name_the_way_out() {
    // `check` neither listens nor connects; these addresses are reserved for documentation.
    let cases = [
        ("listen.address = '192.0.2.1:8443'\n[routes.r]", "trusted_proxies"),
        ("hermes.webhook_url = 'http://192.0.2.1:8644'\n[routes.r]", "allow_remote"),
        ("store.engine = 'memory'\n[routes.r]\ndelivery = 'queued'", "memory"),
    ];
    for (config, way_out) in cases {
        Guard::new(&Mock::stopped(), config).cli("check").exits(78).says(way_out);
    }
}

#[test]
fn check_warns_of_short_and_shared_secrets_without_showing_them() {
    check(&route("r", "hermes-v2", "tiny")).exits(0).says("warning").says("short");
    let shared = route("first", "hermes-v2", SECRET) + &route("second", "hermes-v2", SECRET);
    let output = check(&shared).exits(0).says("warning").says("first").says("second");
    assert!(!output.text().contains(SECRET));
}

#[test]
fn check_warns_of_a_direct_route_whose_sender_does_not_retry() {
    let direct = route("r", "github", SECRET);
    check(&direct).exits(0).says("warning").says("queued");
    let queued = check(&(direct + "delivery = 'queued'")).exits(0);
    assert!(!queued.text().contains("warning:"), "{queued:?}");
}

#[test]
fn check_reports_in_json_when_asked() {
    let guard = Guard::new(&Mock::stopped(), "[routes.r]");
    guard.cli("check --json").exits(0).json();
    guard.configure("[routes.r]\nrate = 'often'");
    assert_has(&guard.cli("check --json").exits(78).json().to_string(), "often");
}

#[test]
fn send_finds_the_guard_trusts_its_certificate_and_prints_the_answer() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "listen.tls = 'self-signed'\n[routes.r]\nscheme = 'github'");
    guard.write("body", event(1));
    guard.cli("send r --body body --id a --event issues").exits(0).says("202").says("accepted");
    guard.cli("send r --body body --id a --event issues").exits(0).says("duplicate");
    assert_eq!(hermes.requests()[0].header("X-GitHub-Event"), Some("issues"));
    assert_eq!(hermes.await_runs(1), [1]);
}

#[test]
fn send_exits_1_on_a_refusal_or_when_nobody_answers() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    guard.write("body", "not JSON");
    guard.cli("send r --body body").exits(1).says("bad_payload");
    guard.stop();
    guard.cli("send r --body body").exits(1);
}

#[test]
fn health_tells_whether_the_guard_is_up_whatever_hermes_is() {
    let hermes = Mock::stopped();
    let guard = Guard::new(&hermes, "[routes.r]");
    guard.cli("health").exits(1);
    guard.run();
    guard.cli("health").exits(0);
}

#[test]
fn a_capital_m_is_warned_of_in_the_file_and_in_an_argument() {
    let guard = Guard::new(&Mock::stopped(), "[routes.r]\nreplay_window = '3M'");
    guard.cli("check").exits(0).says("replay_window: \"3M\" is read as minutes, not months");
    for command in ["list --since", "list --until", "retry --dry-run --since"] {
        let output = guard.cli(&format!("deliveries {command} 2M --json")).exits(0);
        assert_eq!(output.stderr.matches("\"2M\" is read as minutes").count(), 1, "{output:?}");
        output.json();
    }
    assert_eq!(guard.cli("deliveries list --since 2m").exits(0).stderr, "");
}

#[test]
fn a_table_that_is_pasted_twice_is_named() {
    let guard = Guard::new(&Mock::stopped(), "");
    guard.configure_verbatim("[routes.orders]\n[routes.orders]");
    guard.cli("check").exits(78).says("guard.toml:2").says("duplicate key \"orders\"");
}
