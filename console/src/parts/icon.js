import { html } from "../lib/html.js";

const RING = "M21 12a9 9 0 1 1-18 0 9 9 0 0 1 18 0";

const PATHS = {
  alert: "M12 4 2.8 20h18.4zM12 10v4.5M12 17.2v.1",
  back: "M19 12H5m6-6-6 6 6 6",
  check: "m5 12.5 4.5 4.5L19 7.5",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  forget: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  inbox: "M3 13l3-8h12l3 8v6H3zm0 0h5l1.5 3h5l1.5-3h5",
  info: `${RING}M12 11v5M12 8v.1`,
  lock: "M5 11h14v9H5zm3 0V8a4 4 0 0 1 8 0v3",
  moon: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5",
  pause: "M9 5v14M15 5v14",
  play: "M7 5v14l12-7z",
  power: "M12 3v8M6.5 6.5a8 8 0 1 0 11 0",
  recheck: "M12 3 5 6v6c0 4 3 7.5 7 9 4-1.5 7-5 7-9V6zm-3 9 2 2 4-4",
  retry: "M4 5v5h5M4.5 10A8 8 0 1 1 4.6 15",
  search: "M17 10.5a6.5 6.5 0 1 1-13 0 6.5 6.5 0 0 1 13 0M15.5 15.5 20 20",
  send: "M21 3 3 10l7.5 3.5L14 21zM10.5 13.5 21 3",
  stop: `${RING}M9.5 9.5h5v5h-5z`,
  sun: "M16 12a4 4 0 1 1-8 0 4 4 0 0 1 8 0M12 2v2m0 16v2M2 12h2m16 0h2M5 5l1.5 1.5m11 11L19 19M5 19l1.5-1.5m11-11L19 5",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {{name: IconName}} props */
export function Icon({ name }) {
  return html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true"><path d=${PATHS[name]} /></svg>`;
}
