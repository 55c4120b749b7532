/** @import { ComponentChildren } from "../../vendor/preact.js" */
/** @import { ApiError } from "../lib/api.js" */
/** @import { Tone } from "./basics.js" */
/** @import { IconName } from "./icon.js" */
import { html } from "../lib/html.js";
import { Prose } from "./basics.js";
import { Icon } from "./icon.js";

export function Loading() {
  return html`<p class="loading" role="status">Loading…</p>`;
}

/** @param {{icon: IconName, title: string, isWholePage?: boolean, children?: ComponentChildren}} props */
export function Empty({ icon, title, isWholePage, children }) {
  return html`
    <div class="empty">
      <span class="emblem"><${Icon} name=${icon} /></span>
      <${isWholePage ? "h1" : "h2"}>${title}<//>
      ${children}
    </div>
  `;
}

/** @param {{tone: Tone, role?: string, children: ComponentChildren}} props */
export function Notice({ tone, role, children }) {
  const icon = tone === "failed" || tone === "refused" ? "alert" : "info";
  return html`<div class="notice ${tone}" role=${role}><${Icon} name=${icon} /><div>${children}</div></div>`;
}

/** @param {{error: Error}} props */
export function Failure({ error }) {
  return html`<${Notice} tone="failed" role="alert"><p><${Prose} text=${error.message} /></p><//>`;
}

/**
 * Stands in for data that has not come. An outage has its own banner, so that is not told twice.
 * @param {{error?: ApiError}} props
 */
export function Pending({ error }) {
  if (!error) return html`<${Loading} />`;
  if (error.kind === "command") return html`<${Failure} error=${error} />`;
  return html`<p class="loading">This will load when the guard can be reached.</p>`;
}
