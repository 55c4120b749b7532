/** @import { Changed, Delivery, Finding, Page, Rechecked, Route } from "../types.js" */
/** @import { Status, Story, Tested, Traffic } from "../types.js" */
import { token } from "./token.js";

/** @typedef {"token" | "origin" | "command" | "guard" | "console"} Fault */
/** @typedef {{route: string | null, ids?: string[], states?: string[], runs?: string[]}} Selection */
/** @typedef {"Retry" | "Stop" | "Forget"} Change */

/** @type {Record<number, Fault>} */
const FAULTS = { 401: "token", 403: "origin", 503: "guard" };

export class ApiError extends Error {
  /**
   * @param {Fault} kind
   * @param {string} message
   */
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

/**
 * Its timeout is short, since this is how the page learns of a dead tunnel.
 * @type {() => Promise<Status>}
 */
export const getStatus = () => send("Status", 15_000);

/** @type {() => Promise<{findings: Finding[]}>} */
export const getDoctor = () => send("Doctor");

/** @type {() => Promise<Route[]>} */
export const getRoutes = () => send("Routes");

/** @type {(query: object) => Promise<Page>} */
export const getHistory = (query) => send({ Store: { History: query } });

/** @type {(id: string) => Promise<Story>} */
export const getStory = (id) => send({ Store: { Story: { id } } });

/** @type {(since: number, buckets: number) => Promise<Traffic>} */
export const getTraffic = (since, buckets) => send({ Store: { Traffic: { since, buckets } } });

/** @type {(selection: Selection, limit: number) => Promise<Delivery[]>} */
export const getDeliveries = (selection, limit) =>
  send({ Store: { List: { selection: complete(selection), limit } } });

/** @type {(action: Change, selection: Selection, options: {dry_run: boolean}) => Promise<Changed>} */
export const changeAll = (action, selection, options) =>
  send({ Store: { ChangeAll: { action, selection: complete(selection), ...options } } });

/** @type {(route: string | null, paused: boolean) => Promise<string[]>} */
export const setPaused = (route, paused) => send({ Store: { Pause: { route, paused } } });

/** @type {(which: {ids: string[], route: string | null, dry_run: boolean}) => Promise<Rechecked[]>} */
export const recheck = (which) => send({ Recheck: which });

/** @type {(event: {route: string, body: string, event: string | null}) => Promise<Tested>} */
export const sendTest = (event) => send({ Test: event });

/** @param {Selection} selection */
function complete(selection) {
  return { ids: [], states: [], runs: [], since: null, until: null, ...selection };
}

/**
 * @param {unknown} command
 * @returns {Promise<any>}
 */
async function send(command, timeoutMs = 300_000) {
  if (token.value === null) throw new ApiError("token", "There is no token.");
  let response;
  let reply;
  try {
    response = await fetch("/api", {
      method: "POST",
      headers: { Authorization: `Bearer ${token.value}`, "Content-Type": "application/json" },
      body: JSON.stringify(command),
      signal: AbortSignal.timeout(timeoutMs),
    });
    reply = await response.json();
  } catch {
    throw new ApiError("console", "The console did not answer.");
  }
  if (!response.ok) throw new ApiError(FAULTS[response.status] ?? "command", reply.error);
  return reply;
}
