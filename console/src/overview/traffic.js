/** @import { ApiError } from "../lib/api.js" */
/** @import { Class, Traffic } from "../types.js" */
import { compact, sum } from "../lib/format.js";
import { html } from "../lib/html.js";
import { link, setParameters } from "../lib/location.js";
import { CLASSES } from "../lib/outcomes.js";
import { Card, Choice } from "../parts/basics.js";
import { Pending } from "../parts/states.js";
import { Chart } from "./chart.js";

const HOUR_MS = 3_600_000;
const DAY = { name: "24h", words: "the last 24 hours", ms: 24 * HOUR_MS, buckets: 48 };
const PERIODS = [
  { name: "1h", words: "the last hour", ms: HOUR_MS, buckets: 60 },
  DAY,
  { name: "7d", words: "the last 7 days", ms: 7 * 24 * HOUR_MS, buckets: 56 },
];

/** @typedef {typeof DAY} Period */

/** @param {URLSearchParams} query */
export function periodOf(query) {
  return PERIODS.find(({ name }) => name === query.get("period")) ?? DAY;
}

/** @param {{period: Period, traffic?: Traffic, error?: ApiError, isEnabled: boolean}} props */
export function TrafficCard({ period, traffic, error, isEnabled }) {
  if (!isEnabled) {
    return html`
      <${Card} title="Traffic"><p class="muted">The history is turned off, so there is nothing to chart.</p><//>
    `;
  }
  const choice = html`
    <${Choice}
      label="Period" options=${PERIODS.map(({ name }) => name)} value=${period.name}
      onChange=${(/** @type {string} */ name) => setParameters({ period: name })}
    />
  `;
  return html`
    <${Card} title="Traffic" aside=${choice}>
      ${
        traffic && !error
          ? html`<${Totals} traffic=${traffic} /><${Chart} traffic=${traffic} words=${period.words} />`
          : html`<${Pending} error=${error} />`
      }
    <//>
  `;
}

/**
 * They are the chart's legend too.
 * @param {{traffic: Traffic}} props
 */
function Totals({ traffic }) {
  const since = new Date(traffic.start * 1000).toISOString();
  const totals = Object.entries(CLASSES).map(
    ([outcome, name]) => html`
      <a class="figure" href=${link("/history", { outcome, since })}>
        <span class="dot ${outcome}">${name}</span>
        <strong>${compact(sum(traffic[/** @type {Class} */ (outcome)]))}</strong>
      </a>
    `,
  );
  return html`<div class="figures">${totals}</div>`;
}
