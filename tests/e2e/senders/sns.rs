//! Amazon SNS: its signed fields, its certificate, and the confirmation of a subscription.

use std::process::Command;

use crate::sdks::sdk_accepts;
use crate::support::sign::base64;
use crate::support::*;

const TOPIC: &str = "arn:aws:sns:eu-west-1:123456789012:orders";
const CERTIFICATE: &str = "/SimpleNotificationService-0123abcd.pem";
const TOKEN: &str = "a+token/in-the-url";
const SIGNED: [&str; 8] =
    ["Message", "MessageId", "Subject", "SubscribeURL", "Timestamp", "Token", "TopicArn", "Type"];

/// A notification, with `changes` made before it is signed.
fn message(aws: &Issuer, changes: Value) -> Value {
    let mut message = json!({
        "Type": "Notification",
        "MessageId": "m1",
        "TopicArn": TOPIC,
        "Subject": "An order",
        "Message": "two lines,\nand wörds",
        "Timestamp": jiff::Timestamp::from_second(now()).unwrap().to_string(),
        "SignatureVersion": "2",
        "SigningCertURL": format!("https://sns.eu-west-1.amazonaws.com{CERTIFICATE}"),
        "UnsubscribeURL": "https://sns.eu-west-1.amazonaws.com/?Action=Unsubscribe",
    });
    message.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let line = |name: &&str| Some(format!("{name}\n{}\n", message[name].as_str()?));
    let text = String::from_iter(SIGNED.iter().filter_map(line));
    message["Signature"] = json!(if message["SignatureVersion"] == "1" {
        let mut node = Command::new("node");
        node.arg(project("tests/sdk/sign_rsa_sha1.mjs")).args([&aws.key.serialize_pem(), &text]);
        Output::of(&mut node).exits(0).stdout.trim().into()
    } else {
        base64(aws.sign(text))
    });
    message
}

fn post(message: &Value) -> Hook {
    Hook::unsigned("r", message.to_string()).with("Content-Type", "text/plain; charset=UTF-8")
}

fn with_token(message: &Value) -> Hook {
    post(message).with_path(&format!("/webhooks/r?verify_token={TOKEN}"))
}

fn guard_of(hermes: &Mock, server: &KeyServer, aws: &Issuer, more: &str) -> Guard {
    let config =
        format!("[routes.r]\nscheme = 'aws-sns'\ntopic = '{TOPIC}'\nsns_url = '{}'\n{more}", server.url);
    let guard = server.trusted_by(Guard::new(hermes, &config));
    guard.write("sns.pem", aws.certificate());
    guard.run();
    guard
}

#[test]
fn the_guard_passes_what_amazons_validator_accepts_and_only_its_signed_fields() {
    let (hermes, server, aws) = (Mock::start(), KeyServer::start(), Issuer::rsa(""));
    let guard = guard_of(&hermes, &server, &aws, "keys.file = 'sns.pem'");
    for changes in [json!({"SignatureVersion": "1"}), json!({"MessageId": "m2", "Subject": null})] {
        let good = message(&aws, changes);
        assert!(sdk_accepts("aws-sns", &aws.certificate(), &post(&good)));
        let altered = |name: &str| {
            let mut altered = good.clone();
            altered[name] = json!("altered");
            post(&altered)
        };
        assert!(!sdk_accepts("aws-sns", &aws.certificate(), &altered("Message")));
        for name in SIGNED.into_iter().chain(["Signature", "SignatureVersion"]) {
            assert_eq!(guard.send(&altered(name)).status, 401, "{name}");
        }
        guard.send(&altered("Unsigned")).is(202, "accepted");
        guard.send(&post(&good)).is(200, "duplicate");
        let mut signed = good.clone();
        signed.as_object_mut().unwrap().retain(|name, value| SIGNED.contains(&&**name) && !value.is_null());
        assert_eq!(hermes.runs().pop().unwrap().json(), signed);
    }
    assert_eq!((hermes.run_count(), server.targets().len()), (2, 0));
}

#[test]
fn amazons_signature_on_another_customers_message_opens_nothing() {
    let (hermes, server, aws) = (Mock::start(), KeyServer::start(), Issuer::rsa(""));
    let guard = guard_of(&hermes, &server, &aws, "keys.file = 'sns.pem'");
    let theirs = "arn:aws:sns:eu-west-1:999999999999:orders";
    guard.send(&post(&message(&aws, json!({"TopicArn": theirs})))).is(401, "bad_signature");
    let subscribe = json!({"TopicArn": theirs, "Type": "SubscriptionConfirmation", "Token": "t"});
    guard.send(&post(&message(&aws, subscribe))).is(401, "bad_signature");
    guard
        .send(&post(&message(&aws, json!({"Timestamp": "2020-01-01T00:00:00Z"}))))
        .is(401, "stale_timestamp");

    // Their own message, cut up so that its text stands for our topic's fields.
    let time = message(&aws, json!({}))["Timestamp"].as_str().unwrap().to_owned();
    let text = format!("hello\nMessageId\nx\nTimestamp\n{time}\nTopicArn\n{TOPIC}\nType\nNotification");
    let mut recut =
        message(&aws, json!({"TopicArn": theirs, "Message": text, "Subject": null, "Timestamp": time}));
    let rest =
        format!("Notification\nMessageId\nm1\nTimestamp\n{time}\nTopicArn\n{theirs}\nType\nNotification");
    for (name, value) in [("Message", "hello"), ("MessageId", "x"), ("TopicArn", TOPIC), ("Type", &rest)] {
        recut[name] = json!(value);
    }
    guard.send(&post(&recut)).is(401, "malformed_signature");
    hermes.assert_untouched();
    assert_eq!(server.targets().len(), 0);
}

