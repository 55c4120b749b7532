//! How the guard would serve a route that Hermes has, for `init` and `follow`.

use secrecy::{ExposeSecret, SecretString};

use super::home::Route;
use super::webhook::may_pass;
use crate::config::units;
use crate::scheme::{Header, Scheme};
use crate::time::Time;

const GITHUB_EVENTS: &str = "branch_protection_rule check_run check_suite code_scanning_alert commit_comment \
    dependabot_alert deployment_status discussion discussion_comment fork gollum issue_comment issues \
    merge_group milestone page_build pull_request pull_request_review pull_request_review_comment \
    pull_request_review_thread push release repository repository_dispatch secret_scanning_alert \
    security_advisory sponsorship star watch workflow_dispatch workflow_job workflow_run";
const GITLAB_EVENTS: &str = "merge_request tag_push wiki_page";
const STRIPE_OBJECTS: &str =
    "charge checkout customer invoice payment_intent payment_method payout refund setup_intent";

pub struct Adoption {
    pub secret: SecretString,
    pub scheme: &'static Scheme,
    /// Why that scheme.
    pub evidence: String,
    /// The field in which to read the event type, where the scheme's own names are not the route's.
    pub event_field: Option<&'static str>,
    pub pass_headers: Vec<Header>,
}

impl Route {
    /// The error says why the route cannot be served safely.
    pub fn adopt(&self, name: &str) -> Result<Adoption, String> {
        units::name(name)?;
        if !self.enabled {
            return Err("it is disabled in Hermes".into());
        }
        let secret = self.secret.clone().map_err(|fault| format!("its secret {fault}"))?;
        if let Some(fault) = self.prompt_fault() {
            return Err(format!("its prompt {fault}"));
        }
        let issued = secret.expose_secret().starts_with("whsec_");
        let preset = |name| Scheme::preset(name).expect("these are presets");
        let fits = |name| preset(name).credential(secret.clone(), Time::NEVER).is_ok();
        // Other senders use GitHub's plainer names too, so theirs count for more.
        let by_event = self.events.iter().filter_map(|event| Some((sender_of(event, issued)?, event)));
        let by_event = by_event.min_by_key(|&(scheme, _)| scheme == "github");
        let (scheme, evidence) = match by_event {
            Some((scheme, event)) => (scheme, format!("inferred from the event {event:?}")),
            None if issued && fits("standard-webhooks") => {
                ("standard-webhooks", "inferred from the form of its secret".into())
            }
            None => ("hermes-v2", "the default, as its events name no known sender".into()),
        };
        let by_kind = scheme == "gitlab-token" && !self.events.iter().any(|event| event.ends_with(" Hook"));
        let (scheme, event_field) = (preset(scheme), by_kind.then_some("object_kind"));

        let headers = self.filtered_headers.iter().filter_map(|header| Header::parse(header).ok());
        let passable = |header: &Header| may_pass(header, scheme, &scheme.event);
        Ok(Adoption {
            secret,
            scheme,
            evidence,
            event_field,
            pass_headers: headers.filter(passable).collect(),
        })
    }
}

/// `issued` says that the secret has the form that Stripe gives its own.
fn sender_of(event: &str, issued: bool) -> Option<&'static str> {
    let among = |words: &str, word| words.split(' ').any(|known| known == word);
    match (event.split_once(':'), event.split_once('.')) {
        _ if event.ends_with(" Hook") || among(GITLAB_EVENTS, event) => Some("gitlab-token"),
        _ if among(GITHUB_EVENTS, event) => Some("github"),
        (Some(("jira", _)), _) => Some("jira"),
        (Some(("repo" | "pullrequest", _)), _) => Some("bitbucket"),
        (_, Some((object, _))) if issued && among(STRIPE_OBJECTS, object) => Some("stripe"),
        _ => None,
    }
}
