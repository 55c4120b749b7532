//! Over TLS, through the guard, into the real Hermes, counting its agent runs.

use std::fs;
use std::sync::LazyLock;

use crate::sdks::signed_by_sdk;
use crate::support::*;

/// One Hermes for all the tests that leave it running. Its limits are its defaults.
static HERMES: LazyLock<RealHermes> = LazyLock::new(|| {
    let mut hermes = RealHermes::new(json!({
        "once": {}, "refused": {}, "limited": {}, "replayed": {}, "github": {}, "svix": {},
        "gitlab": {}, "left": {}, "right": {}, "burst": {}, "budget": {}, "downgrade": {},
        "payloads": {"prompt": "Event: {text}{items}"},
        "teams": {"filters": [{"field": "headers.X-Team", "equals": "core"}]},
        "typed": {"events": ["wanted"]},
        "stripe": {"events": ["invoice.paid"]},
        "jira": {"events": ["jira:issue_created"]},
        "comment": {
            "deliver_only": true,
            "deliver": "github_comment",
            "deliver_extra": {"repo": "example/example", "pr_number": "1"},
            "prompt": "Comment: {text}",
        },
    }));
    hermes.run();
    hermes
});

fn guard(hermes: &RealHermes, routes: &str) -> Guard {
    Guard::start(hermes, &format!("listen.tls = 'self-signed'\n{routes}"))
}

/// A payload by whose `text` its runs are found.
fn body_with(text: &str) -> String {
    json!({"text": text}).to_string()
}

#[test]
fn a_signed_event_runs_once_and_its_retry_is_a_duplicate() {
    let guard = guard(&HERMES, "[routes.once]");
    let hook = v2("once", body_with("<once>")).id("ticket-1");
    let first = guard.send(&hook).is(202, "accepted").json();
    assert_eq!(first["delivery_id"], "ticket-1");
    guard.send(&hook).is(200, "duplicate");
    let signed_again = Sender::new("hermes-v2").at(now() + 5).sign("once", &hook.body);
    guard.send(&signed_again.id("ticket-1")).is(200, "duplicate");
    HERMES.assert_runs([("<once>", 1)]);
}

#[test]
fn unsigned_altered_and_stale_requests_make_no_run() {
    let guard = guard(&HERMES, "[routes.refused]");
    let body = body_with("<refused>");
    guard.send(&Hook::unsigned("refused", &body)).is(401, "missing_signature");
    guard.send(&v2("refused", "{}").with_body(&body)).is(401, "bad_signature");
    let signed_at = |at, body: &str| Sender::new("hermes-v2").at(at).sign("refused", body);
    guard.send(&signed_at(now() - 301, &body)).is(401, "stale_timestamp");
    // A request is 301 s early only until the clock ticks, so a try that spans a tick is void.
    let (early, answer) = wait_for("a request answered within its second", || {
        let start = now();
        let text = format!("<early {start}>");
        let answer = guard.send(&signed_at(start + 301, &body_with(&text)));
        (now() == start).then_some((text, answer))
    });
    answer.is(401, "stale_timestamp");
    HERMES.assert_runs([("<refused>", 0), (&early, 0)]);
}

#[test]
fn the_retry_after_a_refusal_for_rate_or_size_runs_once() {
    let guard = guard(&HERMES, "[routes.limited]\nrate = '1/hour'\nmax_body = '1KiB'");
    let large = json!({"text": "<large>", "padding": "x".repeat(1024)}).to_string();
    let large = v2("limited", large).id("large");
    let second = v2("limited", body_with("<second>")).id("second");
    guard.send(&large).is(413, "too_large");
    guard.send(&v2("limited", body_with("<first>"))).is(202, "accepted");
    guard.send(&second).is(429, "rate_limited");
    HERMES.assert_runs([("<first>", 1), ("<second>", 0), ("<large>", 0)]);

    guard.stop();
    guard.configure("listen.tls = 'self-signed'\n[routes.limited]");
    guard.run();
    for hook in [large, second] {
        guard.send(&hook).is(202, "accepted");
        guard.send(&hook).is(200, "duplicate");
    }
    HERMES.assert_runs([("<second>", 1), ("<large>", 1)]);
}

