//! `verify`: judging a captured request offline, and naming the mistake.

use crate::senders::routes;
use crate::support::sign::{PUBLIC_URL, base64, sha256};
use crate::support::*;

const AT: i64 = 1_700_000_000;
const BODY: &str = r#"{"a":1,"b":[2,3]}"#;
const OTHER_SECRET: &str = "the secret of another route altogether";

fn verify(config: &str, hook: &Hook, arguments: &str) -> Output {
    let guard = Guard::new(&Mock::stopped(), config);
    guard.write("body", &hook.body);
    let mut command = guard.command();
    command.args(["verify", hook.path.rsplit('/').next().unwrap(), "--body", "body"]);
    for (name, value) in &hook.headers {
        command.args(["-H", &format!("{name}: {value}")]);
    }
    let output = Output::of(command.args(arguments.split_whitespace()));
    assert!(!output.text().contains(SECRET) && !output.text().contains(OTHER_SECRET));
    output
}

/// Asserts that `hook` fails on a `hermes-v2` route `r`, and that the reason holds `mistake`.
#[track_caller]
fn assert_names(hook: &Hook, mistake: &str) {
    let config = format!("[routes]\nr = {{}}\nneighbour.secret.value = '{OTHER_SECRET}'");
    let output = verify(&config, hook, &format!("--at {AT}")).exits(1);
    assert_has(&output.text().to_lowercase(), mistake);
}

fn sender() -> Sender {
    Sender::new("hermes-v2").at(AT)
}

#[test]
fn a_good_request_passes_and_one_changed_byte_fails() {
    for scheme in ["hermes-v2", "github", "stripe", "svix", "discord", "twilio", "hubspot"] {
        // Not JSON: only the signature and the timestamp are judged.
        let hook = Sender::new(scheme).at(AT).sign(scheme, "text=hello");
        let arguments = format!("--at {AT} --url {PUBLIC_URL}{}", hook.path);
        verify(&routes([scheme]), &hook, &arguments).exits(0);
        verify(&routes([scheme]), &hook.with_body("text=jello"), &arguments).exits(1);
    }
}

#[test]
fn the_tolerance_is_inclusive_both_ways() {
    let hook = sender().sign("r", BODY);
    for (offset, code) in [(-301, 1), (-300, 0), (300, 0), (301, 1)] {
        verify("[routes.r]", &hook, &format!("--at {}", AT + offset)).exits(code);
    }
    verify("[routes.r]", &hook, "").exits(1).says("behind");
}

#[test]
fn a_trailing_newline_in_the_secret_is_named() {
    let hook = sender().secret(&format!("{SECRET}\n")).sign("r", BODY);
    assert_names(&hook, "newline");
    assert_names(&hook, "secret");
}

#[test]
fn a_trailing_newline_in_the_body_is_named_whichever_side_has_it() {
    let with_newline = format!("{BODY}\n");
    assert_names(&sender().sign("r", BODY).with_body(&with_newline), "newline");
    assert_names(&sender().sign("r", &with_newline).with_body(BODY), "newline");
}

#[test]
fn json_written_again_after_signing_is_named() {
    let pretty = "{\n  \"a\": 1,\n  \"b\": [\n    2,\n    3\n  ]\n}";
    assert_names(&sender().sign("r", BODY).with_body(pretty), "json");
    assert_names(&sender().sign("r", pretty).with_body(BODY), "json");
    assert_names(&sender().sign("r", r#"{"a": "\u00e9"}"#).with_body(r#"{"a":"é"}"#), "json");
}

#[test]
fn changed_line_endings_are_named() {
    assert_names(&sender().sign("r", "a\nb\nc").with_body("a\r\nb\r\nc"), "crlf");
}

#[test]
fn base64_in_place_of_hex_is_named() {
    let digest = base64(sha256(SECRET, format!("{AT}.{BODY}")));
    assert_names(&sender().sign("r", BODY).with("X-Webhook-Signature-V2", digest), "base64");
}

#[test]
fn a_timestamp_in_milliseconds_is_named() {
    assert_names(&sender().at(AT * 1000).sign("r", BODY), "milliseconds");
}

#[test]
fn another_scheme_is_named() {
    assert_names(&Sender::new("stripe").at(AT).sign("r", BODY), "stripe");
}

#[test]
fn another_routes_secret_is_named() {
    assert_names(&sender().secret(OTHER_SECRET).sign("r", BODY), "neighbour");
}

#[test]
fn no_mistake_is_named_when_none_fits() {
    let hook = sender().secret("a secret that nobody here holds").sign("r", BODY);
    let text = verify("[routes.r]", &hook, &format!("--at {AT}")).exits(1).text().to_lowercase();
    for mistake in ["newline", "crlf", "base64", "milliseconds"] {
        assert!(!text.contains(mistake), "{text}");
    }
}
