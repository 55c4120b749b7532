//! Senders that make the secret themselves, and deliver it in a first request that nothing can verify.
//!
//! One such request is believed for each window that the operator opens.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::ensure;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::{Door, handshake};
use crate::answer::Answer;
use crate::config::{Config, EnrolledSecret, Enrolment, Route};
use crate::outcome::{Outcome, Refusal};
use crate::payload::Json;
use crate::scheme::Handshake;
use crate::store::{self, Durability, Kind, Record, Store, Txn};
use crate::time::Time;

/// Asana gives each webhook its own. A forgery costs a hash for each.
const MAX_SECRETS: usize = 16;
const SECRET_LENGTH: RangeInclusive<usize> = 8..=256;
const MAX_BODY: usize = 4 << 10;
const ASANA_HEADER: HeaderName = HeaderName::from_static("x-hook-secret");
pub(super) const NOTION_FIELD: &str = "verification_token";
const IN_FORCE_TIMEOUT: Duration = Duration::from_secs(2);

/// What `hermes-guard enrol` does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Change {
    Nothing,
    Open(Duration),
    /// Closes the window, and drops the secret that came in it, if one did.
    Undo,
    /// Closes the window, and drops them all.
    Clear,
}

impl Record for Enrolment {
    type Name = ();

    const KIND: &'static Kind = Kind::ENROLMENT;
    const DESCRIPTION: &'static str = "enrolment";
    const VERSION: u8 = store::CHECKSUMMED;
}

/// Returns the route's enrolment as it then is.
pub(crate) async fn change(
    store: &Store,
    config: &Config,
    name: &str,
    change: Change,
) -> anyhow::Result<Enrolment> {
    let scheme = &config.route(name)?.scheme().name;
    ensure!(
        config.enrolling_routes.contains_key(name),
        "the route {name} has scheme = {scheme:?}, and only one that names \"asana\" or \"notion\" is enrolled"
    );
    let work = move |txn: &mut Txn| {
        let mut enrolment: Enrolment = txn.get_unless_damaged(&())?.unwrap_or_default();
        match change {
            Change::Nothing => return Ok(Some(enrolment)),
            Change::Open(_) if enrolment.secrets.len() >= MAX_SECRETS => return Ok(None),
            Change::Open(window) => (enrolment.open_until, enrolment.can_undo) = (txn.wall + window, false),
            Change::Undo => {
                if enrolment.can_undo {
                    enrolment.secrets.pop();
                }
                (enrolment.open_until, enrolment.can_undo) = (Time::default(), false);
            }
            Change::Clear => enrolment = Enrolment::default(),
        }
        txn.put(&(), &enrolment, Time::NEVER).map(|()| Some(enrolment))
    };
    let changed = store.transact(name, Durability::PowerLoss, work).await?;
    changed.ok_or_else(|| {
        anyhow::anyhow!(
            "{name} has {MAX_SECRETS} secrets, which is the most; use another route, or --clear them"
        )
    })
}

/// The secret that the request delivers, if it is that kind of request.
pub(super) fn offered(route: &Route, headers: &HeaderMap, body: &[u8]) -> Option<String> {
    let secret = match route.scheme().handshake? {
        _ if body.len() > MAX_BODY => return None,
        Handshake::Asana => headers.get(ASANA_HEADER)?.to_str().ok()?.to_owned(),
        Handshake::Notion => Json::start_of(body).member(NOTION_FIELD)?.string()?.into_owned(),
        _ => return None,
    };
    let is_plain =
        SECRET_LENGTH.contains(&secret.len()) && secret.bytes().all(|byte| byte.is_ascii_graphic());
    is_plain.then_some(secret)
}

impl Door {
    /// Takes the secret, and closes the window. The store decides, since replicas may each be offered one.
    pub(super) async fn enrol(
        &self,
        route: &Route,
        secret: String,
        source: IpAddr,
    ) -> Result<Answer, Refusal> {
        route
            .scheme()
            .credential(secret.as_str().into(), Time::NEVER)
            .map_err(|cause| Outcome::BadRequest.log_detail(cause))?;
        let mut answer = handshake::plain("");
        if route.scheme().handshake == Some(Handshake::Asana) {
            answer.headers.extend(HeaderValue::from_str(&secret).map(|echo| (ASANA_HEADER, echo)));
        }
        let take = move |txn: &mut Txn| {
            let open = txn.get_unless_damaged::<Enrolment>(&())?.filter(|found| txn.wall < found.open_until);
            let Some(Enrolment { mut secrets, .. }) = open else { return Ok(false) };
            secrets.push(EnrolledSecret {
                secret: secret.clone(),
                since: txn.wall,
                source: source.to_string(),
            });
            txn.put(&(), &Enrolment { open_until: Time::default(), secrets, can_undo: true }, Time::NEVER)
                .map(|()| true)
        };
        if !self.store.transact(&route.name, Durability::PowerLoss, take).await? {
            return Err(Outcome::MissingSignature.log_detail("the window for enrolment has closed"));
        }
        tracing::info!(route = %route.name, %source, "enrolled the sender's secret");
        self.has_learned.notify_one();
        // The sender's first event may follow its answer at once.
        let in_force = async {
            while self
                .config
                .snapshot()
                .routes
                .get(&route.name)
                .is_some_and(|now| now.enrol_until == route.enrol_until)
            {
                sleep(Duration::from_millis(5)).await;
            }
        };
        let _ = timeout(IN_FORCE_TIMEOUT, in_force).await;
        Ok(answer)
    }
}