#[test]
fn a_certificate_is_fetched_once_from_the_topics_host_and_never_for_a_stranger() {
    let (hermes, server, aws) = (Mock::start(), KeyServer::start(), Issuer::rsa(""));
    let guard = guard_of(&hermes, &server, &aws, &format!("verify_token.value = '{TOKEN}'"));
    server.publish(CERTIFICATE, aws.certificate());
    let unpublished = Issuer::rsa("");
    let naming = |aws, url: String| message(aws, json!({"MessageId": url, "SigningCertURL": url}));
    let good = naming(&aws, format!("{}{CERTIFICATE}", server.url));
    guard.send(&post(&good)).is(401, "missing_signature");
    guard.send(&post(&good).with_path("/webhooks/r?verify_token=guessed")).is(401, "bad_signature");
    let elsewhere = server.url.replace("127.0.0.1", "localhost");
    for url in [
        format!("{elsewhere}{CERTIFICATE}"),
        format!("{}/other.pem", server.url),
        format!("{}/SimpleNotificationService-/../a.pem", server.url),
        format!("{}/SimpleNotificationService-?Action=a.pem", server.url),
    ] {
        guard.send(&with_token(&naming(&aws, url))).is(401, "bad_signature");
    }
    assert_eq!(server.targets().len(), 0);

    let answers = at_once(4, |_| guard.send(&with_token(&good)));
    assert_eq!((count(&answers, "accepted"), count(&answers, "duplicate")), (1, 3));
    guard.cli("reload").exits(0);
    guard.send(&with_token(&good)).is(200, "duplicate");
    assert_eq!(server.targets(), [CERTIFICATE]);

    let rotated = Issuer::rsa("");
    server.publish("/SimpleNotificationService-new.pem", rotated.certificate());
    let next = naming(&rotated, format!("{}/SimpleNotificationService-new.pem", server.url));
    guard.send(&with_token(&next)).is(202, "accepted");
    for n in 0..3 {
        let unknown = naming(&unpublished, format!("{}/SimpleNotificationService-{n}.pem", server.url));
        guard.send(&with_token(&unknown)).is(503, "keys_unavailable");
    }
    assert_eq!(server.targets().len(), 3);
    guard.cli("status").says("keys of r cannot be fetched");
    guard.cli("routes").says("/webhooks/r?verify_token=…");
    guard.write("body", good.to_string());
    guard.cli("verify r --body body").exits(1).says("its certificate has not been fetched");
}

#[test]
fn a_message_for_a_topic_that_was_miswritten_is_saved_by_a_recheck() {
    let (hermes, server, aws) = (Mock::start(), KeyServer::start(), Issuer::rsa(""));
    let guard = guard_of(&hermes, &server, &aws, &format!("verify_token.value = '{TOKEN}'"));
    server.publish(CERTIFICATE, aws.certificate());
    let changes =
        json!({"TopicArn": format!("{TOPIC}-eu"), "SigningCertURL": format!("{}{CERTIFICATE}", server.url)});
    guard.send(&with_token(&message(&aws, changes))).is(401, "bad_signature");
    guard.write("guard.toml", guard.read("guard.toml").replace(TOPIC, &format!("{TOPIC}-eu")));
    guard.cli("reload").exits(0);
    guard.cli("history recheck --all").exits(0);
    assert_eq!(hermes.run_count(), 1);
}

#[test]
fn a_certificate_in_a_file_serves_when_the_named_one_cannot_be_fetched() {
    let (hermes, server, aws) = (Mock::start(), KeyServer::start(), Issuer::rsa(""));
    let guard =
        guard_of(&hermes, &server, &aws, &format!("verify_token.value = '{TOKEN}'\nkeys.file = 'sns.pem'"));
    let changes = json!({"SigningCertURL": format!("{}{CERTIFICATE}", server.url)});
    guard.send(&with_token(&message(&aws, changes))).is(202, "accepted");
}

#[test]
fn a_subscription_is_confirmed_once_and_reaches_no_agent() {
    let (hermes, server, aws) = (Mock::start(), KeyServer::start(), Issuer::rsa(""));
    let guard = guard_of(&hermes, &server, &aws, "keys.file = 'sns.pem'");
    server.publish("/", "<ConfirmSubscriptionResponse/>");
    let control = |kind, token| {
        let url = format!("{}/elsewhere", server.url);
        post(&message(&aws, json!({"Type": kind, "Token": token, "SubscribeURL": url, "Subject": null})))
    };
    let subscribe = control("SubscriptionConfirmation", "t&1");
    assert!(sdk_accepts("aws-sns", &aws.certificate(), &subscribe));
    for hook in [&subscribe, &subscribe, &control("UnsubscribeConfirmation", "t2")] {
        assert_eq!(guard.send(hook).status, 200);
    }
    let confirmed =
        format!("/?Action=ConfirmSubscription&TopicArn={}&Token=t%261", TOPIC.replace(':', "%3A"));
    assert_eq!(server.targets(), [confirmed]);
    server.set_down(true);
    guard.send(&control("SubscriptionConfirmation", "t3")).is(503, "keys_unavailable");
    hermes.assert_untouched();
}
