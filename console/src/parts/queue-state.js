/** @import { Queue } from "../types.js" */
import { html } from "../lib/html.js";
import { Badge } from "./basics.js";

/** @param {{queue: Queue}} props */
export function QueueState({ queue }) {
  if (!queue.configured) return html`<${Badge} tone="refused" word="route removed" />`;
  if (queue.paused) return html`<${Badge} tone="active" word="paused" />`;
  if (queue.blocked) return html`<${Badge} tone="refused" word="blocked" />`;
  return html`<${Badge} tone=${queue.parked > 0 ? "skipped" : "ok"} word=${queue.waiting > 0 ? "sending" : "idle"} />`;
}
