use std::time::Duration;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use http::HeaderValue;

use super::{Algorithm, Draft, Place, Scheme, Unit, Verified, Verifier};
use crate::outcome::{Outcome, Refusal};
use crate::time::Time;

const NOW: Time = Time::from_secs(1_800_000_000);
const URL: &str = "https://hooks.example.com/webhooks/r";

/// Both ends of one scheme.
struct Pair(Verifier);

impl Pair {
    fn new(scheme: &Scheme) -> Self {
        let secret = match scheme.algorithm {
            Algorithm::Ed25519 => hex::encode(private_key().public_key()),
            Algorithm::Token => "user:password".into(),
            _ => "c2VjcmV0c2VjcmV0".into(),
        };
        let credentials = vec![scheme.credential(secret.into(), Time::NEVER).unwrap()];
        Self(Verifier { scheme: scheme.clone(), credentials, tolerance: Duration::from_mins(5) })
    }

    fn of(preset: &str) -> Self {
        Self::new(Scheme::preset(preset).unwrap())
    }

    fn sign(&self, url: &str, body: &str) -> Draft {
        let (scheme, mut draft) = (&self.0.scheme, Draft::new(url, body.to_owned()));
        if let Some(place @ Place::Header(_)) = scheme.id.first() {
            draft.put(place, "evt_1").unwrap();
        }
        if scheme.algorithm != Algorithm::Ed25519 {
            return scheme.sign(&self.0.credentials[0], draft, NOW).unwrap();
        }
        let signature = private_key().sign(format!("{}{body}", NOW.secs()).as_bytes());
        draft.headers.insert("x-signature-timestamp", NOW.secs().into());
        draft.headers.insert("x-signature-ed25519", hex::encode(signature).parse().unwrap());
        draft
    }

    fn check(&self, draft: &Draft, now: Time) -> Result<Verified, Refusal> {
        self.0.check(&draft.request(), &draft.body, now)
    }
}

fn private_key() -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap()
}

fn each_with_one_byte_changed(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    (0..bytes.len()).map(|at| [&bytes[..at], &[bytes[at] ^ 1], &bytes[at + 1..]].concat())
}

/// The end-to-end tests have the others.
fn signed_in_a_header() -> impl Iterator<Item = &'static Scheme> {
    Scheme::presets().filter(|scheme| !scheme.algorithm.takes_key_set() && !scheme.is_signed_in_body())
}

#[test]
fn every_preset_is_valid() {
    for scheme in Scheme::presets() {
        assert_eq!(scheme.validate(), Ok(()), "{}", scheme.name);
    }
}

