//! Key files, JWTs and SNS's messages: made up, and truly signed, so that what follows the signature is reached.

#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair, RSA_PKCS1_SHA256, RsaKeyPair};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use hermes_guard::{Draft, Scheme, Time, Topic, Verifier};
use http::HeaderValue;
use libfuzzer_sys::fuzz_target;
use serde_json::{Value, json};

const NOW: Time = Time::from_secs(1_800_000_000);
const TOPIC: &str = "arn:aws:sns:eu-west-1:1:t";
const CLAIMS: &str = r#"{"iss":"i","aud":["a","b"],"sub":"s","exp":1800000100,"nbf":1799999999}"#;

static ED25519: LazyLock<Ed25519KeyPair> =
    LazyLock::new(|| Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap());
static RSA: LazyLock<RsaKeyPair> = LazyLock::new(|| RsaKeyPair::generate(KeySize::Rsa2048).unwrap());
static JWKS: LazyLock<String> = LazyLock::new(|| {
    let x = BASE64_URL_SAFE_NO_PAD.encode(ED25519.public_key());
    json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "kid": "k", "x": x}]}).to_string()
});
static SPKI: LazyLock<Vec<u8>> = LazyLock::new(|| RSA.public_key().as_der().unwrap().as_ref().into());
static JWT: LazyLock<Verifier> = LazyLock::new(|| {
    let scheme =
        "header = 'T'\nalgorithm = 'jwt'\nencoding = 'text'\nclaims = { iss = 'i', aud = 'a', sub = 's' }";
    verifier(toml::from_str(scheme).unwrap(), &JWKS).unwrap()
});
static SNS: LazyLock<Verifier> = LazyLock::new(|| {
    let mut scheme = Scheme::preset("aws-sns").unwrap().clone();
    scheme.topics = vec![Topic::parse(TOPIC).unwrap()];
    verifier(scheme, &BASE64_STANDARD.encode(&*SPKI)).unwrap()
});
/// A message, and what it is verified as.
static MESSAGE: LazyLock<(String, Value)> = LazyLock::new(|| {
    let fields = json!({
        "Message": "m\nMessageId\nx", "MessageId": "1", "Subject": "s", "Timestamp": NOW.to_string(),
        "TopicArn": TOPIC, "Type": "Notification",
    });
    let line = |(name, value): (&String, &Value)| format!("{name}\n{}\n", value.as_str().unwrap());
    let text = String::from_iter(fields.as_object().unwrap().iter().map(line));
    let mut signature = vec![0; RSA.public_modulus_len()];
    RSA.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), text.as_bytes(), &mut signature).unwrap();
    let mut message = fields.clone();
    message["Signature"] = BASE64_STANDARD.encode(signature).into();
    message["SignatureVersion"] = "2".into();
    (message.to_string(), fields)
});

/// Where to cut, how much to cut out, and what to put there.
type Splice<'a> = (u16, u8, &'a [u8]);

fuzz_target!(|input: (u8, Splice)| {
    let (kind, splice) = input;
    let encoded = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
    let token = |header: &[u8], claims: &[u8]| {
        let message = format!("{}.{}", encoded(header), encoded(claims));
        format!("{message}.{}", encoded(ED25519.sign(message.as_bytes()).as_ref())).into_bytes()
    };
    let header = br#"{"alg":"EdDSA","kid":"k"}"#;
    let good = token(header, CLAIMS.as_bytes());
    match kind % 7 {
        0 => {
            let altered = spliced(&good, splice);
            if passes(&JWT, &altered) {
                assert_eq!(altered.trim_ascii(), good, "an altered token passes");
            } else {
                assert_ne!(altered, good);
            }
        }
        1 => _ = passes(&JWT, &token(&spliced(header, splice), CLAIMS.as_bytes())),
        2 => {
            let claims = spliced(CLAIMS.as_bytes(), splice);
            if passes(&JWT, &token(header, &claims)) {
                let claims: Value = serde_json::from_slice(&claims).unwrap();
                let has = |name: &str, wanted: &str| {
                    claims[name] == wanted
                        || claims[name].as_array().is_some_and(|all| all.contains(&wanted.into()))
                };
                assert!(has("iss", "i") && has("aud", "a") && has("sub", "s"), "a claim is not pinned");
                assert!(claims["exp"].as_f64().unwrap() > 1_799_999_939.0, "an expired token passes");
            }
        }
        3 => {
            let (message, fields) = &*MESSAGE;
            let body = spliced(message.as_bytes(), splice);
            let draft = Draft::new("", body.clone());
            match SNS.check(&draft.request(), &draft.body, NOW) {
                Ok(verified) => {
                    assert_eq!(verified.body, fields.to_string(), "unsigned text would be forwarded")
                }
                Err(refusal) => assert!(refusal.outcome.is_auth_failure() && body != message.as_bytes()),
            }
        }
        4 => {
            let body = br#"{"SigningCertURL":"https://sns.eu-west-1.amazonaws.com/SimpleNotificationService-0a.pem"}"#;
            if let Some(url) = Topic::certificate_for(&SNS.scheme.topics, &spliced(body, splice)) {
                let id = url
                    .as_str()
                    .strip_prefix("https://sns.eu-west-1.amazonaws.com/SimpleNotificationService-");
                let id = id.and_then(|file| file.strip_suffix(".pem"));
                assert!(
                    id.is_some_and(|id| id.bytes().all(|byte| byte.is_ascii_alphanumeric())),
                    "{url} would be fetched"
                );
            }
        }
        5 => read_keys(&spliced(JWKS.as_bytes(), splice), &good),
        _ => {
            let der = BASE64_STANDARD.encode(spliced(&SPKI, splice));
            for label in ["PUBLIC KEY", "CERTIFICATE"] {
                read_keys(format!("-----BEGIN {label}-----\n{der}\n-----END {label}-----").as_bytes(), &good);
            }
            read_keys(splice.2, &good);
        }
    }
});

fn verifier(scheme: Scheme, keys: &str) -> Result<Verifier, String> {
    let credentials = vec![scheme.credential(keys.into(), Time::NEVER)?];
    Ok(Verifier { scheme, credentials, tolerance: Duration::from_mins(5) })
}

fn passes(verifier: &Verifier, token: &[u8]) -> bool {
    let Ok(token) = HeaderValue::from_bytes(token) else { return false };
    let mut draft = Draft::new("", "{}");
    draft.headers.insert("t", token);
    let checked = verifier.check(&draft.request(), &draft.body, NOW);
    checked.inspect_err(|refusal| assert!(refusal.outcome.is_auth_failure())).is_ok()
}

/// Whatever is taken for a key must be safe to verify with.
fn read_keys(text: &[u8], token: &[u8]) {
    match verifier(JWT.scheme.clone(), &String::from_utf8_lossy(text)) {
        Ok(verifier) => _ = passes(&verifier, token),
        Err(cause) => assert!(cause.len() < 100, "the file is quoted"),
    }
}

fn spliced(old: &[u8], (at, cut, new): Splice) -> Vec<u8> {
    let (before, after) = old.split_at(usize::from(at) % (old.len() + 1));
    [before, new, after.get(cut.into()..).unwrap_or_default()].concat()
}
