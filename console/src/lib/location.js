import { Shared } from "./shared.js";
import { adoptToken } from "./token.js";

/** @typedef {{path: string, query: URLSearchParams}} Place */
/** @typedef {Record<string, string | null | undefined>} Parameters */

export const place = new Shared(placeInAddress());

/** @type {Map<string, string>} */
const lastLinks = new Map();

export function followAddress() {
  addEventListener("hashchange", readAddress);
  readAddress();
}

/**
 * @param {string} path
 * @param {Parameters} parameters Those that are empty are left out.
 */
export function link(path, parameters = {}) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(parameters)) {
    if (value) query.set(name, value);
  }
  return query.size > 0 ? `#${path}?${query}` : `#${path}`;
}

/**
 * A link to this screen, with other parameters.
 * @param {Parameters} changes
 */
export function linkWith(changes) {
  return link(place.value.path, { ...Object.fromEntries(place.value.query), ...changes });
}

/**
 * A link back to a screen, with the parameters that it was left with.
 * @param {string} path
 */
export function lastLinkTo(path) {
  return lastLinks.get(path) ?? link(path);
}

/**
 * Adds no step for the Back button, which would otherwise undo a search letter by letter.
 * @param {Parameters} changes
 */
export function setParameters(changes) {
  history.replaceState(null, "", linkWith(changes));
  readAddress();
}

function readAddress() {
  if (location.hash.startsWith("#token=")) {
    adoptToken(location.hash);
    history.replaceState(null, "", "#/");
  }
  place.set(placeInAddress());
  lastLinks.set(place.value.path, location.hash);
}

/** @returns {Place} */
function placeInAddress() {
  const [, path, query] = location.hash.match(/^#([^?]*)\??(.*)$/) ?? [];
  return { path: path || "/", query: new URLSearchParams(query) };
}
