//! Secrets and their rotation, custom schemes, and hostile signature headers.

use aws_lc_rs::hmac::HMAC_SHA512;

use crate::support::sign::{base64, mac, sha1};
use crate::support::*;

const STRIPE_EVENT: &str = r#"{"id":"evt_1","type":"invoice.paid","pending_webhooks":2}"#;

#[test]
fn every_live_secret_is_accepted_and_content_is_the_same_under_each() {
    let hermes = Mock::start();
    let guard = Guard::new(
        &hermes,
        "[routes.r]
         secret = [
           { env = 'NEW_SECRET' },
           { file = 'old', until = 2999-01-01T00:00:00Z },
           { value = 'the secret that has expired', until = 2020-01-01T00:00:00Z },
         ]",
    )
    .env("NEW_SECRET", "the new secret, from the environment");
    guard.write("old", "\u{feff}the old secret, from a file\r\n");
    guard.run();
    let sender = Sender::new("hermes-v2");
    let sign = |secret, n| sender.clone().secret(secret).sign("r", event(n));
    let new = "the new secret, from the environment";
    guard.send(&sign(new, 1).id("a")).is(202, "accepted");
    guard.send(&sign("the old secret, from a file", 2)).is(202, "accepted");
    guard.send(&sign("the secret that has expired", 3)).is(401, "bad_signature");
    guard.send(&sign("the old secret, from a file", 1).id("b")).is(409, "replay");
    guard.await_metric("secret_uses_total route=r", 3);
}

#[test]
fn standard_webhooks_reads_either_header_family_under_either_name() {
    let hermes = Mock::start();
    let config = "[routes]\na.scheme = 'standard-webhooks'\nb.scheme = 'SVIX'";
    let guard = Guard::start(&hermes, config);
    for route in ["a", "b"] {
        guard.send(&Sender::new("svix").sign(route, event(1))).is(202, "accepted");
        let other_family = Sender::new("standard-webhooks").sign(route, event(1));
        guard.send(&other_family).is(200, "duplicate");
        guard.send(&other_family.with("webhook-id", "msg_2")).is(401, "bad_signature");
    }
}

#[test]
fn a_stripe_retry_with_a_new_timestamp_and_a_changed_body_is_a_duplicate() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\nscheme = 'stripe'");
    let first = Sender::new("stripe").at(now() - 60).sign("r", STRIPE_EVENT);
    guard.send(&first).is(202, "accepted");
    let retry = Sender::new("stripe").sign("r", STRIPE_EVENT.replace(":2}", ":1}"));
    assert_eq!(guard.send(&retry).is(200, "duplicate").json()["delivery_id"], "evt_1");
    assert_eq!(hermes.requests().len(), 1);
}

#[test]
fn a_rotation_header_passes_on_its_second_signature_and_runs_once_however_it_is_arranged() {
    // The header, what starts a signature in it, and what stands between two.
    let senders = [
        ("stripe", "Stripe-Signature", "v1=", ",", 202, (200, "duplicate")),
        ("paddle", "Paddle-Signature", "h1=", ";", 200, (200, "duplicate")),
        // It signs no timestamp, so a repeat without an ID is a replay.
        ("pagerduty", "X-PagerDuty-Signature", "v1=", ",", 202, (409, "replay")),
        ("standard-webhooks", "webhook-signature", "v1,", " ", 202, (200, "duplicate")),
    ];
    for (scheme, header, marker, separator, first, repeat) in senders {
        let hermes = Mock::start();
        let guard = Guard::start(&hermes, &format!("[routes.r]\nscheme = '{scheme}'"));
        // The body has no ID, so that it can be known only by its signed content.
        let sender = Sender::new(scheme);
        let hook = sender.sign("r", event(1));
        let retired = sender.secret("whsec_cmV0aXJlZCE=").sign("r", event(1));
        let split = |hook: &Hook| hook.header(header).find(marker).unwrap();
        let (start, good) = hook.header(header).split_at(split(&hook));
        let bad = &retired.header(header)[split(&retired)..];
        let send = |list: &[&str]| guard.send(&hook.with(header, start.to_owned() + &list.join(separator)));

        send(&[bad]).is(401, "bad_signature");
        send(&[bad, good]).is(first, "accepted");
        for list in [&[good, bad][..], &[good], &[good, good]] {
            let again = send(list);
            assert_eq!((again.status, &*again.word()), repeat, "{scheme}");
        }
        assert_eq!(hermes.requests().len(), 1, "{scheme}");
    }
}

#[test]
fn sixteen_signatures_are_tried_and_no_more() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\nscheme = 'stripe'");
    let hook = Sender::new("stripe").sign("r", STRIPE_EVENT);
    let (time, good) = hook.header("Stripe-Signature").split_once(',').unwrap();
    let after = |decoys| {
        let decoys = format!("v1={},", "0".repeat(64)).repeat(decoys);
        guard.send(&hook.with("Stripe-Signature", format!("{time},unknown=1,{decoys}{good}")))
    };
    after(16).is(401, "malformed_signature");
    after(15).is(202, "accepted");
}

