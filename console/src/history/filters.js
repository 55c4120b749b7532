/** @import { Status } from "../types.js" */
import { useLayoutEffect, useRef } from "../../vendor/hooks.js";
import { spaced } from "../lib/format.js";
import { html } from "../lib/html.js";
import { setParameters } from "../lib/location.js";
import { CLASSES, OUTCOMES } from "../lib/outcomes.js";
import { SearchBox } from "../parts/search-box.js";

const PAGE_SIZE = 50;
const NAMES = ["search", "route", "outcome", "since", "until"];

/** @typedef {{currentTarget: HTMLInputElement}} Changed */

/** @param {URLSearchParams} query */
export function isFiltered(query) {
  return NAMES.some((name) => query.has(name));
}

/**
 * What the guard is asked, for the filters in the address.
 * @param {URLSearchParams} query
 */
export function commandFor(query) {
  return {
    search: query.get("search")?.trim() || undefined,
    route: query.get("route") || undefined,
    outcomes: query.get("outcome")?.split(",").filter(Boolean),
    since: timeIn(query, "since"),
    until: timeIn(query, "until"),
    before: query.get("before") || undefined,
    limit: PAGE_SIZE,
  };
}

/** @param {{query: URLSearchParams, status?: Status}} props */
export function Filters({ query, status }) {
  return html`
    <div class="filters" role="search">
      <${SearchBox}
        label="Search the history" placeholder="Search IDs, events, addresses"
        value=${query.get("search") ?? ""}
        onChange=${(/** @type {string} */ text) => setFilter("search", text)}
      />
      <${Select} name="route" label="Route" all="All routes" groups=${partyGroups(status)} query=${query} />
      <${Select} name="outcome" label="Outcome" all="All outcomes" groups=${OUTCOME_GROUPS} query=${query} />
      <${TimeField} name="since" label="Since" query=${query} />
      <${TimeField} name="until" label="Until" query=${query} />
      ${isFiltered(query) && html`<a class="button quiet" href="#/history">Clear</a>`}
    </div>
  `;
}

/** @typedef {[label: string, values: string[]]} Group */

/** @type {Group[]} */
const OUTCOME_GROUPS = [
  ["By class", Object.keys(CLASSES)],
  ...Object.entries(OUTCOMES).map(
    ([label, meanings]) =>
      /** @type {Group} */ ([label, Object.keys(meanings).filter((word) => !(word in CLASSES))]),
  ),
];

/** @type {(status?: Status) => Group[]} */
const partyGroups = (status) => [
  ["Routes", status?.routes.map(({ name }) => name) ?? []],
  ["API clients", status?.clients ?? []],
];

/** @param {{name: string, label: string, all: string, groups: Group[], query: URLSearchParams}} props */
function Select({ name, label, all, groups, query }) {
  const value = query.get(name) ?? "";
  // A link may name several outcomes, or a route that has been removed.
  const isListed = value === "" || groups.some(([, values]) => values.includes(value));
  const option = (/** @type {string} */ value) =>
    html`<option value=${value}>${name === "outcome" ? spaced(value).replaceAll(",", ", ") : value}</option>`;
  const group = (/** @type {Group} */ [label, values]) =>
    values.length > 0 && html`<optgroup label=${label}>${values.map(option)}</optgroup>`;
  const onChange = (/** @type {Changed} */ event) => setFilter(name, event.currentTarget.value);
  return html`
    <select aria-label=${label} value=${value} onChange=${onChange}>
      <option value="">${all}</option>
      ${!isListed && option(value)}
      ${groups.map(group)}
    </select>
  `;
}

/**
 * It shows local time. The address holds UTC, so that a link means the same to everyone.
 * @param {{name: string, label: string, query: URLSearchParams}} props
 */
function TimeField({ name, label, query }) {
  const time = timeIn(query, name);
  const input = useRef(/** @type {HTMLInputElement | null} */ (null));
  // Not bound as `value`, since each poll's render would then wipe a date that is half typed.
  useLayoutEffect(() => {
    const text = time === undefined ? "" : localTime(time);
    if (input.current && input.current.value !== text) input.current.value = text;
  }, [time]);

  function onChange() {
    const chosen = new Date(input.current?.value ?? "");
    setFilter(name, Number.isNaN(chosen.getTime()) ? "" : chosen.toISOString());
  }

  return html`
    <label class="time-field">
      <span>${label}</span>
      <input ref=${input} type="datetime-local" max="9999-12-31T23:59" onChange=${onChange} />
    </label>
  `;
}

/** @type {(name: string, value: string) => void} */
const setFilter = (name, value) => setParameters({ [name]: value, before: null });

/**
 * @param {URLSearchParams} query
 * @param {string} name
 */
function timeIn(query, name) {
  const time = Date.parse(query.get(name) ?? "");
  return Number.isNaN(time) ? undefined : time;
}

/** @param {number} time */
function localTime(time) {
  const shifted = new Date(time - new Date(time).getTimezoneOffset() * 60_000);
  return shifted.toJSON()?.slice(0, "YYYY-MM-DDTHH:MM".length) ?? "";
}