#[test]
fn the_retry_after_an_unavailable_target_is_delivered_once() {
    let guard = guard(&HERMES, "[routes.comment]");
    let hook = v2("comment", body_with("<comment>")).id("comment-1");
    let down = HERMES.home().join("target-down");
    fs::write(&down, "").unwrap();
    guard.send(&hook).is(502, "error");
    fs::remove_file(&down).unwrap();
    guard.send(&hook).is(200, "delivered");
    guard.send(&hook).is(200, "duplicate");
    let comments = fs::read_to_string(HERMES.home().join("comments")).unwrap();
    assert_eq!(comments, "Comment: <comment>\n");
}

#[test]
fn a_captured_request_does_not_run_again_under_another_id() {
    let guard = guard(
        &HERMES,
        "[routes]
         replayed = {}
         github.scheme = 'github'
         svix.scheme = 'svix'
         gitlab.scheme = 'gitlab-token'",
    );
    let hook = v2("replayed", body_with("<replayed>"));
    guard.send(&hook.id("first")).is(202, "accepted");
    guard.send(&hook.id("second")).is(409, "replay");
    guard.send(&hook).is(409, "replay");

    guard.send(&github("github", body_with("<github>"), "first")).is(202, "accepted");
    guard.send(&github("github", body_with("<github>"), "second")).is(409, "replay");

    let hook = Sender::new("svix").sign("svix", body_with("<svix>"));
    guard.send(&hook).is(202, "accepted");
    guard.send(&hook.with("X-GitHub-Delivery", "unsigned")).is(200, "duplicate");

    let hook = Sender::new("gitlab-token").sign("gitlab", body_with("<gitlab>"));
    let hook = hook.with("Idempotency-Key", "stable").with("webhook-id", "stable");
    guard.send(&hook).is(202, "accepted");
    guard.send(&hook).is(200, "duplicate");

    HERMES.assert_runs(["<replayed>", "<github>", "<svix>", "<gitlab>"].map(|text| (text, 1)));
}

#[test]
fn distinct_events_are_not_lost_to_a_shared_or_empty_id() {
    let guard = guard(&HERMES, "[routes.left]\n[routes.right]");
    let send = |route, text, id| guard.send(&v2(route, body_with(text)).id(id));
    send("left", "<left>", "shared").is(202, "accepted");
    send("right", "<right>", "shared").is(202, "accepted");
    send("left", "<conflict>", "shared").is(409, "id_conflict");
    send("left", "<empty 1>", "").is(202, "accepted");
    send("left", "<empty 2>", "").is(202, "accepted");
    let ran = ["<left>", "<right>", "<empty 1>", "<empty 2>"].map(|text| (text, 1));
    HERMES.assert_runs(ran.into_iter().chain([("<conflict>", 0)]));
}

#[test]
fn a_burst_of_events_without_ids_all_run() {
    let guard = guard(&HERMES, "[routes.burst]");
    let text = |n| format!("<burst {n}>");
    let answers = at_once(12, |n| guard.send(&v2("burst", body_with(&text(n)))));
    assert_eq!(count(&answers, "accepted"), 12, "{answers:?}");
    HERMES.assert_runs((0..12).map(|n| (text(n), 1)));
}

#[test]
fn duplicates_and_ignored_repeats_do_not_use_up_either_budget() {
    let guard = guard(&HERMES, "[routes.budget]\nrate = '30/min'\nevents = ['wanted']");
    let typed = |kind, text| v2("budget", json!({"type": kind, "text": text}).to_string());
    let hook = typed("wanted", "<budget 1>").id("budget");
    guard.send(&hook).is(202, "accepted");
    for _ in 0..35 {
        guard.send(&hook).is(200, "duplicate");
        guard.send(&typed("other", "<budget 0>")).is(200, "ignored");
    }
    guard.send(&typed("wanted", "<budget 2>")).is(202, "accepted");
    HERMES.assert_runs([("<budget 0>", 0), ("<budget 1>", 1), ("<budget 2>", 1)]);
}

#[test]
fn a_request_cannot_choose_a_weaker_scheme() {
    let guard = guard(&HERMES, "[routes.downgrade]");
    let body = body_with("<downgrade>");
    let sign = |scheme, body: &str| Sender::new(scheme).sign("downgrade", body);
    let old = now() - 9999;
    let expired = Sender::new("hermes-v2").at(old).sign("downgrade", &body);
    let as_v1 = Hook::unsigned("downgrade", format!("{old}.{body}"))
        .with("X-Webhook-Signature", expired.header("X-Webhook-Signature-V2"));
    let as_github = expired.with("X-Hub-Signature-256", sign("github", &body).header("X-Hub-Signature-256"));
    for hook in [sign("hermes-v1", &body), sign("gitlab-token", &body), as_v1, as_github] {
        assert_eq!(guard.send(&hook).status, 401, "{hook:?}");
    }
    HERMES.assert_runs([("<downgrade>", 0)]);
}

