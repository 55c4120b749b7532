//! A route's `scheme` and secrets, and the `[schemes.NAME]` that it may use.

use std::collections::BTreeMap;

use secrecy::SecretString;

use super::public_keys;
use super::reader::{Section, Value, suggest};
use super::secret::{self, HermesLookup};
use crate::scheme::{Credential, Header, Scheme};
use crate::units;

/// How a route's sender authenticates to the guard, and the guard to Hermes.
pub(super) struct RouteAuth {
    pub scheme: Scheme,
    pub credentials: Vec<Credential>,
    pub hermes_secret: SecretString,
}

/// By [`Scheme::normal_name`]. `None` marks a scheme whose errors have been reported.
pub(super) type Schemes = BTreeMap<String, Option<Scheme>>;

impl RouteAuth {
    pub(super) fn read(section: &Section, schemes: &Schemes, lookup: HermesLookup) -> Option<Self> {
        let mut scheme = scheme(section, schemes);
        public_keys::restrict(section, scheme.as_mut());
        let has_public_keys = scheme.as_ref().is_some_and(|scheme| public_keys::are_used(section, scheme));
        let secrets = match section.value("secret") {
            Some(value) if !has_public_keys => secret::rotating(&value, lookup),
            _ => Some(Vec::new()),
        };
        let hermes_secret = section.value("hermes_secret").map(|value| secret::single(&value, lookup));
        let (scheme, secrets) = (scheme?, secrets?);
        let credentials = if has_public_keys {
            public_keys::credentials(section, &scheme)?
        } else {
            secret::credentials(&scheme, &secrets)?
        };
        let hermes_secret = match hermes_secret {
            Some(configured) => configured?,
            None => secrets.first()?.text.clone(),
        };
        Some(Self { scheme, credentials, hermes_secret })
    }

    /// Reports what a route lacks, which `[defaults]` may.
    pub(super) fn require(section: &Section, schemes: &Schemes) {
        section.required("scheme", "\"hermes-v2\"");
        let scheme = scheme(section, schemes);
        let needs_no_secret = |scheme: &Scheme| {
            public_keys::are_used(section, scheme) || (scheme.enrols() && section.value("secret").is_none())
        };
        if scheme.as_ref().is_some_and(needs_no_secret) {
            section.required("hermes_secret", "{ hermes = true }");
        } else {
            section.required("secret", "{ env = \"WEBHOOK_SECRET\" }");
        }
        if let Some(mut scheme) = scheme {
            public_keys::restrict(section, Some(&mut scheme));
            public_keys::check(section, &scheme);
        }
    }
}

pub(super) fn scheme(section: &Section, custom: &Schemes) -> Option<Scheme> {
    let token_header = section.parse("token_header", Header::parse);
    let found = section.parse("scheme", |name| {
        let found = custom
            .get(&Scheme::normal_name(name))
            .cloned()
            .or_else(|| Scheme::preset(name).cloned().map(Some))
            .or_else(|| (Scheme::normal_name(name) == "auto").then(Scheme::auto));
        found.ok_or_else(|| {
            let known: Vec<_> = Scheme::presets()
                .map(|preset| &preset.name)
                .chain(custom.keys())
                .map(String::as_str)
                .chain(["auto"])
                .collect();
            format!("{name:?} is neither a preset nor a [schemes] table; {}", suggest(name, &known))
        })
    })?;
    // A custom scheme that has errors is `None`, and they have been reported.
    let mut scheme = found?;
    if let Some(header) = token_header
        && scheme.takes_token_header
    {
        scheme.headers = vec![header];
    }
    Some(scheme)
}

/// A scheme with a preset's name replaces that preset, so that a new preset never breaks a file.
pub(super) fn custom_scheme(name: &str, value: &Value) -> Option<Scheme> {
    if Scheme::preset(name).is_some() {
        value.at.warn("replaces the preset of the same name; rename it to use both");
    }
    let mut scheme: Scheme = value.get()?;
    scheme.set_name(value.at.check(units::name(name))?);
    value.at.check(scheme.validate()).map(|()| scheme)
}
