//! How the guard serves a route that Hermes has. `init` writes these choices down, and `follow`
//! applies them.

use secrecy::{ExposeSecret, SecretString};
use toml::Value;

use super::keys::RouteAuth;
use super::reader::Section;
use super::{DeliveryMode, Route};
use crate::hermes::home::HomeRoute;
use crate::hermes::webhook::{may_pass, path};
use crate::payload::Path;
use crate::scheme::{Credential, Header, Place, Scheme};
use crate::time::Time;
use crate::units;

const GITHUB_EVENTS: &str = "branch_protection_rule check_run check_suite code_scanning_alert commit_comment \
    dependabot_alert deployment_status discussion discussion_comment fork gollum issue_comment issues \
    merge_group milestone page_build pull_request pull_request_review pull_request_review_comment \
    pull_request_review_thread push release repository repository_dispatch secret_scanning_alert \
    security_advisory sponsorship star watch workflow_dispatch workflow_job workflow_run";
/// Those of them that anyone's app might send too.
const COMMON_WORDS: &str = "discussion fork issues milestone push release repository sponsorship star watch";
const GITLAB_EVENTS: &str = "merge_request tag_push wiki_page";
const STRIPE_OBJECTS: &str =
    "charge checkout customer invoice payment_intent payment_method payout refund setup_intent";

pub(crate) struct Adoption {
    pub name: String,
    /// Why the scheme was chosen, for `init` to show.
    pub evidence: String,
    secret: SecretString,
    scheme: Scheme,
    /// The field in which to read the event type, where the scheme's own names are not the route's.
    event_field: Option<&'static str>,
    /// The headers that Hermes's filters read.
    pass_headers: Vec<Header>,
    events: Vec<String>,
    is_queued: bool,
    profile: Option<String>,
}

impl Adoption {
    /// `scheme` is the operator's choice, if there is one. The error says why the route cannot be
    /// served safely.
    pub(crate) fn of(name: &str, in_hermes: &HomeRoute, scheme: Option<Scheme>) -> Result<Self, String> {
        units::name(name)?;
        if !in_hermes.enabled {
            return Err("it is disabled in Hermes".into());
        }
        let secret = in_hermes.secret.clone().map_err(|fault| format!("its secret {fault}"))?;
        if let Some(fault) = in_hermes.prompt_fault() {
            return Err(format!("its prompt {fault}"));
        }
        if in_hermes.profile.as_deref().is_some_and(|profile| units::name(profile).is_err()) {
            return Err("its profile is not a name that is safe in a path".into());
        }
        let clues = if scheme.as_ref().is_some_and(Scheme::is_auto) { &[] } else { &*in_hermes.events };
        let (inferred, evidence) = infer_scheme(clues, &secret);
        let names_object_kinds = scheme.is_none()
            && inferred == "gitlab-token"
            && !in_hermes.events.iter().any(|event| event.ends_with(" Hook"));
        let inferred =
            &Scheme::preset(inferred).cloned().or_else(Scheme::auto).ok_or("its scheme is not a preset")?;
        let headers = in_hermes.filtered_headers.iter().filter_map(|header| Header::parse(header).ok());
        let scheme = scheme.unwrap_or_else(|| inferred.clone());
        Ok(Self {
            name: name.to_owned(),
            evidence,
            secret,
            event_field: names_object_kinds.then_some("object_kind"),
            pass_headers: headers.filter(|header| may_pass(header, inferred, &inferred.event)).collect(),
            // Hermes looks for the type anywhere in `events: a, b`, which is one text and not a list.
            events: if in_hermes.events.concat().contains(',') {
                Vec::new()
            } else {
                in_hermes.events.clone()
            },
            is_queued: !scheme.retries,
            profile: in_hermes.profile.clone(),
            scheme,
        })
    }

