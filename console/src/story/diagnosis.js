/** @import { Story } from "../types.js" */
import { html } from "../lib/html.js";
import { meaning } from "../lib/outcomes.js";
import { Prose } from "../parts/basics.js";
import { Notice } from "../parts/states.js";

const HOW_TO_SAVE =
  "If this is your sender's event, it can be saved: give the route the secret that it was signed with, " +
  "run `hermes-guard reload`, and recheck it. A restart would lose it.";

/**
 * Why it has not run, and what to do about that.
 * @param {{story: Story}} props
 */
export function Diagnosis({ story }) {
  const found = diagnose(story);
  if (!found) return null;
  return html`
    <section aria-label="Diagnosis">
      <${Notice} tone=${found.tone}>
        <strong>${found.title}</strong>
        ${found.cause && html`<p>${!story.entry.authentic_now && "Cause: "}<bdi>${found.cause}</bdi></p>`}
        ${found.advice && html`<p><${Prose} text=${found.advice} /></p>`}
      <//>
    </section>
  `;
}

/**
 * @param {Story} story
 * @returns {{tone: string, title: string, cause: string | null, advice?: string | false} | null}
 */
function diagnose({ entry, delivery }) {
  if (delivery?.state === "parked") {
    return { tone: "failed", title: meaning({ step: "parked", outcome: "parked" }), cause: delivery.detail };
  }
  if (delivery?.state === "held") {
    return {
      tone: "refused",
      title: meaning({ step: "parked", outcome: "held" }),
      cause: delivery.detail,
      advice: "Retry it if the sender's own log has this ID. With `trust_from`, such events run unasked.",
    };
  }
  if (delivery?.state === "filtered") {
    return {
      tone: "skipped",
      title: meaning({ step: "request", outcome: "filtered" }),
      cause: entry.detail ?? delivery.detail,
      advice:
        delivery.body_bytes !== null &&
        "If it should have run, mend the rule, reload the guard, and retry it.",
    };
  }
  if (delivery?.state === "waiting" && delivery.detail) {
    return { tone: "active", title: "The event is waiting in its queue.", cause: delivery.detail };
  }
  if (entry.authentic_now) {
    return { tone: "active", title: "It was refused, and its signature is good now.", cause: entry.cause };
  }
  if (!delivery && (entry.class === "refused" || entry.class === "failed")) {
    return {
      tone: entry.class,
      title: meaning(entry),
      cause: entry.cause ?? entry.detail,
      advice: entry.can_recheck && entry.outcome === "bad_signature" && HOW_TO_SAVE,
    };
  }
  return null;
}
