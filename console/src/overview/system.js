/** @import { Tone } from "../parts/basics.js" */
/** @import { Status } from "../types.js" */
import { date, dotted, moment } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Card, Facts } from "../parts/basics.js";

/** @param {{status: Status}} props */
export function System({ status }) {
  const { hermes_api_up: isApiUp, runs } = status;
  const providerDown = runs.provider_down_since;
  const rows = [
    ["Hermes", status.hermes_starting ? light("active", "Starting") : upOrDown(status.hermes_up)],
    ["Hermes's API", isApiUp !== null && upOrDown(isApiUp)],
    ["Plugin", plugin(runs.tracked)],
    ["Provider", providerDown && light("failed", `Down since ${moment(providerDown)}`)],
    ["Store", upOrDown(status.store_up)],
    ["Certificate", certificate(status)],
    ["Listening on", html`<span class="id">${status.addresses.public.join(", ")}</span>`],
    ["Version", status.version],
  ];
  return html`<${Card} title="System"><${Facts} rows=${rows} /><//>`;
}

/** @type {(tone: Tone, text: string) => unknown} */
const light = (tone, text) => html`<span class="dot ${tone}">${text}</span>`;

/** @type {(isUp: boolean) => unknown} */
const upOrDown = (isUp) => (isUp ? light("ok", "Up") : light("failed", "Down"));

/** @param {boolean | null} tracked */
function plugin(tracked) {
  if (tracked === null) return light("skipped", "Not known until Hermes answers");
  return tracked ? light("ok", "Tracking runs") : light("skipped", "Not found in Hermes");
}

/** @param {Status} status */
function certificate({ tls, certificate_expires: expires, acme_order_error: orderError, concerns }) {
  if (tls === "off") return light("skipped", "None: TLS is off");
  if (!expires) return light("failed", dotted("Not issued yet", orderError));
  const isAtRisk = orderError || concerns.some(({ key }) => key === "certificate");
  return light(isAtRisk ? "refused" : "ok", dotted(tls, `valid until ${date(expires)}`, orderError));
}
