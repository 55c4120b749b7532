/** @import { Delivery, Status } from "../types.js" */
import { confirm } from "../actions/confirm.js";
import { changeEvents } from "../actions/deliveries.js";
import { getDeliveries } from "../lib/api.js";
import { duration, sum } from "../lib/format.js";
import { html } from "../lib/html.js";
import { link } from "../lib/location.js";
import { usePolled } from "../lib/polling.js";
import { Button, Card } from "../parts/basics.js";

const MAX_ROWS = 8;

/** @param {{runs: Status["runs"]}} props */
export function Runs({ runs }) {
  const count = sum(Object.values(runs.in_progress));
  const { data: running = [] } = usePolled(() => listRunning(runs.in_progress), [runs.in_progress], 3000);

  if (runs.tracked === false) {
    return html`
      <${Card} title="Runs in progress">
        <p class="muted">
          Runs are not tracked. To see them, their answers and their cost, run${" "}
          <code>hermes-guard plugin install</code>, enable the plugin, and restart Hermes.
        </p>
      <//>
    `;
  }
  const places = html`<span class="muted">${count} of ${runs.max_concurrent}</span>`;
  const stopAll = () => confirm(changeEvents("Stop", running));
  return html`
    <${Card} title="Runs in progress" aside=${places}>
      <progress class="active" aria-label="Places in use" value=${count} max=${runs.max_concurrent} />
      ${count === 0 && html`<p class="muted">The agent is not at work on any event.</p>`}
      ${running.length > 0 && html`<ul class="rows">${running.slice(0, MAX_ROWS).map(row)}</ul>`}
      ${
        running.length > 1 &&
        html`<div class="buttons"><${Button} icon="stop" kind="small" onClick=${stopAll}>Stop all<//></div>`
      }
    <//>
  `;
}

/**
 * Route by route and with exact limits, so that the guard need not read every delivery to find them.
 * @param {Record<string, number>} counts
 */
async function listRunning(counts) {
  const running = [];
  for (const [route, count] of Object.entries(counts)) {
    running.push(...(await getDeliveries({ route, runs: ["running"] }, count)));
  }
  return running;
}

/** @param {Delivery} delivery */
function row(delivery) {
  const { route, id, guard_id, run } = delivery;
  return html`
    <li key=${guard_id}>
      <a href=${link("/history", { route, search: guard_id })}>${route}</a>
      <bdi class="id clipped">${id ?? guard_id}</bdi>
      <span class="muted">${duration(run?.duration_seconds ?? 0)}</span>
      <${Button} icon="stop" kind="small" onClick=${() => confirm(changeEvents("Stop", [delivery]))}>Stop<//>
    </li>
  `;
}
