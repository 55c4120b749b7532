/** @import { Queue, Route, Status } from "../types.js" */
import { confirm } from "../actions/confirm.js";
import { retryParked } from "../actions/deliveries.js";
import { pauseQueues } from "../actions/pause.js";
import { offerTestEvent } from "../actions/test-event.js";
import { getRoutes } from "../lib/api.js";
import { html } from "../lib/html.js";
import { setParameters } from "../lib/location.js";
import { usePolled } from "../lib/polling.js";
import { Button } from "../parts/basics.js";
import { SearchBox } from "../parts/search-box.js";
import { Empty, Notice, Pending } from "../parts/states.js";
import { RemovedRoute, RouteCard } from "./route-card.js";

/** @param {{status?: Status, query: URLSearchParams}} props */
export function Routes({ status, query }) {
  const { data: routes, error } = usePolled(getRoutes, [status?.routes], 10_000);
  const queues = status?.queues ?? [];
  return html`
    <div class="page-head">
      <h1>Routes</h1>
      ${routes && html`<${ActionsOnAll} routes=${routes} queues=${queues} />`}
    </div>
    ${
      routes
        ? html`<${RouteList} routes=${routes} queues=${queues} search=${query.get("search") ?? ""} />`
        : html`<${Pending} error=${error} />`
    }
  `;
}

/** @param {{routes: Route[], queues: Queue[]}} props */
function ActionsOnAll({ routes, queues }) {
  /** @type {(isWanted: boolean, icon: string, name: string, onClick: () => void) => unknown} */
  const button = (isWanted, icon, name, onClick) =>
    isWanted && html`<${Button} icon=${icon} onClick=${onClick}>${name}<//>`;
  const hasParked = queues.some((queue) => queue.parked > 0);
  const hasPaused = queues.some((queue) => queue.paused);
  const hasUnpaused = queues.some((queue) => !queue.paused);
  return html`
    <div class="buttons">
      ${button(hasParked, "retry", "Retry all parked", () => confirm(retryParked(null)))}
      ${button(hasPaused, "play", "Resume all", () => confirm(pauseQueues(queues, false)))}
      ${button(hasUnpaused, "pause", "Pause all", () => confirm(pauseQueues(queues, true)))}
      ${button(routes.length > 0, "send", "Test routes", () => offerTestEvent(routes))}
    </div>
  `;
}

/** @param {{routes: Route[], queues: Queue[], search: string}} props */
function RouteList({ routes, queues, search }) {
  const removed = queues.filter((queue) => !queue.configured);
  if (routes.length + removed.length === 0) {
    return html`
      <${Empty} icon="inbox" title="There are no routes">
        <p>Add a <code>[routes.NAME]</code> table, and run <code>hermes-guard reload</code>.</p>
      <//>
    `;
  }
  const matches = (/** @type {string} */ name) => name.toLowerCase().includes(search.trim().toLowerCase());
  const queueOf = new Map(queues.map((queue) => [queue.route, queue]));
  const cards = [
    ...routes
      .filter(({ name }) => matches(name))
      .map(
        (route) => html`<${RouteCard} key=${route.name} route=${route} queue=${queueOf.get(route.name)} />`,
      ),
    ...removed
      .filter(({ route }) => matches(route))
      .map((queue) => html`<${RemovedRoute} key=${queue.route} queue=${queue} />`),
  ];
  return html`
    <${SearchBox}
      label="Find a route" placeholder="Find a route" value=${search}
      onChange=${(/** @type {string} */ search) => setParameters({ search })}
    />
    ${
      routes.some((route) => !route.is_public_url) &&
      html`
        <${Notice} tone="skipped">
          <p>
            These URLs have the guard's own address, which a sender may not be able to reach. Set${" "}
            <code>listen.public_url</code> to the one that senders call.
          </p>
        <//>
      `
    }
    ${cards.length > 0 ? cards : html`<${Empty} icon="search" title="No route has such a name" />`}
  `;
}