    /// The route's table, for `init`.
    pub(crate) fn to_toml(&self) -> String {
        let Self { name, scheme, evidence, .. } = self;
        let key = if name.contains('.') { format!("\"{name}\"") } else { name.into() };
        let mut text = format!(
            "\n[routes.{key}]\nscheme = \"{}\"  # {evidence}\nsecret = {{ hermes = true }}\n",
            scheme.name
        );
        if let Some(profile) = &self.profile {
            text += &format!("profile = {}\n", Value::from(&**profile));
        }
        if let Some(field) = self.event_field {
            text +=
                &format!("event = {{ field = \"{field}\" }}  # where the names in Hermes's `events` are\n");
        }
        if !self.events.is_empty() {
            let events = Value::from(self.events.clone());
            text +=
                &format!("events = {events}  # as in Hermes, so that the others spend none of the rate\n");
        }
        if self.is_queued {
            text += "delivery = \"queued\"  # this sender does not retry\n";
        }
        if !self.pass_headers.is_empty() {
            let names = Vec::from_iter(self.pass_headers.iter().map(ToString::to_string));
            text += &format!("pass_headers = {}  # Hermes's filters read these\n", Value::from(names));
        }
        text
    }

    /// The route, for `follow`. What `defaults` set wins. `None` if they have an error of their own.
    pub(super) fn into_route(self, defaults: &Section, can_queue: bool) -> Result<Option<Route>, String> {
        let credential = self.scheme.credential(self.secret.clone(), Time::NEVER)?;
        let credentials = vec![Credential { source: "hermes".into(), ..credential }];
        let keys = RouteAuth { scheme: self.scheme, credentials, hermes_secret: self.secret };
        let Some(mut route) = Route::read(&self.name, defaults, Some(keys)) else { return Ok(None) };
        route.sets_max_body = false;
        if route.is_queued() && !can_queue {
            return Err("the memory store cannot hold its queue".into());
        }
        if self.is_queued && can_queue && !defaults.sets("delivery") {
            route.delivery = DeliveryMode::Queued;
        }
        if let Some(field) = self.event_field
            && !defaults.sets("event")
        {
            route.event = vec![Place::Field(Path::parse(field)?)];
        }
        if !defaults.sets("events") {
            route.filter.events = self.events;
        }
        if route.profile.is_none() && self.profile.is_some() {
            let bound = path(self.profile.as_deref(), &self.name);
            route.other_path = Some(std::mem::replace(&mut route.path, bound));
            route.profile = self.profile;
        }
        route.pass_headers.extend(self.pass_headers);
        route.pass_headers.retain(|header| may_pass(header, &route.verifier.scheme, &route.event));
        route.check_relabelling()?;
        Ok(Some(route))
    }
}

/// A scheme's name, and the evidence for it. A wrong guess would refuse a sender that Hermes takes, so
/// any doubt makes it `auto`.
fn infer_scheme(events: &[String], secret: &SecretString) -> (&'static str, String) {
    let issued = secret.expose_secret().starts_with("whsec_");
    let senders = Vec::from_iter(events.iter().map(|event| (sender_of(event, issued), event)));
    let clues = senders.iter().filter(|(_, event)| !among(COMMON_WORDS, event));
    // GitLab has some of GitHub's event names, such as `push`, so any other sender's name is better evidence.
    let best = clues.min_by_key(|(scheme, _)| *scheme == Some("github"));
    let agrees = |best, other| other == Some(best) || (best, other) == ("gitlab-token", Some("github"));
    match best {
        Some(&(Some(scheme), event)) if senders.iter().all(|&(other, _)| agrees(scheme, other)) => {
            (scheme, format!("inferred from the event {event:?}"))
        }
        _ => ("auto", "the first sender is pinned, and queued if it never retries".into()),
    }
}

/// `issued` says that the secret has the form that Stripe gives its own, and GitLab its signing tokens.
fn sender_of(event: &str, issued: bool) -> Option<&'static str> {
    match event.split_once('.') {
        Some((object, _)) if issued && among(STRIPE_OBJECTS, object) => Some("stripe"),
        _ if event.ends_with(" Hook") || among(GITLAB_EVENTS, event) => (!issued).then_some("gitlab-token"),
        _ => among(GITHUB_EVENTS, event).then_some("github"),
    }
}

fn among(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known == word)
}
