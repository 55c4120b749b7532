//! A route whose sender signs with a private key: where the public ones are, and whom the route takes.
//!
//! Google, GitHub and Amazon sign for all of their customers, so a good signature alone would let anyone in.

use std::time::Duration;

use url::Url;

use super::reader::{Section, Value};
use crate::scheme::{Algorithm, Claims, Credential, KeySet, Remote, Scheme, Topic};
use crate::units;

const REFRESH: Duration = Duration::from_mins(1);
const MIN_REFRESH: Duration = Duration::from_secs(1);
const MAX_REFRESH: Duration = Duration::from_hours(12);
const FOR_JWT: [&str; 5] = ["issuer", "audience", "subject", "subject_claim", "claims"];
const FOR_SNS: [&str; 2] = ["topic", "sns_url"];

/// Whether the route has public keys in place of a `secret`.
pub(super) fn are_used(section: &Section, scheme: &Scheme) -> bool {
    let is_configured = section.value("keys").is_some() || scheme.keys_url.is_some();
    matches!(scheme.algorithm, Algorithm::Jwt | Algorithm::AwsSns)
        || (scheme.algorithm.takes_key_set() && is_configured)
}

/// Narrows `scheme` to the claims and topics that the section names.
pub(super) fn restrict(section: &Section, scheme: Option<&mut Scheme>) {
    let [issuer, audience, subject] = ["issuer", "audience", "subject"].map(|key| section.list(key, exact));
    let subject_claim = section.parse("subject_claim", exact);
    let claims: Claims = section.get("claims").unwrap_or_default();
    let mut topics = section.list("topic", Topic::parse);
    if let Some(url) = section.parse("sns_url", https_url) {
        topics.iter_mut().for_each(|topic| topic.service.clone_from(&url));
    }
    // So that it is known as a key, whatever the scheme.
    section.value("keys");
    let Some(scheme) = scheme else { return };
    scheme.topics = topics;
    scheme.subject_claim = subject_claim.or(scheme.subject_claim.take());
    let pinned = [("iss", issuer), ("aud", audience), (subject_claim_of(scheme), subject)];
    let pinned = pinned.map(|(claim, values)| (claim.to_owned(), values));
    scheme.claims.0.extend(claims.0.into_iter().chain(pinned).filter(|(_, values)| !values.is_empty()));
}

/// `None` after an error.
pub(super) fn credentials(section: &Section, scheme: &Scheme) -> Option<Vec<Credential>> {
    let algorithm = scheme.algorithm;
    let mut credentials = match (section.value("keys"), &scheme.keys_url) {
        (Some(keys), _) => vec![read_keys(&keys, algorithm)?],
        (None, Some(url)) => {
            let url = https_url(url).map_err(|cause| format!("the scheme's keys_url: {cause}"));
            vec![fetched(algorithm, section.at.check(url)?, REFRESH)]
        }
        (None, None) => Vec::new(),
    };
    if algorithm == Algorithm::AwsSns && section.value("verify_token").is_some() {
        credentials.push(Credential::of_keys(KeySet::named_by_sender(), "named by SNS"));
    }
    Some(credentials)
}

