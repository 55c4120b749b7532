//! Signature headers, under every preset: made up, and made by tampering with a good request.

#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use hermes_guard::{Draft, Place, Scheme, Time, TimestampSource, Verifier, diagnose};
use http::{HeaderName, HeaderValue};
use libfuzzer_sys::fuzz_target;

const NOW: Time = Time::from_secs(1_800_000_000);
/// Good as text, as hex, as base64 and as a public key.
const SECRET: &str = "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a";

static VERIFIERS: LazyLock<Vec<Verifier>> = LazyLock::new(|| {
    let verifier = |scheme: &Scheme| {
        let secret = if scheme.is_basic_auth { format!("user:{SECRET}") } else { SECRET.into() };
        let credentials = vec![scheme.credential(secret.into(), Time::NEVER).unwrap()];
        Verifier { scheme: scheme.clone(), credentials, tolerance: Duration::from_mins(5) }
    };
    // The target `public_keys` has the others.
    Scheme::presets().filter(|scheme| !scheme.algorithm.takes_key_set()).map(verifier).collect()
});

/// Where to cut, how much to cut out, and what to put there.
type Splice<'a> = (u8, u8, &'a [u8]);

fuzz_target!(|input: (u8, u8, u8, Splice, &str, &[u8])| {
    let (preset, part, explain, splice, query, body) = input;
    let verifier = &VERIFIERS[usize::from(preset) % VERIFIERS.len()];
    let scheme = &verifier.scheme;
    let check = |draft: &Draft| verifier.check(&draft.request(), &draft.body, NOW);

    let mut draft = Draft::new(format!("https://hooks.example.com/webhooks/r{query}"), body.to_vec());
    if let Some(place @ Place::Header(_)) = scheme.id.first() {
        draft.put(place, "evt_1").unwrap();
    }
    // What cannot be signed, for want of a private key or of room in the body, goes on unsigned.
    let signed = scheme.sign(&verifier.credentials[0], draft.clone(), NOW).ok();
    let genuine = signed.as_ref().and_then(|draft| match check(draft) {
        // An empty batch has no place for its token.
        Err(_) if scheme.is_token() && scheme.is_signed_in_body() => None,
        checked => Some(checked.expect("what is signed verifies")),
    });
    let mut draft = signed.unwrap_or_else(|| {
        draft.headers.extend(read_by(scheme).map(|name| (name, NOW.secs().into())));
        draft
    });

    let names: Vec<_> = read_by(scheme).chain(draft.headers.keys().cloned()).collect();
    match (part % 4, &names[usize::from(part / 4) % names.len()]) {
        (0, _) => draft.body = spliced(&draft.body, splice).into(),
        (1, _) => draft.url = String::from_utf8_lossy(&spliced(draft.url.as_bytes(), splice)).into(),
        (how, name) => {
            let old = draft.headers.get(name).map_or(&[][..], HeaderValue::as_bytes);
            let Ok(value) = HeaderValue::from_bytes(&spliced(old, splice)) else { return };
            if how == 2 {
                draft.headers.insert(name, value);
            } else {
                draft.headers.append(name, value);
            }
        }
    }

    match check(&draft) {
        Ok(verified) => {
            let genuine = genuine.expect("what was never signed does not verify");
            assert_eq!(verified.content, genuine.content, "a replay would pass for a new event");
            assert_eq!(verified.stale_at, genuine.stale_at, "a replay would outlive its record");
            // Twilio signs a form's fields however they are written.
            if scheme.signs_body() && scheme.name != "twilio" {
                assert_eq!(verified.body, genuine.body, "unsigned bytes would be forwarded");
            }
        }
        Err(refusal) => {
            assert!(refusal.outcome.is_auth_failure());
            // Only now and then, since it is a hundred checks in one.
            let cause = (explain == 1)
                .then(|| diagnose::likely_cause(verifier, [], &draft.request(), &draft.body, NOW));
            let said = format!("{refusal:?} {cause:?}");
            assert!(said.len() < 400 && !said.contains(SECRET), "the request or the secret is quoted");
        }
    }
});

fn read_by(scheme: &Scheme) -> impl Iterator<Item = HeaderName> {
    let stamps = match scheme.timestamp.as_ref().map(|timestamp| &timestamp.source) {
        Some(TimestampSource::Header(headers)) => &headers[..],
        _ => &[],
    };
    scheme.headers.iter().chain(stamps).map(|header| header.name.clone())
}

fn spliced(old: &[u8], (at, cut, new): Splice) -> Vec<u8> {
    let (before, after) = old.split_at(usize::from(at) % (old.len() + 1));
    [before, new, after.get(cut.into()..).unwrap_or_default()].concat()
}
