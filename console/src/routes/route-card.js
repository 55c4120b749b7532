/** @import { Queue, Route } from "../types.js" */
import { confirm } from "../actions/confirm.js";
import { retryParked } from "../actions/deliveries.js";
import { pauseQueues } from "../actions/pause.js";
import { recheckRoute } from "../actions/recheck.js";
import { offerTestEvent } from "../actions/test-event.js";
import { dotted, duration, number, size } from "../lib/format.js";
import { html } from "../lib/html.js";
import { link } from "../lib/location.js";
import { Button, Card, Facts, Prose } from "../parts/basics.js";
import { CopyButton } from "../parts/copy.js";
import { QueueState } from "../parts/queue-state.js";

/** @param {{route: Route, queue?: Queue}} props */
export function RouteCard({ route, queue }) {
  const { name, url, scheme, delivery, setup, events, max_body, deliver_only } = route;
  const traits = dotted(scheme, delivery, deliver_only && "no agent run", `up to ${size(max_body)}`);
  const rows = [
    [
      "URL",
      html`<div class="url"><code>${url}</code><${CopyButton} text=${url} what="the URL of ${name}" /></div>`,
    ],
    ["At the sender", setup && html`<p class="setup"><${Prose} text=${setup} /></p>`],
    ["Events", events.join(", ")],
    ["Queue", queue && html`<${QueueLine} queue=${queue} />`],
  ];
  return html`
    <${Card} title=${name} aside=${html`<span class="muted">${traits}</span>`}>
      <${Facts} rows=${rows} />
      <footer class="buttons">
        <${Button} icon="send" kind="small" onClick=${() => offerTestEvent([route])}>Send a test event<//>
        ${queue && html`<${QueueButtons} queue=${queue} />`}
        <${Button} icon="recheck" kind="small" onClick=${() => confirm(recheckRoute(name))}>Recheck refused<//>
        <a class="button small quiet" href=${link("/history", { route: name })}>Show its history</a>
      </footer>
    <//>
  `;
}

/** @param {{queue: Queue}} props */
export function RemovedRoute({ queue }) {
  return html`
    <${Card} title=${queue.route}>
      <p class="muted">
        This route has left the configuration. Its events wait until it returns, or you forget them.
      </p>
      <${QueueLine} queue=${queue} />
      <footer class="buttons">
        <a class="button small" href=${link("/history", { route: queue.route })}>Show its history</a>
      </footer>
    <//>
  `;
}

/** @param {{queue: Queue}} props */
function QueueLine({ queue }) {
  const { waiting, parked, held, blocked, oldest_age_seconds: age } = queue;
  const counts = dotted(
    `${number(waiting)} waiting${age > 0 ? `, the first for ${duration(age)}` : ""}`,
    `${number(parked)} parked`,
    held > 0 && `${number(held)} held`,
  );
  return html`
    <p><${QueueState} queue=${queue} /> ${counts}</p>
    ${blocked && html`<p class="muted"><${Prose} text=${blocked} /></p>`}
  `;
}

/** @param {{queue: Queue}} props */
function QueueButtons({ queue }) {
  const { route, paused, parked } = queue;
  const togglePause = () => confirm(pauseQueues([queue], !paused));
  return html`
    <${Button} icon=${paused ? "play" : "pause"} kind="small" onClick=${togglePause}>
      ${paused ? "Resume" : "Pause"}
    <//>
    ${
      parked > 0 &&
      html`<${Button} icon="retry" kind="small" onClick=${() => confirm(retryParked(route))}>Retry parked<//>`
    }
  `;
}
