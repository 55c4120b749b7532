/** @import { ApiError } from "./lib/api.js" */
/** @import { Place } from "./lib/location.js" */
/** @import { Status } from "./types.js" */
import { useEffect, useLayoutEffect, useRef } from "../vendor/hooks.js";
import { History } from "./history/history.js";
import { getStatus } from "./lib/api.js";
import { html } from "./lib/html.js";
import { place } from "./lib/location.js";
import { usePolled } from "./lib/polling.js";
import { useShared } from "./lib/shared.js";
import { token } from "./lib/token.js";
import { Overview } from "./overview/overview.js";
import { DialogHost, focusHeading } from "./parts/dialog.js";
import { Empty, Loading } from "./parts/states.js";
import { Toast } from "./parts/toast.js";
import { Routes } from "./routes/routes.js";
import { Locked } from "./shell/locked.js";
import { Outage } from "./shell/outage.js";
import { TopBar } from "./shell/top-bar.js";
import { StoryScreen } from "./story/story.js";

export function App() {
  const here = useShared(place);
  const currentToken = useShared(token);
  const { data: status, error } = usePolled(getStatus, [currentToken], 2000);
  const isLocked = error?.kind === "token" || error?.kind === "origin";
  useArrival(here.path);

  return html`
    <button type="button" class="button skip" onClick=${focusHeading}>Skip to the content</button>
    <${TopBar} path=${here.path} status=${status} error=${error} isLocked=${isLocked} />
    <main>
      ${
        isLocked
          ? html`<${Locked} error=${error} hasToken=${currentToken !== null} />`
          : html`<${Screen} here=${here} status=${status} error=${error} />`
      }
    </main>
    <${DialogHost} />
    <${Toast} />
  `;
}

/** @param {{here: Place, status?: Status, error?: ApiError}} props */
function Screen({ here: { path, query }, status, error }) {
  if (!status && !error) return html`<${Loading} />`;
  // An overview of what was true a while ago would mislead. Past events stay true.
  if (path === "/") {
    return error
      ? html`<${Outage} error=${error} isWholePage />`
      : html`<${Overview} status=${status} query=${query} />`;
  }
  return html`${error && html`<${Outage} error=${error} />`}${screenAt(path, query, status)}`;
}

/**
 * @param {string} path
 * @param {URLSearchParams} query
 * @param {Status | undefined} status
 */
function screenAt(path, query, status) {
  if (path === "/history") return html`<${History} status=${status} query=${query} />`;
  if (path === "/routes") return html`<${Routes} status=${status} query=${query} />`;
  const id = path.match(/^\/history\/(\w+)$/)?.[1];
  if (id) return html`<${StoryScreen} key=${id} id=${id} />`;
  return html`
    <${Empty} icon="search" title="There is no such page" isWholePage>
      <a class="button" href="#/">Go to the overview</a>
    <//>
  `;
}

/**
 * Does for a new screen what a browser does for a new page.
 * @param {string} path
 */
function useArrival(path) {
  const firstPath = useRef(/** @type {string | null} */ (path));
  useEffect(() => {
    const name = path.startsWith("/history") ? "History" : path === "/routes" ? "Routes" : "Overview";
    document.title = `${name} · hermes-guard`;
  }, [path]);
  useLayoutEffect(() => {
    if (firstPath.current === path) return;
    firstPath.current = null;
    scrollTo(0, 0);
    focusHeading();
  }, [path]);
}
