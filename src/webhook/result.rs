//! `Prefer: wait=N` (RFC 7240): holding a sender's answer until its event's run has ended.

use std::collections::BTreeMap;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::answer::Answer;
use crate::delivery::{Awaited, ResultClaim, RunReport};
use crate::in_flight::{self, Admit};
use crate::outcome::Refusal;
use crate::store::Store;
use crate::transport::Exchange;

const MAX_WAIT: Duration = Duration::from_mins(10);

pub(super) struct ResultWait<'a> {
    pub store: &'a Store,
    pub route: &'a str,
    pub claim: ResultClaim,
    /// Ends the wait, so that it does not hold up a shutdown.
    pub ending_waits: &'a CancellationToken,
}

impl ResultWait<'_> {
    /// The event is safe whatever happens here, so anything but a result leaves `usual` as it is.
    pub(super) async fn answer(self, exchange: &mut Exchange, usual: Answer) -> Answer {
        let Some(wait) = preferred_wait(exchange.headers()) else { return usual };
        let Ok(Some(Some(run))) = in_flight::wait(self, exchange, wait).await else { return usual };
        let mut members: BTreeMap<String, Value> = serde_json::from_slice(&usual.body).unwrap_or_default();
        members.insert("run".into(), serde_json::to_value(run).unwrap_or_default());
        let answer = Answer::json(usual.outcome, &members).with_status(StatusCode::OK);
        if exchange.hold(answer.body.len()).is_ok() { answer } else { usual }
    }
}

impl Admit for ResultWait<'_> {
    type Admission = Option<Box<RunReport>>;

    async fn admit(&self, _: &mut Exchange) -> Result<Option<Self::Admission>, Refusal> {
        Ok(match self.claim.look(self.store, self.route).await? {
            Awaited::Ended(run) => Some(Some(run)),
            Awaited::Pending if !self.ending_waits.is_cancelled() => None,
            Awaited::Pending | Awaited::Never => Some(None),
        })
    }
}

/// A preference that cannot be read is ignored, as the RFC asks.
fn preferred_wait(headers: &HeaderMap) -> Option<Duration> {
    let lines = headers.get_all("prefer").into_iter().filter_map(|value| value.to_str().ok());
    let mut preferences =
        lines.flat_map(|line| line.split([',', ';'])).filter_map(|item| item.split_once('='));
    let (_, seconds) = preferences.find(|(name, _)| name.trim().eq_ignore_ascii_case("wait"))?;
    let seconds: f64 = seconds.trim().trim_matches('"').trim_end_matches('s').parse().ok()?;
    Duration::try_from_secs_f64(seconds.clamp(0.0, MAX_WAIT.as_secs_f64())).ok()
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;

    #[test]
    fn a_wait_is_found_however_it_is_written() {
        for (lines, seconds) in [
            (&["wait=60"][..], Some(60)),
            (&["respond-async, WAIT = \"5\" ; x=y"], Some(5)),
            (&["return=minimal", "wait=0"], Some(0)),
            (&["wait=99999999999999999999"], Some(600)),
            (&["wait=2.0s"], Some(2)),
            (&["wait=NaN"], None),
            (&["wait=soon"], None),
            (&["await=5"], None),
            (&[], None),
        ] {
            let mut headers = HeaderMap::new();
            lines.iter().for_each(|line| _ = headers.append("prefer", HeaderValue::from_static(line)));
            assert_eq!(preferred_wait(&headers), seconds.map(Duration::from_secs), "{lines:?}");
        }
    }
}
