/** @import { Story } from "../types.js" */
import { getStory } from "../lib/api.js";
import { html } from "../lib/html.js";
import { lastLinkTo } from "../lib/location.js";
import { usePolled } from "../lib/polling.js";
import { Prose } from "../parts/basics.js";
import { Icon } from "../parts/icon.js";
import { Empty, Pending } from "../parts/states.js";
import { Details, Headers } from "./details.js";
import { Diagnosis } from "./diagnosis.js";
import { Heading } from "./heading.js";
import { Payload } from "./payload.js";
import { RunCard } from "./run.js";
import { Timeline } from "./timeline.js";

/** @param {{id: string}} props */
export function StoryScreen({ id }) {
  const { data: story, error } = usePolled(() => getStory(id), [id], 2000);
  const back = html`<a class="back" href=${lastLinkTo("/history")}><${Icon} name="back" />History</a>`;
  if (error?.kind === "command") {
    return html`
      ${back}
      <${Empty} icon="search" title="This entry cannot be shown" isWholePage>
        <p>The guard says: <${Prose} text=${error.message} /></p>
      <//>
    `;
  }
  return html`${back}${story ? html`<${Told} story=${story} />` : html`<${Pending} error=${error} />`}`;
}

/** @param {{story: Story}} props */
function Told({ story }) {
  const { entry, steps, delivery, request, payload, no_payload } = story;
  const isAuthentic = entry.authentic || entry.authentic_now || delivery !== null;
  const couldHavePayload = entry.guard_id || entry.step === "request" || entry.step === "call";
  return html`
    <${Heading} story=${story} />
    <${Diagnosis} story=${story} />
    <div class="story">
      <div class="stack">
        ${delivery?.run && html`<${RunCard} run=${delivery.run} />`}
        ${
          couldHavePayload &&
          html`<${Payload} payload=${payload} whyNone=${no_payload} isAuthentic=${isAuthentic} />`
        }
        ${request && html`<${Headers} headers=${request.headers} />`}
      </div>
      <div class="stack">
        <${Timeline} steps=${steps} current=${entry.id} />
        <${Details} story=${story} />
      </div>
    </div>
  `;
}