#[test]
fn every_preset_verifies_what_it_signs() {
    for scheme in signed_in_a_header() {
        let pair = Pair::new(scheme);
        let draft = pair.sign(URL, r#"{"a":"é"}"#);
        let verified = pair.check(&draft, NOW).expect(&scheme.name);
        assert_eq!(verified.body, draft.body);
        assert_eq!(verified.content.is_none(), scheme.is_token(), "{}", scheme.name);
        assert_eq!(verified.stale_at.is_some(), scheme.timestamp.is_some(), "{}", scheme.name);
    }
}

#[test]
fn no_byte_of_a_signature_or_of_what_it_covers_can_be_changed() {
    for scheme in signed_in_a_header() {
        let pair = Pair::new(scheme);
        let good = pair.sign(URL, r#"{"a":1}"#);
        let mut altered = Vec::new();
        for body in each_with_one_byte_changed(&good.body).filter(|_| !scheme.is_token()) {
            altered.push(Draft { body: body.into(), ..good.clone() });
        }
        for url in each_with_one_byte_changed(URL.as_bytes()).filter(|_| scheme.signs_url()) {
            altered.push(Draft { url: good.url.replace(URL, str::from_utf8(&url).unwrap()), ..good.clone() });
        }
        let unsigned = |name| {
            let is_it = |place: &Place| matches!(place, Place::Header(header) if header.name == name);
            name == "content-type" || scheme.id.iter().any(|place| is_it(place) && !scheme.covers(place))
        };
        for (name, value) in good.headers.iter().filter(|(name, _)| !unsigned(name.as_str())) {
            for value in each_with_one_byte_changed(value.as_bytes()) {
                let mut draft = good.clone();
                draft.headers.insert(name, HeaderValue::from_bytes(&value).unwrap());
                altered.push(draft);
            }
        }
        assert!(altered.len() > 10);
        for draft in altered {
            let refusal = pair.check(&draft, NOW).expect_err(&format!("{}: {draft:?}", scheme.name));
            assert!(refusal.outcome.is_auth_failure());
        }
    }
}

/// Were it accepted any later, a replay would find its record gone.
#[test]
fn a_request_is_accepted_until_the_very_moment_that_it_is_said_to_go_stale() {
    for pair in signed_in_a_header().filter(|scheme| scheme.timestamp.is_some()).map(Pair::new) {
        let draft = pair.sign(URL, "{}");
        let stale_at = pair.check(&draft, NOW).unwrap().stale_at.unwrap();
        assert!(pair.check(&draft, stale_at - Duration::from_millis(1)).is_ok());
        assert_eq!(pair.check(&draft, stale_at).unwrap_err().outcome, Outcome::StaleTimestamp);
    }
}

#[test]
fn a_secret_is_good_until_its_time_and_not_at_it() {
    let mut pair = Pair::of("github");
    pair.0.credentials[0].until = NOW;
    let draft = pair.sign(URL, "{}");
    assert!(pair.check(&draft, NOW - Duration::from_millis(1)).is_ok());
    assert!(pair.check(&draft, NOW).unwrap_err().detail.contains("past its `until`"));
}

#[test]
fn timestamps_are_read_in_their_unit() {
    let cases = [
        (Unit::Seconds, "1800000000", Some(NOW)),
        (Unit::Millis, "1800000000000", Some(NOW)),
        (Unit::SecondsOrMillis, "1800000000", Some(NOW)),
        (Unit::SecondsOrMillis, "1800000000000", Some(NOW)),
        (Unit::Rfc3339, "2027-01-15T09:00:00+01:00", Some(NOW)),
        (Unit::Seconds, "9223372036854775807", Some(Time::NEVER)),
        (Unit::Seconds, "9223372036854775808", None),
        (Unit::Seconds, "1800000000.5", None),
        (Unit::Rfc3339, "2027-01-15T08:00:00", None),
    ];
    for (unit, text, time) in cases {
        assert_eq!(unit.read(text), time, "{text}");
    }
}

#[test]
fn a_twilio_form_is_one_content_in_any_order_and_with_or_without_the_port() {
    let pair = Pair::of("twilio");
    let good = pair.sign(URL, "To=%2B1&Body=hi+there");
    let url = URL.replace(".com", ".com:443");
    let respelled = Draft { url, body: "Body=hi%20there&To=%2b1".into(), ..good.clone() };
    assert_eq!(pair.check(&respelled, NOW).unwrap().content, pair.check(&good, NOW).unwrap().content);
}

#[test]
fn a_twilio_form_has_a_bounded_number_of_fields() {
    let pair = Pair::of("twilio");
    let good = pair.sign(URL, "a=1");
    for (repeats, passes) in [(1000, true), (1002, false)] {
        let repeated = Draft { body: vec!["a=1"; repeats].join("&").into(), ..good.clone() };
        assert_eq!(pair.check(&repeated, NOW).is_ok(), passes);
    }
}

#[test]
fn a_twilio_form_has_a_bounded_size() {
    let pair = Pair::of("twilio");
    let field = format!("a={}", "1".repeat(400_000));
    let good = pair.sign(URL, &field);
    for (repeats, passes) in [(2, true), (3, false)] {
        let repeated = Draft { body: vec![&*field; repeats].join("&").into(), ..good.clone() };
        assert_eq!(pair.check(&repeated, NOW).is_ok(), passes);
    }
}

#[test]
fn hubspot_signs_its_url_with_some_escapes_decoded() {
    let pair = Pair::of("hubspot");
    let good = pair.sign(&format!("{URL}?to=a@b c"), "[]");
    assert!(pair.check(&Draft { url: format!("{URL}?to=a%40b c"), ..good.clone() }, NOW).is_ok());
    assert!(pair.check(&Draft { url: format!("{URL}?to=a@b%20c"), ..good }, NOW).is_err());
}

#[test]
fn a_secret_that_its_scheme_cannot_use_is_refused() {
    for (preset, secret, fix) in [
        ("svix", "whsec_", "is base64"),
        ("discord", "a bot token", "is hex"),
        ("discord", "abcd", "of 32 bytes"),
        ("basic", "password", "user:password"),
    ] {
        let error = Scheme::preset(preset).unwrap().credential(secret.into(), Time::NEVER).unwrap_err();
        assert!(error.contains(fix), "{error}");
    }
}

#[test]
fn a_description_that_cannot_work_or_only_seems_safe_is_refused() {
    const STAMPED: &str = "signed = '{timestamp}.{body}'";
    let cases = [
        ("signed = 'constant'".into(), "must contain {body}"),
        (STAMPED.into(), "say where it is"),
        ("timestamp = { header = 'X-T' }".into(), "anyone can change a timestamp"),
        (format!("{STAMPED}\ntimestamp = {{ item = 't=' }}"), "needs the `separator`"),
        ("signed = '{id}.{body}'\nid = { field = 'id' }".into(), "say which header holds it"),
        ("algorithm = 'token'\ntimestamp = { field = 't' }".into(), "a token signs nothing"),
        ("encoding = 'text'".into(), "\"hex\" or \"base64\""),
        ("success = 302".into(), "2xx"),
        ("separator = '='\nencoding = 'base64'".into(), "no signature contains"),
        ("separator = '§'".into(), "no signature contains"),
        ("separator = ','\nprefix = 'v1,'".into(), "could never be verified"),
        ("prefix = ' sha256='".into(), "could never be verified"),
        (format!("{STAMPED}\ntimestamp = {{ header = 'X-S' }}"), "could never be verified"),
        ("signed = '{id}.{body}'\nid = { header = 'X-S' }".into(), "could never be verified"),
    ];
    for (keys, rule) in cases {
        let scheme: Scheme = toml::from_str(&format!("header = 'X-S'\n{keys}")).unwrap();
        assert!(scheme.validate().is_err_and(|broken| broken.contains(rule)), "{keys}");
    }
}

#[test]
fn a_signature_in_the_body_must_be_good_for_one_request_only() {
    const STAMP: &str = "timestamp = { field = 't' }";
    let validate =
        |keys: &str| toml::from_str::<Scheme>(&format!("field = 'sig'\n{keys}")).unwrap().validate();
    assert_eq!(validate(&format!("signed = '{{timestamp}}.{{field:a.b}}'\n{STAMP}")), Ok(()));
    for keys in [
        String::new(),
        "signed = '{field:nonce}'".into(),
        format!("signed = '{{timestamp}}'\n{STAMP}"),
        format!("signed = '{{timestamp}}{{field:nonce}}{{body}}'\n{STAMP}"),
    ] {
        assert!(
            validate(&keys).is_err_and(|broken| broken.contains("covers a timestamp and fields")),
            "{keys}"
        );
    }
}
