/** @import { Action } from "../actions/confirm.js" */
/** @import { IconName } from "../parts/icon.js" */
/** @import { Entry } from "../types.js" */
import { confirm } from "../actions/confirm.js";
import { changeEvents } from "../actions/deliveries.js";
import { recheckEntries } from "../actions/recheck.js";
import { html } from "../lib/html.js";
import { Button } from "../parts/basics.js";

/** @param {{entries: Entry[], onClear: () => void}} props */
export function BulkBar({ entries, onClear }) {
  const hasEvents = entries.some((entry) => entry.guard_id);
  const hasRefusals = entries.some((entry) => entry.can_recheck);

  /** @type {(name: string, icon: IconName, applies: boolean, action: Action) => unknown} */
  const button = (name, icon, applies, action) =>
    html`<${Button} icon=${icon} disabled=${!applies} onClick=${() => confirm(action, onClear)}>${name}<//>`;

  return html`
    <section class="bulk-bar" aria-label="Selection">
      <strong role="status">${entries.length} selected</strong>
      <div class="buttons">
        ${button("Retry", "retry", hasEvents, changeEvents("Retry", entries))}
        ${button("Recheck", "recheck", hasRefusals, recheckEntries(entries))}
        ${button("Stop", "stop", hasEvents, changeEvents("Stop", entries))}
        ${button("Forget", "forget", hasEvents, changeEvents("Forget", entries))}
      </div>
      <${Button} kind="quiet" onClick=${onClear}>Deselect<//>
    </section>
  `;
}
