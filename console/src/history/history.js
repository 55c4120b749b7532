/** @import { Page, Status } from "../types.js" */
import { useLayoutEffect, useState } from "../../vendor/hooks.js";
import { getHistory } from "../lib/api.js";
import { html } from "../lib/html.js";
import { linkWith } from "../lib/location.js";
import { usePolled } from "../lib/polling.js";
import { Button } from "../parts/basics.js";
import { Empty, Failure, Notice, Pending } from "../parts/states.js";
import { BulkBar } from "./bulk-bar.js";
import { EntryTable } from "./entry-table.js";
import { commandFor, Filters, isFiltered } from "./filters.js";

/** @param {{status?: Status, query: URLSearchParams}} props */
export function History({ status, query }) {
  if (status?.history_enabled === false) {
    return html`
      <${Empty} icon="inbox" title="The history is turned off" isWholePage>
        <p>
          To record requests, remove <code>enabled = false</code> from <code>[history]</code> in the
          configuration. Until then, <code>hermes-guard deliveries list</code> shows what became of each event.
        </p>
      <//>
    `;
  }
  return html`<${Entries} status=${status} query=${query} />`;
}

/** @param {{status?: Status, query: URLSearchParams}} props */
function Entries({ status, query }) {
  const [selected, setSelected] = useState(/** @type {Set<string>} */ (new Set()));
  const [isHeld, setHeld] = useState(false);
  const clear = () => setSelected(new Set());
  useLayoutEffect(clear, [String(query)]);
  useLayoutEffect(() => scrollTo(0, 0), [query.get("before")]);

  // Rows must not move while they are being selected.
  const isLive = !isHeld && selected.size === 0;
  const command = commandFor(query);
  const {
    data: page,
    error,
    isOutdated,
  } = usePolled(() => getHistory(command), [command], isLive ? 2000 : null);
  const entries = page?.entries ?? [];
  const chosen = entries.filter(({ id }) => selected.has(id));
  const state = error ? "Waiting" : isLive ? "Live" : "Held";

  function toggleLive() {
    setHeld(isLive);
    clear();
  }

  return html`
    <div class="page-head">
      <h1>History</h1>
      <div class="buttons">
        <span class="dot ${state === "Live" ? "ok" : "skipped"}">${state}</span>
        <${Button} icon=${isLive ? "pause" : "play"} onClick=${toggleLive}>${isLive ? "Hold" : "Go live"}<//>
      </div>
    </div>
    <${Filters} query=${query} status=${status} />
    ${page && error?.kind === "command" && html`<${Failure} error=${error} />`}
    ${page?.journal_error && html`<${JournalFault} cause=${page.journal_error} />`}
    <div class="sheet" aria-busy=${isOutdated}>
      ${!page && html`<${Pending} error=${error} />`}
      ${page?.entries.length === 0 && !page.journal_error && html`<${Nothing} query=${query} />`}
      ${
        entries.length > 0 &&
        html`<${EntryTable} entries=${entries} selected=${selected} onSelect=${setSelected} />`
      }
    </div>
    ${page && html`<${Pager} page=${page} query=${query} />`}
    ${chosen.length > 0 && html`<${BulkBar} entries=${chosen} onClear=${clear} />`}
  `;
}

/** @param {{cause: string}} props */
function JournalFault({ cause }) {
  return html`
    <${Notice} tone="refused" role="alert">
      <strong>Authentic requests are missing here, since the journal cannot be read.</strong>
      <p>Cause: ${cause}</p>
    <//>
  `;
}

/** @param {{query: URLSearchParams}} props */
function Nothing({ query }) {
  if (isFiltered(query) || query.has("before")) {
    return html`
      <${Empty} icon="search" title="Nothing matches">
        <p>A search looks in IDs, addresses, event types, paths and details, but not in payloads.</p>
        <a class="button" href="#/history">Show everything</a>
      <//>
    `;
  }
  return html`
    <${Empty} icon="inbox" title="No requests yet">
      <p>Each one shows here as it comes, whether it is taken or refused.</p>
      <a class="button primary" href="#/routes">Set up a sender, or send a test event</a>
    <//>
  `;
}

/** @param {{page: Page, query: URLSearchParams}} props */
function Pager({ page: { next }, query }) {
  if (!next && !query.has("before")) return null;
  return html`
    <nav class="buttons pager" aria-label="Pages">
      ${query.has("before") && html`<a class="button" href=${linkWith({ before: null })}>Newest</a>`}
      ${next && html`<a class="button" href=${linkWith({ before: next })}>Older</a>`}
    </nav>
  `;
}
