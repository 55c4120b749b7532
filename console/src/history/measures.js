/** @import { Entry } from "../types.js" */
import { counted, dotted, duration, money } from "../lib/format.js";

/**
 * Those that are known.
 * @param {Entry} entry
 */
export function measuresOf({ status, duration_ms, tokens, cost_usd }) {
  return dotted(
    status !== null && `HTTP ${status}`,
    duration_ms !== null && duration(duration_ms / 1000),
    tokens && counted(tokens, "token"),
    cost_usd && money(cost_usd),
  );
}
