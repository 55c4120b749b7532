/** @import { Entry } from "../types.js" */

import { measuresOf } from "../history/measures.js";
import { dotted, moment, number } from "../lib/format.js";
import { html } from "../lib/html.js";
import { meaning, STEPS } from "../lib/outcomes.js";
import { Badge, Card, Time } from "../parts/basics.js";

/** @param {{steps: Entry[], current: string}} props */
export function Timeline({ steps, current }) {
  const items = steps.map(
    (step) => html`<${Step} key=${step.id} step=${step} isCurrent=${step.id === current} />`,
  );
  return html`<${Card} title="Timeline"><ol class="timeline">${items}</ol><//>`;
}

/** @param {{step: Entry, isCurrent: boolean}} props */
function Step({ step, isCurrent }) {
  const repeats = step.count > 1 && `${number(step.count)} times, last at ${moment(step.at)}`;
  return html`
    <li class=${step.class} aria-current=${isCurrent ? "step" : undefined}>
      <div class="step-head">
        <strong>${STEPS[step.step]}</strong>
        <${Badge} tone=${step.class} word=${step.outcome} />
        <${Time} at=${step.first_at} />
      </div>
      <p><bdi>${step.detail ?? meaning(step)}</bdi></p>
      <p class="caption">${dotted(measuresOf(step), repeats)}</p>
    </li>
  `;
}
