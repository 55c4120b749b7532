/** @import { Action } from "../actions/confirm.js" */
/** @import { Tone } from "../parts/basics.js" */
/** @import { IconName } from "../parts/icon.js" */
/** @import { Story } from "../types.js" */
import { confirm } from "../actions/confirm.js";
import { changeEvents } from "../actions/deliveries.js";
import { recheckEntries } from "../actions/recheck.js";
import { html } from "../lib/html.js";
import { STEPS } from "../lib/outcomes.js";
import { Badge, Button } from "../parts/basics.js";

/** @type {Record<string, Tone>} */
const TONES = {
  waiting: "active",
  sending: "active",
  running: "active",
  delivered: "ok",
  coalesced: "ok",
  succeeded: "ok",
  filtered: "skipped",
  ignored: "skipped",
  stopped: "skipped",
  refused: "refused",
  held: "refused",
};

/** @param {{story: Story}} props */
export function Heading({ story }) {
  const { entry, delivery } = story;
  const kind = entry.guard_id ? "Event" : entry.step === "operator" ? "Action" : STEPS[entry.step];
  const party = entry.route ?? entry.client;
  const event = delivery?.event ?? entry.event;
  const id = delivery?.id ?? entry.delivery_id;
  return html`
    <div class="page-head">
      <div class="story-title">
        <h1>${kind}${party && ` on ${party}`}</h1>
        <${Badge} ...${standing(story)} />
        <p class="muted clipped">
          ${event && html`<bdi>${event}</bdi>${" "}`}
          <bdi class="id">${id ?? entry.path}</bdi>
        </p>
      </div>
      <${Actions} story=${story} />
    </div>
  `;
}

/**
 * How things stand now, which for an event may be long past the entry that led here.
 * @param {Story} story
 */
function standing({ entry, steps, delivery }) {
  if (!delivery) {
    const last = steps.at(-1) ?? entry;
    return last.outcome === "forget"
      ? { tone: "skipped", word: "forgotten" }
      : { tone: last.class, word: last.outcome };
  }
  const { state, run } = delivery;
  const word = state === "delivered" && run && run.state !== "untracked" ? run.state : state;
  return { tone: TONES[word] ?? "failed", word };
}

/** @param {{story: Story}} props */
function Actions({ story: { entry, delivery } }) {
  /** @type {(name: string, icon: IconName, action: Action, kind?: string) => unknown} */
  const button = (name, icon, action, kind) =>
    html`<${Button} key=${name} icon=${icon} kind=${kind} onClick=${() => confirm(action)}>${name}<//>`;

  const buttons = [];
  if (entry.can_recheck) buttons.push(button("Recheck", "recheck", recheckEntries([entry]), "primary"));
  if (delivery?.run?.state === "running") {
    buttons.push(button("Stop", "stop", changeEvents("Stop", [delivery])));
  } else if (delivery) {
    const isOnItsWay = delivery.state === "waiting" || delivery.state === "sending";
    if (delivery.body_bytes !== null && !isOnItsWay) {
      const kind = delivery.state === "parked" ? "primary" : "";
      buttons.push(button("Retry", "retry", changeEvents("Retry", [delivery]), kind));
    }
    buttons.push(button("Forget", "forget", changeEvents("Forget", [delivery])));
  }
  return html`<div class="buttons">${buttons}</div>`;
}
