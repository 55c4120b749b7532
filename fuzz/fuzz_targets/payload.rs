//! A signed body on its way to Hermes: read, named, filtered and trimmed, whole or item by item.
//! `serde_json::Value` is the slow and obviously right reading that ours must agree with.

#![no_main]

use std::net::Ipv4Addr;
use std::sync::LazyLock;

use hermes_guard::{Config, Draft, Event, Outcome, Path, Payload, Time, answer_handshake, describe};
use http::HeaderValue;
use libfuzzer_sys::fuzz_target;
use serde_json::{Value, json};

const NOW: Time = Time::from_secs(1_800_000_000);

static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let text = r#"
        defaults.secret = { value = "a secret for fuzzing" }
        [schemes.batch]
        header = "X-Signature"
        event = { field = "items.0.a" }
        batch = { field = "items", id = ["a", "b"] }
        [routes]
        batch = { scheme = "batch", exclude = { "items.a" = "x" } }
        batch_trimmed = { scheme = "batch", exclude = { "items.a" = "x" }, keep = ["items.0.b", "a"] }
        plain = { scheme = "hermes-v2" }
        filtered = { scheme = "github", exclude = { "a.b" = ["x", "y"] } }
        trimmed = { scheme = "stripe", keep = ["a.b", "a.1", "b"] }
        slack = { scheme = "slack", events = ["x"] }
        zoom = { scheme = "zoom" }
    "#;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Config::load(file.path()).unwrap()
});

// The first byte picks the route, and the second two paths. The rest is the body.
fuzz_target!(|input: &[u8]| {
    let [route, paths, body @ ..] = input else { return };
    let route = CONFIG.routes.values().nth(usize::from(*route) % CONFIG.routes.len()).unwrap();
    let (scheme, credential) = (route.scheme(), &route.verifier.credentials[0]);
    let draft = scheme.sign(credential, Draft::new("", body.to_vec()), NOW).unwrap();
    let verified = route.verifier.check(&draft.request(), &draft.body, NOW).unwrap();

    let payload = Payload::read(verified.body.clone(), &draft.headers, scheme.payload_form);
    match (serde_json::from_slice(body), &payload) {
        (Ok(Value::Object(_)), payload) => assert_eq!(payload.as_ref().unwrap().body, body),
        (Ok(items @ Value::Array(_)), payload) => {
            // One level deeper may be too deep for `Value`.
            let wrapped = value(&payload.as_ref().unwrap().body);
            assert!(wrapped.is_none_or(|wrapped| wrapped == json!({ "items": items })));
        }
        (Ok(_), payload) => assert!(payload.is_err(), "Hermes would answer 500"),
        (Err(_), Ok(payload)) => assert!(payload.rewritten || payload.body == body),
        (Err(_), Err(refusal)) => {
            assert!(refusal.outcome == Outcome::BadPayload && refusal.message.len() < 120)
        }
    }
    let Ok(payload) = payload else { return };
    assert!(payload.root().is_object(), "what is let through is an object");

    let paths = [path(paths % 16), path(paths / 16)];
    let keep =
        || Payload::read(verified.body.clone(), &draft.headers, scheme.payload_form).unwrap().keep(&paths);
    let (kept, whole) = (keep(), value(&payload.body));
    assert_eq!(keep().keep(&paths).body, kept.body, "`keep` left something that it does not keep");
    assert!(Payload::read(kept.body.clone(), &Default::default(), false).is_ok());
    for path in &paths {
        let texts = |payload: &Payload| {
            let mut texts = Vec::new();
            path.find_map(payload.root(), |value| {
                texts.push(value.text());
                None::<()>
            });
            texts
        };
        assert_eq!(texts(&kept), texts(&payload), "`keep` lost or changed {path}");
        if let Some(whole) = &whole {
            let expected = find(whole, path.steps());
            assert_eq!(texts(&payload).len(), expected.len());
            for (text, expected) in texts(&payload).iter().zip(expected) {
                assert!(!expected.is_string() || text.as_deref() == expected.as_str());
            }
        }
    }

    scheme.handshake.and_then(|handshake| answer_handshake(handshake, &payload, &credential.key));
    let as_read = payload.body.clone();
    let event = describe(route, &draft.headers, Ipv4Addr::LOCALHOST.into(), &verified, payload);
    for (name, value) in &event.request.headers {
        assert!(["Content-Type", "X-Forwarded-For", "X-GitHub-Event"].contains(&name.as_str()));
        assert!(value.len() <= 200 && HeaderValue::from_bytes(value).is_ok(), "{name} cannot be sent");
    }
    if let Some(whole) = whole.as_ref().filter(|_| scheme.batch.is_some()) {
        check_batch(whole, &event, route.filter.keep.is_empty().then_some(&*as_read));
    }
    if let Some(whole) = whole.filter(|_| route.name == "filtered") {
        let values = find(&whole, route.filter.exclude[0].path.steps()).into_iter();
        let mut scalars =
            values.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), |all| all));
        assert_eq!(event.filtered_by.is_some(), scalars.any(|value| value == "x" || value == "y"));
    }
});

/// `untrimmed` is the body as it was read, unless the route has a `keep`.
fn check_batch(whole: &Value, event: &Event, untrimmed: Option<&[u8]>) {
    let Some(all) = whole["items"].as_array().filter(|_| !event.is_too_large) else { return };
    let is_excluded = |item: &&Value| {
        let found = item.get("a");
        found.is_some_and(|a| a == "x" || a.as_array().is_some_and(|all| all.iter().any(|one| one == "x")))
    };
    let passed = Vec::from_iter(all.iter().filter(|item| !is_excluded(item)).cloned());
    assert_eq!(event.filtered_by.is_some(), passed.is_empty());
    // Whether a repeat is left out depends on its text, which a `Value` has lost.
    let has_repeat = || passed.iter().enumerate().any(|(place, item)| passed[..place].contains(item));
    if passed.is_empty() || (!event.items.is_empty() && has_repeat()) {
        return;
    }
    assert!(event.items.is_empty() || event.items.len() == passed.len(), "an ID is not its item's");
    let sent = value(&event.request.body).unwrap();
    assert_eq!(sent["items"].as_array().unwrap().len(), passed.len());
    let Some(as_read) = untrimmed else { return };
    assert!(passed.len() < all.len() || event.request.body == as_read, "it was rewritten for nothing");
    let mut expected = whole.clone();
    expected["items"] = passed.into();
    assert_eq!(sent, expected);
}

fn value(json: &[u8]) -> Option<Value> {
    serde_json::from_slice(json).ok()
}

fn path(number: u8) -> Path {
    let paths = "a b a.a a.b a.0 a.1 a.0.a a.1.b a.a.a a.b.0 a.0.0 0 items items.a items.1 items.0.b";
    Path::parse(paths.split(' ').nth(number.into()).unwrap()).unwrap()
}

fn find<'a>(value: &'a Value, steps: &[String]) -> Vec<&'a Value> {
    let Some((step, rest)) = steps.split_first() else { return vec![value] };
    let next = match (value, step.parse::<usize>()) {
        (Value::Array(elements), Ok(index)) => Vec::from_iter(elements.get(index)),
        (Value::Array(elements), Err(_)) => elements.iter().filter_map(|element| element.get(step)).collect(),
        _ => Vec::from_iter(value.get(step)),
    };
    next.into_iter().flat_map(|value| find(value, rest)).collect()
}
