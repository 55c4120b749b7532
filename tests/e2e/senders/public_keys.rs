//! SendGrid, and schemes of an operator's own that sign with ECDSA or RSA.

use rcgen::PublicKeyData;

use crate::sdks::sdk_accepts;
use crate::support::sign::base64;
use crate::support::*;

fn sendgrid(key: &Issuer, at: i64, body: &str) -> Hook {
    Hook::unsigned("r", body)
        .with("X-Twilio-Email-Event-Webhook-Timestamp", at)
        .with("X-Twilio-Email-Event-Webhook-Signature", base64(key.sign(format!("{at}{body}"))))
}

#[test]
fn the_guard_passes_what_sendgrids_sdk_accepts() {
    let (hermes, key) = (Mock::start(), Issuer::p256(""));
    let public = base64(key.key.subject_public_key_info());
    let guard =
        Guard::start(&hermes, &format!("routes.r = {{ scheme = 'sendgrid', secret.value = '{public}' }}"));
    let body = "[{\"event\":\"bounce\",\"sg_event_id\":\"a\"}]\r\n";
    let hook = sendgrid(&key, now(), body);
    assert!(sdk_accepts("sendgrid", &public, &hook));
    for forged in [
        hook.with_body(body.replace("bounce", "bounty")),
        hook.with("X-Twilio-Email-Event-Webhook-Timestamp", now() - 60),
        sendgrid(&Issuer::p256(""), now(), body),
    ] {
        assert!(!sdk_accepts("sendgrid", &public, &forged));
        guard.send(&forged).is(401, "bad_signature");
    }
    guard.send(&hook).is(202, "accepted");
    // A retry, a day later.
    guard.send(&sendgrid(&key, now() - 86_400, body)).is(200, "duplicate");
    assert_eq!(
        Vec::from_iter(hermes.runs().iter().map(|run| run.header("X-GitHub-Event"))),
        [Some("bounce")]
    );
    guard.cli("selftest").exits(0).says("only the sender has the key");
}

#[test]
fn a_public_key_is_read_however_it_was_saved() {
    let (hermes, ec, rsa) = (Mock::start(), Issuer::p256(""), Issuer::rsa(""));
    for (algorithm, key) in [("ecdsa", ec), ("rsa-sha256", rsa)] {
        let pem = key.key.public_key_pem();
        let forms = [
            format!("\u{feff}{}", pem.replace('\n', "\r\n")),
            pem.replace('\n', " \n    "),
            format!(" {}\n", base64(key.key.subject_public_key_info())),
            Issuer::p256("").certificate() + &key.certificate(),
        ];
        let route = |n| format!("routes.s{n}.secret.file = '{n}'\nroutes.k{n}.keys.file = '{n}'\n");
        let scheme =
            format!("schemes.own = {{ header = 'X-Sig', algorithm = '{algorithm}', encoding = 'base64' }}");
        let routes = String::from_iter((0..forms.len()).map(route));
        let guard = Guard::new(&hermes, &format!("{scheme}\ndefaults.scheme = 'own'\n{routes}"));
        forms.iter().enumerate().for_each(|(n, form)| guard.write(&n.to_string(), form));
        guard.run();
        for route in (0..forms.len()).flat_map(|n| [format!("s{n}"), format!("k{n}")]) {
            let hook = Hook::unsigned(&route, event(1)).with("X-Sig", base64(key.sign(event(1))));
            guard.send(&hook.with_body(event(2))).is(401, "bad_signature");
            guard.send(&hook).is(202, "accepted");
        }
    }
}

#[test]
fn check_names_a_key_that_cannot_serve_and_does_not_quote_it() {
    let guard = Guard::new(&Mock::stopped(), "routes.r = { scheme = 'sendgrid', secret.file = 'key' }");
    for (text, cause) in [
        (Issuer::p256("").key.serialize_pem(), "is a private key"),
        (Issuer::rsa("").key.public_key_pem(), "no P-256 public key"),
        ("SG.an-api-key-by-mistake".into(), "no P-256 public key"),
    ] {
        guard.write("key", &text);
        let output = guard.cli("check").exits(78).says(cause);
        assert!(!output.text().contains(text.lines().max_by_key(|line| line.len()).unwrap()));
    }
}
