/** @import { Entry } from "../types.js" */
import { isToday, moment, number, spaced } from "../lib/format.js";
import { html } from "../lib/html.js";
import { STEPS } from "../lib/outcomes.js";
import { Badge, Time } from "../parts/basics.js";
import { measuresOf } from "./measures.js";

/** @param {{entries: Entry[], selected: Set<string>, onSelect: (ids: Set<string>) => void}} props */
export function EntryTable({ entries, selected, onSelect }) {
  const areAllSelected = entries.every(({ id }) => selected.has(id));
  const toggleAll = () => onSelect(new Set(areAllSelected ? [] : entries.map(({ id }) => id)));

  /** @param {string} id */
  function toggle(id) {
    const next = new Set(selected);
    if (!next.delete(id)) next.add(id);
    onSelect(next);
  }

  const rows = entries.map(
    (entry) =>
      html`<${Row} key=${entry.id} entry=${entry} isSelected=${selected.has(entry.id)} onToggle=${toggle} />`,
  );
  return html`
    <table class="entries ${entries.every(({ at }) => isToday(at)) ? "" : "dated"}" aria-label="History">
      <thead>
        <tr>
          <th class="select">
            <label>
              <input type="checkbox" checked=${areAllSelected} onChange=${toggleAll}
                indeterminate=${selected.size > 0 && !areAllSelected} />
              <span class="select-all">Select all</span>
            </label>
          </th>
          <th class="when">Time</th>
          <th class="step">Step</th>
          <th class="outcome">Outcome</th>
          <th class="party">Route</th>
          <th class="subject">Event</th>
          <th class="detail">Detail</th>
        </tr>
      </thead>
      <tbody>${rows}</tbody>
    </table>
  `;
}

/** @param {{entry: Entry, isSelected: boolean, onToggle: (id: string) => void}} props */
function Row({ entry, isSelected, onToggle }) {
  const href = `#/history/${entry.id}`;
  const name = `${STEPS[entry.step]} ${spaced(entry.outcome)} at ${moment(entry.at)}`;
  // Whatever event it claimed to be, its path is what went wrong.
  const { event: type, delivery_id } = entry.outcome === "unknown_route" ? {} : entry;

  /** @param {MouseEvent & {target: Element}} event */
  function open(event) {
    const isMeantOtherwise = event.target.closest("a, .select") || getSelection()?.type === "Range";
    if (!isMeantOtherwise) location.hash = href;
  }

  return html`
    <tr class=${isSelected ? "selected" : ""} onClick=${open}>
      <td class="select">
        <label>
          <input type="checkbox" aria-label="Select: ${name}" checked=${isSelected}
            onChange=${() => onToggle(entry.id)} />
        </label>
      </td>
      <td class="when"><a href=${href} aria-label=${name}><${Time} at=${entry.at} /></a></td>
      <td class="step">${STEPS[entry.step]}</td>
      <td class="outcome">
        <${Badge} tone=${entry.class} word=${entry.outcome} />
        ${entry.count > 1 && html`<span class="repeats">×${number(entry.count)}</span>`}
      </td>
      <td class="party">${entry.route ?? entry.client}</td>
      <td class="subject">
        ${type && html`<bdi>${type}</bdi>${" "}`}
        <bdi class="id">${delivery_id ?? entry.path}</bdi>
      </td>
      <td class="detail"><bdi>${entry.cause ?? entry.detail ?? measuresOf(entry)}</bdi></td>
    </tr>
  `;
}
