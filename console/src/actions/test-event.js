/** @import { Route, Tested } from "../types.js" */
import { useState } from "../../vendor/hooks.js";
import { sendTest } from "../lib/api.js";
import { counted, dotted } from "../lib/format.js";
import { html } from "../lib/html.js";
import { refresh } from "../lib/polling.js";
import { Badge, Button } from "../parts/basics.js";
import { closeDialog, Dialog, openDialog } from "../parts/dialog.js";

const SAMPLE = JSON.stringify({ text: "A test from the console" }, null, 2);

/** @typedef {{route: string, tested?: Tested, error?: Error}} Sent */

/** @param {Route[]} routes Of several, the operator chooses. */
export function offerTestEvent(routes) {
  openDialog(html`<${TestEvent} routes=${routes} />`);
}

/** @param {{routes: Route[]}} props */
function TestEvent({ routes }) {
  const [chosen, setChosen] = useState(routes.length === 1 ? routes : []);
  const [sent, setSent] = useState(/** @type {Sent[] | null} */ (null));
  const [isBusy, setBusy] = useState(false);

  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  async function submit(event) {
    event.preventDefault();
    if (isBusy) return;
    const form = new FormData(event.currentTarget);
    setBusy(true);
    setSent(await sendAll(chosen, String(form.get("body")), String(form.get("event")).trim()));
    refresh();
  }

  if (sent) {
    return html`
      <${Dialog} title="The guard's answer" buttons=${html`<${Button} onClick=${closeDialog}>Close<//>`}>
        <ul class="items">${sent.map((result) => html`<${Answer} ...${result} />`)}</ul>
      <//>
    `;
  }

  const buttons = html`
    <${Button} onClick=${closeDialog} disabled=${isBusy}>Cancel<//>
    <${Button} type="submit" form="test-event" kind="primary" disabled=${chosen.length === 0}>
      ${isBusy ? "Sending…" : chosen.length > 1 ? `Send to ${counted(chosen.length, "route")}` : "Send"}
    <//>
  `;
  const only = routes.length === 1 ? routes[0] : undefined;
  const defaultType = only ? (only.events[0] ?? "None") : "The first that each route takes";
  return html`
    <${Dialog} title="Send a test event${only ? ` to ${only.name}` : ""}" isBusy=${isBusy} buttons=${buttons}>
      <p>
        It skips the signature check, and is then treated as any event: filters and limits apply. So it really
        runs the agent, which spends tokens and posts its answer to the route's target.
      </p>
      <form id="test-event" onSubmit=${submit}>
        ${!only && html`<${RoutePicker} routes=${routes} chosen=${chosen} onChange=${setChosen} />`}
        <label class="field">
          Event type
          <input name="event" placeholder=${defaultType} />
        </label>
        <label class="field">
          Payload, as JSON or a form
          <textarea name="body" rows="5" spellcheck=${false} defaultValue=${SAMPLE} required />
        </label>
      </form>
    <//>
  `;
}

/** @param {{routes: Route[], chosen: Route[], onChange: (chosen: Route[]) => void}} props */
function RoutePicker({ routes, chosen, onChange }) {
  /** @param {Route} route */
  function checkbox(route) {
    const isChosen = chosen.includes(route);
    const toggle = () => onChange(isChosen ? chosen.filter((other) => other !== route) : [...chosen, route]);
    return html`<label><input type="checkbox" checked=${isChosen} onChange=${toggle} />${route.name}</label>`;
  }
  return html`<fieldset><legend>Routes</legend><div class="picker">${routes.map(checkbox)}</div></fieldset>`;
}

/** @param {Sent} props */
function Answer({ route, tested, error }) {
  const tone = !tested || tested.status >= 500 ? "failed" : tested.status >= 300 ? "refused" : "ok";
  const isSkipped = ["duplicate", "filtered", "ignored"].includes(tested?.outcome ?? "");
  return html`
    <li>
      <strong>${route}</strong>
      <${Badge} tone=${isSkipped ? "skipped" : tone} word=${tested?.outcome ?? "failed"} />
      <span class="muted">${tested ? dotted(`HTTP ${tested.status}`, tested.detail) : error?.message}</span>
      ${tested?.entry && html`<a href="#/history/${tested.entry}">Follow it</a>`}
    </li>
  `;
}

/**
 * @param {Route[]} routes
 * @param {string} body
 * @param {string} type
 */
async function sendAll(routes, body, type) {
  /** @type {Sent[]} */
  const sent = [];
  for (const { name: route, events } of routes) {
    await sendTest({ route, body, event: type || (events[0] ?? null) }).then(
      (tested) => sent.push({ route, tested }),
      (error) => sent.push({ route, error }),
    );
  }
  return sent;
}
