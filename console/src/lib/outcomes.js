/** @import { Class, Entry, Step } from "../types.js" */

/** @type {Record<Class, string>} */
export const CLASSES = { ok: "OK", skipped: "Skipped", refused: "Refused", failed: "Failed" };

/** @type {Record<Step, string>} */
export const STEPS = {
  request: "Request",
  call: "API call",
  tls: "TLS handshake",
  attempt: "Attempt",
  parked: "Queue",
  run: "Agent run",
  callback: "Callback",
  operator: "Operator",
};

/** What each outcome means, in the groups that the history's filter shows. */
export const OUTCOMES = {
  Taken: {
    accepted: "Hermes took the event.",
    queued: "The event was stored, to wait its turn.",
    delivered: "Hermes sent the event on to its target, without a run.",
    coalesced: "Hermes holds the event, to run it together with others.",
    handshake: "The sender tested the URL.",
    ok: "The call was answered.",
  },
  "Not run": {
    duplicate: "The event had come before, so it did not run again.",
    filtered: "One of the route's filters dropped the event.",
    ignored: "Hermes ignored the event.",
    script_dropped: "Hermes's route script dropped the event, or crashed.",
  },
  "Not authentic": {
    bad_signature: "The signature does not match the route's secret.",
    missing_signature: "The request has no signature where the route's scheme expects one.",
    malformed_signature: "The signature is not in the form of the route's scheme.",
    stale_timestamp: "The signed time is too far from the guard's clock.",
    bad_key: "The API key is not that of any client.",
    bad_certificate: "The client certificate is missing, or is not one that client_ca takes.",
  },
  "Turned away": {
    unknown_route: "No route has this path.",
    not_found: "The API has no such endpoint, or this key made no response or run with that ID.",
    forbidden: "The sender's address, or what it asked for, is not allowed.",
    method_not_allowed: "The method is not allowed. A webhook must be a POST.",
    bad_request: "The request is malformed, such as invalid HTTP or gzip.",
    bad_payload: "Hermes would misread this body.",
    too_large: "The body is over max_body, or is too large a batch.",
    headers_too_large: "The headers are too large.",
    unsupported_encoding: "The body's Content-Encoding is not supported.",
    timeout: "It took too long to arrive.",
    replay: "This signed content had already come as another event.",
    held: "The request may be a replay or a new event, and is kept for you to retry or forget.",
    id_conflict: "This ID had already come with another body.",
    idempotency_key_conflict: "This Idempotency-Key had already come with another request.",
    outcome_unknown: "The first call with this Idempotency-Key was cut off, and may have run.",
    rate_limited: "The sender is over its rate.",
    run_limited: "A cap on runs is reached, or a budget is spent.",
  },
  "Did not get through": {
    parked: "The event left the queue, and is kept until you retry or forget it.",
    hermes_unavailable: "Hermes could not be reached.",
    hermes_timeout: "Hermes did not answer, and may or may not have the event.",
    hermes_refused: "Hermes refused the guard's request: their configurations disagree.",
    hermes_failed: "Hermes failed on the event.",
    hermes_rate_limited: "Hermes is over its own rate limit.",
    run_failed: "Hermes reported that the run failed.",
    queue_full: "The route's queue is full.",
    store_unavailable: "The guard could not use its store.",
    keys_unavailable: "The guard could not fetch the sender's public keys, or confirm an SNS subscription.",
    overloaded: "The guard had no room for the request.",
  },
  "Agent runs": {
    succeeded: "The agent finished, with an answer.",
    interrupted: "Hermes was stopped or killed during the run.",
    not_run: "Hermes did not start the agent.",
    stopped: "The run was stopped, by an operator or by its timeout.",
    untracked: "Hermes took the event, but the guard cannot follow its run.",
  },
  Callbacks: {
    sent: "The run's result was posted to the callback.",
    abandoned: "The callback was given up.",
  },
  "TLS handshakes": {
    not_tls: "What came is not TLS.",
    certificate_rejected: "The sender refused the certificate.",
    incompatible: "The sender has no TLS version or cipher in common with the guard.",
    closed: "The sender hung up during the handshake.",
    other: "The handshake broke the protocol.",
  },
  Operator: {
    retry: "An operator put the event back in the queue.",
    stop: "An operator had the run stopped.",
    forget: "An operator erased the event.",
    pause: "An operator paused the queue.",
    resume: "An operator resumed the queue.",
    recheck: "An operator had the request verified again.",
    test: "An operator sent a test event.",
  },
};

const MEANINGS = new Map(Object.values(OUTCOMES).flatMap((group) => Object.entries(group)));

/** @param {Pick<Entry, "step" | "outcome">} entry */
export function meaning({ step, outcome }) {
  if (outcome === "failed") return step === "callback" ? "The callback failed." : "The run failed.";
  return MEANINGS.get(outcome) ?? "";
}
