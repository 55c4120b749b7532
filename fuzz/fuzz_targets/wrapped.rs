//! Plain text, XML and multipart bodies on their way into JSON: any bytes under any label, and a form
//! that is built here, and so must come back as it was built.

#![no_main]

use std::sync::LazyLock;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use hermes_guard::{Config, Outcome, Payload};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use libfuzzer_sys::fuzz_target;
use serde_json::Value;

const LIMIT: usize = 4096;
const MULTIPART: &[u8] = b"multipart/form-data";

static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let text = r#"
        [routes.r]
        scheme = "hermes-v2"
        secret = { value = "a secret for fuzzing" }
        body_types = ["text", "xml", "multipart"]
    "#;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Config::load(file.path()).unwrap()
});

// The first line is the label. The rest is the body.
fuzz_target!(|input: &[u8]| {
    let mut lines = input.splitn(2, |&byte| byte == b'\n');
    let (Some(label), Some(body)) = (lines.next(), lines.next()) else { return };
    let wrapped = wrap(label, body);
    if let Some(text) =
        wrapped.as_ref().filter(|_| label == b"text/plain").and_then(|all| all["text"].as_str())
        && let Ok(sent) = str::from_utf8(body)
    {
        assert_eq!(text, sent.strip_prefix('\u{feff}').unwrap_or(sent));
    }
    if let Some(wrapped) = wrapped.filter(|_| label.starts_with(b"multipart/form-data;")) {
        assert_eq!(Some(wrapped), wrap(MULTIPART, body), "the label's parameters changed the fields");
    }
    a_file_comes_back_whole(body);
});

/// `None` for a body that is refused, or that needs no wrapping.
fn wrap(label: &[u8], body: &[u8]) -> Option<Value> {
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_bytes(label).ok()?)]);
    let types = &CONFIG.routes["r"].body_types;
    let plain = Payload::read(body.to_vec().into(), &headers, false);
    match (Payload::read_or_wrap(body.to_vec().into(), &headers, false, types, LIMIT), plain) {
        (Ok(payload), Ok(plain)) => {
            assert_eq!(payload.body, plain.body, "the opt-in changed what needs none")
        }
        (Ok(payload), Err(_)) => {
            assert!(payload.rewritten && payload.root().is_object() && payload.body.len() <= LIMIT);
            return Some(serde_json::from_slice(&payload.body).unwrap());
        }
        (Err(refusal), _) => {
            assert!(matches!(refusal.outcome, Outcome::BadPayload | Outcome::TooLarge));
            assert!(refusal.message.len() < 120);
        }
    }
    None
}

fn a_file_comes_back_whole(content: &[u8]) {
    let has_delimiter = content.windows(5).any(|window| window == b"\r\n--b");
    let has_mark = matches!(content, [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    if has_delimiter || has_mark || content.len() > LIMIT / 8 {
        return;
    }
    let head = b"--b\r\nContent-Disposition: form-data; name=f; filename=f\r\n\r\n";
    let file = wrap(MULTIPART, &[head, content, b"\r\n--b--"].concat()).unwrap()["f"].take();
    let returned = match file["text"].as_str() {
        Some(text) => text.into(),
        None => BASE64_STANDARD.decode(file["base64"].as_str().unwrap()).unwrap(),
    };
    assert_eq!((&returned[..], file["size"].as_u64()), (content, Some(content.len() as u64)));
}
