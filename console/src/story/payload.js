/** @import { Story } from "../types.js" */
import { useMemo, useState } from "../../vendor/hooks.js";
import { dotted, size } from "../lib/format.js";
import { html } from "../lib/html.js";
import { layOut } from "../lib/json.js";
import { Card, Choice, Prose, TextBlock } from "../parts/basics.js";
import { CopyButton } from "../parts/copy.js";

/** An element for each piece of a larger payload would make the page slow. */
const MAX_COLOURED_PIECES = 10_000;

/** @param {{payload: Story["payload"], whyNone: string | null, isAuthentic: boolean}} props */
export function Payload({ payload, whyNone, isAuthentic }) {
  const [view, setView] = useState("Formatted");
  const formatted = useMemo(() => payload && format(payload.text), [payload?.text]);
  const shown = view === "Formatted" && formatted ? formatted : payload?.text;
  // Made once, since the story is polled and a payload may be long.
  const block = useMemo(() => html`<${TextBlock} label="The payload">${shown}<//>`, [shown]);
  if (!payload) {
    return html`
      <${Card} title="Payload"><p class="muted"><${Prose} text=${whyNone ?? "There is none."} /></p><//>
    `;
  }
  const aside = html`
    <div class="buttons">
      ${
        formatted &&
        html`<${Choice} label="View" options=${["Formatted", "Raw"]} value=${view} onChange=${setView} />`
      }
      <${CopyButton} text=${payload.text} what="the payload" />
    </div>
  `;
  const notes = dotted(
    size(payload.bytes),
    payload.truncated && "only its start is shown",
    !isAuthentic && "not authentic, so anyone may have written it",
  );
  return html`
    <${Card} title="Payload" aside=${aside}>
      ${block}
      <p class="caption">${notes}</p>
    <//>
  `;
}

/** @param {string} text */
function format(text) {
  const pieces = layOut(text);
  if (!pieces) return null;
  if (pieces.length > MAX_COLOURED_PIECES) return pieces.map((piece) => piece.text).join("");
  return pieces.map(({ kind, text }) =>
    kind === "layout" ? text : html`<span class="json-${kind}">${text}</span>`,
  );
}