/// Reports what a route lacks, and what it sets to no purpose.
pub(super) fn check(section: &Section, scheme: &Scheme) {
    let (algorithm, name) = (scheme.algorithm, &scheme.name);
    let misplaced = [
        (&FOR_JWT[..], algorithm == Algorithm::Jwt, "a scheme with a JWT, such as \"oidc\""),
        (&FOR_SNS, algorithm == Algorithm::AwsSns, "scheme = \"aws-sns\""),
        (&["keys"], algorithm.takes_key_set(), "a scheme with a JWT, or an ECDSA or RSA signature"),
    ];
    for (keys, _, place) in misplaced.into_iter().filter(|(_, applies, _)| !applies) {
        for value in keys.iter().filter(|key| section.sets(key)).filter_map(|key| section.value(key)) {
            value.at.reject(format!("is only for {place}; remove it"));
        }
    }
    if let Some(secret) = section.value("secret")
        && section.sets("secret")
        && are_used(section, scheme)
    {
        secret.at.warn(format!("has no effect, since {name} is checked with public keys; remove it"));
    }
    let require = |key, example| match section.required(key, example) {
        Some(value) if value.items().is_empty() => {
            value.at.reject("an empty list takes nobody; give a value")
        }
        _ => {}
    };
    if algorithm == Algorithm::Jwt {
        if !scheme.claims.0.contains_key("iss") {
            require("issuer", "\"https://login.example.com\"");
        }
        require("audience", "\"https://hooks.example.com/webhooks/NAME\"");
        require("subject", "\"WHO-MAY-SEND\"");
        if matches!(subject_claim_of(scheme), "iss" | "aud") {
            section.at.reject(
                "anyone can get a token with that claim; make `subject_claim` one that names the sender",
            );
        }
        if scheme.keys_url.is_none() {
            require("keys", "{ url = \"https://login.example.com/jwks.json\" }");
        }
    }
    if algorithm == Algorithm::AwsSns {
        require("topic", "\"arn:aws:sns:eu-west-1:123456789012:orders\"");
        if ["verify_token", "keys"].iter().all(|key| section.value(key).is_none())
            && scheme.keys_url.is_none()
        {
            section.at.reject("needs SNS's certificate; add a `verify_token`, which lets the guard fetch it, or give it as `keys`");
        }
    }
}

/// Each audience that a route takes, with each subject that it takes it from.
pub(super) fn audiences(scheme: &Scheme) -> Vec<String> {
    let values = |claim| scheme.claims.0.get(claim).into_iter().flatten();
    let of_subject = |subject| values("aud").map(move |audience| format!("{audience} {subject}"));
    values(subject_claim_of(scheme)).flat_map(of_subject).collect()
}

fn subject_claim_of(scheme: &Scheme) -> &str {
    scheme.subject_claim.as_deref().unwrap_or("sub")
}

fn read_keys(value: &Value, algorithm: Algorithm) -> Option<Credential> {
    const SHAPES: &str = "write { url = \"https://…\" } or { file = \"PATH\" }";
    if !value.raw().is_table() {
        return value.at.error(format!("say where the keys are: {SHAPES}"));
    }
    let section = value.section()?;
    match (section.value("url"), section.value("file")) {
        (Some(url), None) => {
            let refresh = section.parse_time("refresh", refresh).unwrap_or(REFRESH);
            Some(fetched(algorithm, url.parse(https_url)?, refresh))
        }
        (None, Some(file)) => {
            let bytes = file.at.read(&file.path()?)?;
            let keys = KeySet::fixed(algorithm, &encoding_rs::UTF_8.decode(&bytes).0);
            Some(Credential::of_keys(file.at.check(keys)?, &format!("file {}", file.raw().as_str()?.trim())))
        }
        _ => value.at.error(format!("keys have exactly one source; {SHAPES}")),
    }
}

fn fetched(algorithm: Algorithm, url: Url, refresh: Duration) -> Credential {
    let source = format!("url {}", &url[..url::Position::AfterPath]);
    Credential::of_keys(KeySet::empty(algorithm, Some(Remote { url, refresh })), &source)
}

/// Whoever can change the keys on their way can sign anything.
fn https_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "https" && !url.authority().contains('@'));
    url.ok_or_else(|| "write an https:// URL, with no password".into())
}

fn refresh(text: &str) -> Result<Duration, String> {
    let refresh = units::duration(text)?;
    if !(MIN_REFRESH..=MAX_REFRESH).contains(&refresh) {
        return Err("write from \"1s\" to \"12h\"".into());
    }
    Ok(refresh)
}

fn exact(text: &str) -> Result<String, String> {
    match text {
        "" => Err("is empty; give the claim's value".into()),
        _ if text.contains('*') => Err(
            "is compared whole, with no wildcard; list the values, or pin a wider claim, as with subject_claim = \"repository_id\"".into(),
        ),
        _ => Ok(text.to_owned()),
    }
}
