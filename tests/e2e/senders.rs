//! Every preset, with a request shaped as its sender's are.

mod habits;
mod in_body;
mod jwt;
mod public_keys;
mod sns;

use crate::support::sign::PUBLIC_URL;
use crate::support::*;

/// In a preset's `body` and `headers`, `ID` and `TYPE` stand for the delivery's ID and event type.
struct Preset {
    name: &'static str,
    body: &'static str,
    headers: &'static [(&'static str, &'static str)],
    /// The one status that the sender counts as success, if it does not take any 2xx.
    success: Option<u16>,
}

const fn preset(
    name: &'static str,
    body: &'static str,
    headers: &'static [(&'static str, &'static str)],
) -> Preset {
    Preset { name, body, headers, success: None }
}

const PLAIN: &str = r#"{"n":1}"#;

#[rustfmt::skip]
const PRESETS: &[Preset] = &[
    preset("hermes-v2", PLAIN, &[("X-Request-ID", "ID")]),
    preset("hermes-v1", PLAIN, &[("X-Request-ID", "ID")]),
    preset("github", PLAIN, &[("X-GitHub-Delivery", "ID"), ("X-GitHub-Event", "TYPE")]),
    preset("gitlab-token", PLAIN, &[("Idempotency-Key", "ID"), ("X-Gitlab-Event", "TYPE")]),
    preset("gitlab", PLAIN, &[("webhook-id", "ID"), ("X-Gitlab-Event", "TYPE")]),
    preset("svix-text", r#"{"event_type":"TYPE"}"#, &[("webhook-id", "ID")]),
    preset("standard-webhooks", r#"{"type":"TYPE"}"#, &[("webhook-id", "ID")]),
    preset("svix", r#"{"type":"TYPE"}"#, &[("svix-id", "ID")]),
    preset("stripe", r#"{"id":"ID","type":"TYPE"}"#, &[]),
    preset("jira", r#"{"webhookEvent":"TYPE","timestamp":1}"#, &[("X-Atlassian-Webhook-Identifier", "ID")]),
    preset("bitbucket", PLAIN, &[("X-Request-UUID", "ID"), ("X-Event-Key", "TYPE")]),
    preset("gitea", PLAIN, &[("X-Gitea-Delivery", "ID"), ("X-Gitea-Event", "TYPE")]),
    preset("slack", r#"{"type":"event_callback","event_id":"ID","event":{"type":"TYPE"}}"#, &[]),
    preset("shopify", PLAIN, &[("X-Shopify-Webhook-Id", "ID"), ("X-Shopify-Topic", "TYPE")]),
    preset("sentry", PLAIN, &[("Request-ID", "ID"), ("Sentry-Hook-Resource", "TYPE")]),
    preset("pagerduty", r#"{"event":{"id":"ID","event_type":"TYPE"}}"#, &[("X-Webhook-Id", "ID")]),
    preset("grafana", PLAIN, &[]),
    preset("zendesk", PLAIN, &[]),
    preset("hubspot", r#"[{"eventId":1}]"#, &[]),
    preset("telegram", r#"{"update_id":ID}"#, &[]),
    preset("circleci", r#"{"id":"ID","type":"TYPE"}"#, &[("Circleci-Event-Type", "TYPE")]),
    preset("buildkite", r#"{"event":"TYPE"}"#, &[("X-Buildkite-Event", "TYPE")]),
    preset("intercom", r#"{"id":"ID","type":"notification_event","topic":"TYPE"}"#, &[]),
    preset("forgejo", PLAIN, &[("X-Forgejo-Delivery", "ID"), ("X-Forgejo-Event", "TYPE")]),
    preset("fireflies", r#"{"event":"TYPE","timestamp":1}"#, &[]),
    preset("redmine", r#"{"type":"TYPE","data":{}}"#, &[]),
    preset("notion", r#"{"id":"ID","type":"TYPE","attempt_number":1}"#, &[]),
    Preset { success: Some(200), ..preset("elevenlabs", r#"{"type":"TYPE","data":{}}"#, &[]) },
    Preset { success: Some(200), ..preset("trello", r#"{"action":{"id":"ID","type":"TYPE"}}"#, &[]) },
    Preset { success: Some(200), ..preset("asana", r#"{"events":[{"action":"TYPE"}]}"#, &[]) },
    preset("bearer", PLAIN, &[("X-Request-ID", "ID")]),
    preset("basic", PLAIN, &[("Idempotency-Key", "ID")]),
    preset("token", PLAIN, &[("X-Request-ID", "ID")]),
    Preset { success: Some(200), ..preset("linear", r#"{"type":"TYPE","webhookTimestamp":MILLIS}"#, &[("Linear-Delivery", "ID")]) },
    Preset { success: Some(200), ..preset("todoist", r#"{"event_name":"TYPE"}"#, &[("X-Todoist-Delivery-ID", "ID")]) },
    Preset { success: Some(200), ..preset("meta", r#"{"object":"TYPE"}"#, &[]) },
    Preset { success: Some(204), ..preset("twilio", "To=%2B15550100&Body=hello+there", &[]) },
    Preset { success: Some(200), ..preset("zoom", r#"{"event":"TYPE"}"#, &[]) },
    Preset { success: Some(200), ..preset("paddle", r#"{"event_id":"ID","notification_id":"ID","event_type":"TYPE"}"#, &[]) },
    Preset { success: Some(204), ..preset("discord", r#"{"version":1,"type":1,"event":{"type":"TYPE"}}"#, &[]) },
];

const ID: &str = "8675309";
const TYPE: &str = "thing.happened";
const TOKENS: [&str; 5] = ["gitlab-token", "telegram", "bearer", "basic", "token"];

impl Preset {
    fn sign(&self, sender: Sender, at: i64) -> Hook {
        let fill = |text: &str| text.replace("ID", ID).replace("TYPE", TYPE);
        let body = fill(self.body).replace("MILLIS", &(at * 1000).to_string());
        let hook = sender.at(at).message_id(ID).sign(self.name, body);
        self.headers.iter().fold(hook, |hook, (name, value)| hook.with(name, fill(value)))
    }

    fn hook(&self) -> Hook {
        self.sign(Sender::new(self.name), now())
    }

    fn has(&self, placeholder: &str) -> bool {
        self.body.contains(placeholder) || self.headers.iter().any(|h| h.1 == placeholder)
    }

    #[track_caller]
    fn assert_success(&self, answer: &Answer, usual: u16) {
        assert_eq!(answer.status, self.success.unwrap_or(usual), "{}: {answer:?}", self.name);
    }
}

/// A configuration with a route for each scheme, under its name.
pub fn routes<'a>(schemes: impl IntoIterator<Item = &'a str>) -> String {
    let route = |name| {
        let secret = Sender::new(name).route_secret();
        format!("[routes.{name}]\nscheme = '{name}'\nsecret.value = '{secret}'\n")
    };
    let routes = String::from_iter(schemes.into_iter().map(route));
    format!("listen.public_url = '{PUBLIC_URL}'\n{routes}")
}

fn all_routes() -> String {
    routes(PRESETS.iter().map(|preset| preset.name))
}

#[test]
fn each_senders_event_runs_once_and_gets_the_status_that_it_counts_as_success() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &all_routes());
    for (n, preset) in PRESETS.iter().enumerate() {
        let hook = preset.hook();
        let statuses = [(); 2].map(|()| guard.send(&hook).status);
        // Grafana gives no ID and signs no timestamp, so its repeat is a replay.
        let usual = if preset.name == "grafana" { [202, 409] } else { [202, 200] };
        assert_eq!(statuses, preset.success.map_or(usual, |status| [status; 2]), "{}", preset.name);
        assert_eq!(hermes.requests().len(), n + 1, "{}", preset.name);
    }
}

#[test]
fn each_senders_id_is_found_and_holds_over_a_retry() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &all_routes());
    for preset in PRESETS.iter().filter(|preset| preset.has("ID")) {
        let first = guard.send(&preset.hook());
        assert_eq!(first.json()["delivery_id"], ID, "{}: {first:?}", preset.name);
        let retry = guard.send(&preset.sign(Sender::new(preset.name), now() + 9));
        assert_eq!(retry.word(), "duplicate", "{}: {retry:?}", preset.name);
    }
}

#[test]
fn each_senders_event_type_reaches_hermes_where_its_events_list_looks() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &all_routes());
    for preset in PRESETS.iter().filter(|preset| preset.has("TYPE")) {
        preset.assert_success(&guard.send(&preset.hook()), 202);
        let received = hermes.requests().pop().unwrap();
        assert_eq!(received.header("X-GitHub-Event"), Some(TYPE), "{}", preset.name);
    }
}

#[test]
fn a_queued_or_filtered_event_also_gets_the_status_that_its_sender_counts_as_success() {
    for defaults in ["delivery = 'queued'", "events = ['something.else']"] {
        let hermes = Mock::stopped();
        let guard = Guard::start(&hermes, &format!("{}[defaults]\n{defaults}", all_routes()));
        for preset in PRESETS {
            preset.assert_success(&guard.send(&preset.hook()), 200);
        }
    }
}

#[test]
fn no_preset_passes_a_wrong_secret_an_altered_body_or_a_missing_signature() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &all_routes());
    for preset in PRESETS {
        let good = preset.hook();
        let mut bad = vec![
            preset.sign(Sender::new(preset.name).secret("whsec_Z3Vlc3NlZCE="), now()),
            Hook::unsigned(preset.name, &good.body),
        ];
        if !TOKENS.contains(&preset.name) {
            bad.push(good.with_body([&good.body, &b" "[..]].concat()));
        }
        for hook in bad {
            assert_eq!(guard.send(&hook).status, 401, "{hook:?}");
        }
    }
    hermes.assert_untouched();
}

#[test]
fn every_signed_timestamp_is_held_to_the_tolerance_both_ways() {
    let timed = "hermes-v2 gitlab standard-webhooks svix stripe slack zoom paddle zendesk hubspot \
                 buildkite discord linear elevenlabs";
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("{}[defaults]\ntolerance = '5m'", all_routes()));
    for name in timed.split(' ') {
        let preset = PRESETS.iter().find(|preset| preset.name == name).unwrap();
        for offset in [-301, 600] {
            let answer = guard.send(&preset.sign(Sender::new(name), now() + offset));
            assert_eq!(answer.word(), "stale_timestamp", "{name}: {answer:?}");
        }
    }
    hermes.assert_untouched();
}

#[test]
fn send_signs_for_every_scheme_that_has_a_shared_secret() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &all_routes());
    for (n, preset) in PRESETS.iter().filter(|preset| preset.name != "discord").enumerate() {
        guard.write("body", preset.hook().body);
        let url = format!("{}/webhooks/{}", guard.url(), preset.name);
        guard.cli(&format!("send {} --body body --url {url}", preset.name)).exits(0);
        assert_eq!(hermes.run_count(), n + 1, "{}", preset.name);
    }
    let url = format!("{}/webhooks/discord", guard.url());
    guard.cli(&format!("send discord --body body --url {url}")).exits(1);
}

#[test]
fn gitea_signs_the_payload_field_of_a_form_and_only_that_goes_on() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &routes(["gitea"]));
    let hook = Sender::new("gitea").sign("gitea", PLAIN).form();
    guard.send(&hook.with_body("payload=%7B%22n%22%3A1%7D")).is(202, "accepted");
    guard.send(&hook.with_body("payload=%7B%22n%22%3A1%7D&unsigned=1"));
    let bodies = Vec::from_iter(hermes.requests().iter().map(|r| r.text()));
    assert_eq!(bodies, [PLAIN]);
}

#[test]
fn gitlabs_event_uuid_is_not_taken_for_an_id() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &routes(["gitlab-token"]));
    for n in 0..2 {
        let hook = Sender::new("gitlab-token").sign("gitlab-token", event(n));
        guard.send(&hook.with("X-Gitlab-Event-UUID", "shared by a chain of events"));
    }
    assert_eq!(hermes.await_runs(2), [0, 1]);
}
