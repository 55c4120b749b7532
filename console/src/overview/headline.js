/** @import { Concern, Finding, Status } from "../types.js" */
import { confirm } from "../actions/confirm.js";
import { retryParked } from "../actions/deliveries.js";
import { counted, dotted, sum } from "../lib/format.js";
import { html } from "../lib/html.js";
import { link } from "../lib/location.js";
import { Button, Prose } from "../parts/basics.js";
import { Icon } from "../parts/icon.js";
import { concernsOf } from "./concerns.js";

const BAD_SIGNATURES = "bad_signature,missing_signature,malformed_signature,stale_timestamp";

/** @param {{status: Status, findings?: Finding[]}} props */
export function Headline({ status, findings = [] }) {
  const concerns = concernsOf(status);
  const problems = findings.filter(({ severity }) => severity === "problem").length;
  const { tone, icon, title } = verdict(status, concerns, problems);
  const summary = dotted(
    counted(status.routes.length, "route"),
    `${counted(sum(Object.values(status.runs.in_progress)), "run")} in progress`,
    `${counted(sum(status.queues.map((queue) => queue.waiting)), "event")} waiting`,
  );
  return html`
    <div class="headline">
      <span class="emblem ${tone}"><${Icon} name=${icon} /></span>
      <div>
        <h1 aria-live="polite">${title}</h1>
        <p class="muted">${summary}</p>
      </div>
      ${problems > 0 && html`<${Button} onClick=${showDoctor}>See the doctor's findings<//>`}
    </div>
    ${
      concerns.length > 0 && html`<ul class="concerns" aria-label="Concerns">${concerns.map(concernRow)}</ul>`
    }
  `;
}

/**
 * @param {Status} status
 * @param {Concern[]} concerns
 * @param {number} problems How many the doctor found.
 */
function verdict(status, concerns, problems) {
  const warn = (/** @type {string} */ title) => ({ tone: "refused", icon: "alert", title });
  const wait = (/** @type {string} */ title) => ({ tone: "active", icon: "pause", title });
  const paused = status.queues.filter((queue) => queue.paused).length;

  if (concerns.length === 1) return warn("1 thing needs your attention");
  if (concerns.length > 1) return warn(`${concerns.length} things need your attention`);
  // The guard may take a while to make a concern of these, but all is not well meanwhile.
  if (!status.hermes_up) return warn("Hermes is not answering");
  if (status.queues.some((queue) => queue.parked > 0)) return warn("An event is parked");
  if (problems > 0) return warn(`Running, but the doctor found ${counted(problems, "problem")}`);
  if (paused > 0) return wait(`Running, with ${counted(paused, "queue")} paused`);
  if (status.hermes_starting) return wait("Hermes is starting");
  return { tone: "ok", icon: "check", title: "All is well" };
}

function showDoctor() {
  document.querySelector(".findings")?.scrollIntoView();
}

/** @param {Concern} concern */
function concernRow({ key, text, fix }) {
  return html`
    <li key=${key}>
      <div>
        <strong><${Prose} text=${text} /></strong>
        <p class="muted"><${Prose} text=${fix} /></p>
      </div>
      <div class="buttons">${shortcuts(key)}</div>
    </li>
  `;
}

/** @param {string} key */
function shortcuts(key) {
  const [kind, route = null] = key.split(":");
  const show = (/** @type {string} */ outcome) =>
    html`<a class="button small" href=${link("/history", { route, outcome })}>Show in the history</a>`;
  switch (kind) {
    case "parked":
      return html`
        ${show("parked")}
        <${Button} icon="retry" kind="small" onClick=${() => confirm(retryParked(route))}>Retry parked<//>
      `;
    case "held":
      return show("held");
    case "failing":
    case "provider":
      return show("failed");
    case "signatures":
      return show(BAD_SIGNATURES);
    default:
      return null;
  }
}