#[test]
fn an_unsigned_event_header_does_not_get_past_hermess_events_list() {
    let guard = guard(&HERMES, "[routes.typed]");
    let typed = |kind, text| v2("typed", json!({"type": kind, "text": text}).to_string());
    let smuggled = typed("other", "<smuggled>").with("X-GitHub-Event", "wanted");
    guard.send(&smuggled.with("X-GitLab-Event", "wanted")).is(200, "ignored");
    guard.send(&typed("wanted", "<wanted>")).is(202, "accepted");
    HERMES.assert_runs([("<smuggled>", 0), ("<wanted>", 1)]);
}

#[test]
fn hermess_case_sensitive_header_filters_see_passed_headers() {
    let guard = guard(&HERMES, "[routes.teams]\npass_headers = ['X-Team']");
    guard.send(&v2("teams", body_with("<core>")).with("x-team", "core")).is(202, "accepted");
    guard.send(&v2("teams", body_with("<docs>")).with("x-team", "docs")).is(200, "ignored");
    HERMES.assert_runs([("<core>", 1), ("<docs>", 0)]);
}

#[test]
fn arrays_and_forms_reach_the_prompt() {
    let guard = guard(&HERMES, "[routes.payloads]\nscheme = 'github'");
    let array = github("payloads", r#"["<array>"]"#, "array");
    let form = github("payloads", "text=%3Cform%3E", "form").form();
    let wrapped = github("payloads", "payload=%7B%22text%22%3A%22%3Cinner%3E%22%7D", "wrapped");
    for hook in [array, form, wrapped.form()] {
        guard.send(&hook).is(202, "accepted");
    }
    HERMES.assert_runs([("<array>", 1), ("<form>", 1), ("<inner>", 1)]);
}

#[test]
fn stripe_and_jira_events_run_once_under_hermess_events_list() {
    let guard = guard(&HERMES, "[routes]\nstripe.scheme = 'stripe'\njira.scheme = 'jira'");
    let paid = json!({"id": "evt_1", "type": "invoice.paid", "text": "<paid>"});
    let paid = signed_by_sdk("stripe", "/webhooks/stripe", &paid.to_string());
    guard.send(&paid).is(202, "accepted");
    guard.send(&paid).is(200, "duplicate");
    let voided = json!({"id": "evt_2", "type": "invoice.voided", "text": "<voided>"});
    guard.send(&Sender::new("stripe").sign("stripe", voided.to_string())).is(200, "ignored");

    let jira = |kind, text| {
        let body = json!({"webhookEvent": kind, "text": text}).to_string();
        let hook = Sender::new("jira").sign("jira", body);
        guard.send(&hook.with("X-Atlassian-Webhook-Identifier", kind))
    };
    jira("jira:issue_created", "<created>").is(202, "accepted");
    jira("jira:issue_created", "<created>").is(200, "duplicate");
    jira("jira:issue_deleted", "<deleted>").is(200, "ignored");
    HERMES.assert_runs([("<paid>", 1), ("<created>", 1), ("<voided>", 0), ("<deleted>", 0)]);
}

#[test]
fn a_stopped_hermes_loses_no_event_and_a_restarted_one_repeats_none() {
    let mut hermes = RealHermes::new(json!({"direct": {}, "queued": {}}));
    let guard = guard(&hermes, "[routes.direct]\n[routes.queued]\nscheme = 'github'\ndelivery = 'queued'");
    let text = |n| format!("<queued {n}>");
    let queued = |n| github("queued", body_with(&text(n)), &format!("queued-{n}"));
    let direct = || v2("direct", body_with("<direct>")).id("direct");
    let each_once = || (0..20).map(text).chain(["<direct>".into()]).map(|text| (text, 1));

    guard.send(&direct()).is(503, "hermes_unavailable");
    for n in 0..20 {
        guard.send(&queued(n)).is(200, "queued");
    }
    hermes.run();
    guard.send(&direct()).is(202, "accepted");
    hermes.assert_runs(each_once());

    hermes.stop();
    guard.send(&v2("direct", body_with("<while down>"))).is(503, "hermes_unavailable");
    hermes.run();
    guard.send(&direct()).is(200, "duplicate");
    guard.send(&queued(0)).is(200, "duplicate");
    hermes.assert_runs(each_once());
}