#[test]
fn the_route_picks_the_algorithm() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes]\njira.scheme = 'jira'\ngithub.scheme = 'github'");
    for route in ["jira", "github"] {
        let valid_sha1 = format!("sha1={}", hex::encode(sha1(SECRET, event(1))));
        for header in ["X-Hub-Signature", "X-Hub-Signature-256"] {
            let hook = Hook::unsigned(route, event(1)).with(header, &valid_sha1);
            assert_eq!(guard.send(&hook).status, 401);
        }
    }
    hermes.assert_untouched();
}

#[test]
fn hostile_signature_headers_are_refused_under_every_kind_of_scheme() {
    let schemes = ["hermes-v2", "github", "stripe", "svix", "zendesk", "discord", "bearer", "basic"];
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &crate::senders::routes(schemes));
    for scheme in schemes {
        let good = Sender::new(scheme).sign(scheme, event(1));
        for (name, value) in good.without("Content-Type").headers {
            let hostile = [
                good.with(&name, ""),
                good.with(&name, "é".repeat(32)),
                good.with(&name, format!("{}é", &value[..value.len() - 2])),
                good.with(&name, &value[..value.len() / 2]),
                good.with(&name, ",=".repeat(8000)),
                good.with(&name, "a".repeat(100_000)),
                good.and(&name, "second"),
                good.with(&name, "first").and(&name, &value),
                (0..300).fold(good.clone(), |hook, _| hook.and(&name, "x")),
            ];
            for (n, hook) in hostile.iter().enumerate() {
                let answer = guard.connect().write(hook.bytes()).answer();
                let is_too_large = hook.bytes().len() > 100_000 || hook.headers.len() > 300;
                assert_eq!(
                    answer.status,
                    if is_too_large { 431 } else { 401 },
                    "{scheme} {name} #{n}: {answer:?}"
                );
            }
        }
    }
    hermes.assert_untouched();
}

#[test]
fn extreme_timestamps_are_refused_though_rightly_signed() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let extremes = [i64::MIN, -1, 0, now() * 1000, i64::MAX / 1000 + 1, i64::MAX];
    let odd = [u64::MAX.to_string(), "9".repeat(400), format!("{}.0", now()), "1e9".into()];
    for timestamp in extremes.map(|t| t.to_string()).into_iter().chain(odd) {
        let digest = sign::sha256(SECRET, format!("{timestamp}.{}", event(1)));
        let hook = Hook::unsigned("r", event(1))
            .with("X-Webhook-Timestamp", &timestamp)
            .with("X-Webhook-Signature-V2", hex::encode(digest));
        assert_eq!(guard.send(&hook).status, 401, "{timestamp}");
    }
    hermes.assert_untouched();
}

#[test]
fn a_sender_with_no_preset_is_described_in_the_configuration() {
    let hermes = Mock::start();
    let guard = Guard::start(
        &hermes,
        "[schemes.acme]
         header = 'X-Acme-Signature'
         prefix = 'sha512='
         algorithm = 'sha512'
         encoding = 'base64'
         signed = '{timestamp}.{body}'
         timestamp = { header = 'X-Acme-Time', unit = 'ms' }
         id = { field = 'event.id' }
         event = { field = 'kind' }
         [routes.r]
         scheme = 'acme'",
    );
    let body = r#"{"event":{"id":"e1"},"kind":"order.paid"}"#;
    let signed_at = |seconds: i64| {
        let millis = seconds * 1000;
        let digest = base64(mac(HMAC_SHA512, SECRET, format!("{millis}.{body}")));
        Hook::unsigned("r", body)
            .with("X-Acme-Time", millis)
            .with("X-Acme-Signature", format!("sha512={digest}"))
    };
    guard.send(&signed_at(now() - 400)).is(401, "stale_timestamp");
    guard.send(&signed_at(now()).with_body(event(1))).is(401, "bad_signature");
    let answer = guard.send(&signed_at(now())).is(202, "accepted").json();
    assert_eq!((&answer["delivery_id"], &answer["event"]), (&json!("e1"), &json!("order.paid")));
    guard.send(&signed_at(now() + 9)).is(200, "duplicate");
    guard.write("body", body.replace("e1", "e2"));
    guard.cli("send r --body body").exits(0).says("accepted");
}

#[test]
fn a_token_may_come_in_a_header_that_the_route_names() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\nscheme = 'token'\ntoken_header = 'X-Key'");
    guard.send(&Sender::new("token").sign("r", event(1))).is(401, "missing_signature");
    let hook = Hook::unsigned("r", event(1));
    for wrong in [&SECRET[..SECRET.len() - 1], &format!("{SECRET}x")] {
        assert_eq!(guard.send(&hook.with("X-Key", wrong)).status, 401);
    }
    guard.send(&hook.with("X-Key", SECRET)).is(202, "accepted");
    assert_eq!(hermes.requests()[0].header("X-Key"), None);
}
