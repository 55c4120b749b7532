//! The examples and tables in the docs, against the real guard.

use toml::Table;

use crate::deploy::{between, check, first_column, read};
use crate::support::sign::{base64, sha1, sha256};
use crate::support::*;

#[test]
fn every_configuration_in_the_operators_pages_passes_check() {
    let hermes = Mock::stopped();
    for page in [
        "api",
        "configuration",
        "handshakes",
        "history",
        "n8n",
        "notifications",
        "public-keys",
        "queue",
        "replicas",
        "runs",
        "senders",
        "service",
        "tunnels",
    ] {
        let page = read(&format!("docs/{page}.md"));
        assert_has(&page, "```toml\n");
        for example in between(&page, "```toml\n", "```") {
            assert_eq!(check(&hermes, example)["errors"], json!([]), "{example}");
        }
    }
}

#[test]
fn every_recipe_admits_its_senders_request_once_and_no_altered_one() {
    let page = read("docs/senders.md");
    let examples = between(&page, "```toml\n", "```").map(|example| example.parse::<Table>().unwrap());
    let recipes: Table =
        examples.filter_map(|example| example.get("schemes")?.as_table().cloned()).flatten().collect();
    assert_eq!(recipes.len(), 4);

    for (name, recipe) in recipes {
        let hermes = Mock::start();
        let guard = Guard::start(&hermes, &format!("schemes.{name} = {recipe}\nroutes.r.scheme = '{name}'"));
        let (hook, kind) = recipe_request(&name);
        guard.send(&hook.with_body([&hook.body[..], b" "].concat())).is(401, "bad_signature");
        guard.send(&hook).is(202, "accepted");
        guard.send(&hook).is(200, "duplicate");
        assert_eq!(hermes.run_count(), 1, "{name}");
        assert_eq!(hermes.runs()[0].header("X-GitHub-Event"), Some(kind), "{name}");
    }
}

/// A request signed as the recipe's sender describes it, and its event type.
fn recipe_request(recipe: &str) -> (Hook, &'static str) {
    let time = now();
    match recipe {
        "acme" => {
            let (body, millis) = (r#"{"event":{"id":"e1"},"type":"order.paid"}"#, time * 1000);
            let digest = hex::encode(sha256(SECRET, format!("{millis}.{body}")));
            let hook = Hook::unsigned("r", body).with("X-Acme-Time", millis);
            (hook.with("X-Acme-Signature", format!("sha256={digest}")), "order.paid")
        }
        "vercel" => {
            let body = r#"{"id":"e1","type":"deployment.created"}"#;
            let digest = hex::encode(sha1(SECRET, body));
            (Hook::unsigned("r", body).with("x-vercel-signature", digest), "deployment.created")
        }
        "typeform" => {
            let body = "{\"event_id\":\"e1\",\"event_type\":\"form_response\"}\n";
            let digest = base64(sha256(SECRET, body));
            (
                Hook::unsigned("r", body).with("Typeform-Signature", format!("sha256={digest}")),
                "form_response",
            )
        }
        "grafana-timestamped" => {
            let body = r#"{"status":"firing","alerts":[]}"#;
            let digest = hex::encode(sha256(SECRET, format!("{time}:{body}")));
            let hook = Hook::unsigned("r", body).with("X-Grafana-Alerting-Timestamp", time);
            (hook.with("X-Grafana-Alerting-Signature", digest), "firing")
        }
        other => panic!("no signer for the recipe {other}"),
    }
}

#[test]
fn the_table_of_senders_has_every_preset_and_no_other() {
    let presets: Table = read("src/scheme/presets.toml").parse().unwrap();
    let page = read("docs/senders.md");
    assert_eq!(first_column(&page, "Presets"), presets.keys().map(String::as_str).collect());
}

#[test]
fn every_test_that_is_said_to_hold_a_promise_exists() {
    let page = read("docs/testing.md");
    let tests = Vec::from_iter(between(&page, "[`", ")").filter_map(|link| link.split_once("`](../")));
    assert!(tests.len() > 20);
    for (name, file) in tests {
        assert!(read(file).contains(&format!("fn {name}(")), "{name} is not in {file}");
    }
}
