/** @import { Queue } from "../types.js" */
import { duration, number } from "../lib/format.js";
import { html } from "../lib/html.js";
import { link } from "../lib/location.js";
import { Card, Prose } from "../parts/basics.js";
import { QueueState } from "../parts/queue-state.js";

const MAX_ROWS = 8;

/** @param {{queues: Queue[]}} props */
export function Queues({ queues }) {
  if (queues.length === 0) {
    return html`
      <${Card} title="Queues">
        <p class="muted">
          No route is queued. With <code>delivery = "queued"</code>, a route keeps its events while Hermes
          is away.
        </p>
      <//>
    `;
  }
  const busiest = queues.toSorted((a, b) => b.parked - a.parked || b.waiting - a.waiting).slice(0, MAX_ROWS);
  const more = queues.length > MAX_ROWS && html`<a href="#/routes">All ${number(queues.length)}</a>`;
  return html`
    <${Card} title="Queues" aside=${more}>
      <table class="queues">
        <thead><tr><th>Route</th><th>State</th><th>Waiting</th><th>Parked</th></tr></thead>
        <tbody>${busiest.map(row)}</tbody>
      </table>
    <//>
  `;
}

/** @param {Queue} queue */
function row(queue) {
  const { route, waiting, parked, held, blocked, oldest_age_seconds: age } = queue;
  return html`
    <tr key=${route}>
      <td>
        <a href=${link("/routes", { search: route })}>${route}</a>
        ${blocked && html`<p class="caption"><${Prose} text=${blocked} /></p>`}
      </td>
      <td><${QueueState} queue=${queue} /></td>
      <td>${number(waiting)}${age > 0 && html`<p class="caption">for ${duration(age)}</p>`}</td>
      <td>${number(parked)}${held > 0 && html`<p class="caption">and ${number(held)} held</p>`}</td>
    </tr>
  `;
}
