/** @import { Story } from "../types.js" */
import { html } from "../lib/html.js";
import { link } from "../lib/location.js";
import { Card, Facts } from "../parts/basics.js";

/** @param {{story: Story}} props */
export function Details({ story: { entry, steps, delivery, request } }) {
  const { route } = entry;
  const rows = [
    ["Route", route && html`<a href=${link("/routes", { search: route })}>${route}</a>`],
    ["API client", entry.client],
    ["Event type", verbatim(delivery?.event ?? entry.event)],
    ["From", verbatim(entry.source ?? steps.find((step) => step.source)?.source)],
    ["Method", verbatim(request?.method)],
    ["Path", verbatim(entry.path)],
    ["Sender's ID", verbatim(delivery?.id ?? entry.delivery_id)],
    ["Guard's ID", verbatim(entry.guard_id)],
    ["Entry", verbatim(entry.id)],
    ["Attempts", delivery?.attempts],
  ];
  return html`<${Card} title="Details"><${Facts} rows=${rows} /><//>`;
}

/** @param {{headers: [string, string][]}} props */
export function Headers({ headers }) {
  const rows = headers.map(([name, value]) => [name, verbatim(value) ?? "(empty)"]);
  return html`
    <${Card} title="Headers" aside=${html`<span class="muted">Possible credentials are masked</span>`}>
      <div class="headers"><${Facts} rows=${rows} /></div>
    <//>
  `;
}

/** @param {string | null | undefined} text */
function verbatim(text) {
  return text ? html`<bdi class="id">${text}</bdi>` : null;
}
