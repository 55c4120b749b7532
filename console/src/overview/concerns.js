/** @import { Concern, Status } from "../types.js" */
import { moment } from "../lib/format.js";

/**
 * The concerns that the guard notifies of, and the faults that it only reports in its status.
 * @param {Status} status
 * @returns {Concern[]}
 */
export function concernsOf(status) {
  const concerns = [...status.concerns];
  if (!status.last_reload_ok) {
    concerns.push({
      key: "reload",
      text: "The last reload failed, so the guard still runs its earlier configuration",
      fix: "Run `hermes-guard check` to see why, and then `hermes-guard reload`.",
    });
  }
  if (status.history_error) {
    concerns.push({ key: "history", text: "The history is not being recorded", fix: status.history_error });
  }
  if (status.store_lost_at) {
    concerns.push({
      key: "store_lost",
      text: `The store was found to have lost its records (${moment(status.store_lost_at)})`,
      fix: "Waiting events from before then are gone, and redeliveries of earlier events run again.",
    });
  }
  for (const [index, error] of status.hermes_home_errors.entries()) {
    concerns.push({ key: `home:${index}`, text: "Part of Hermes's home cannot be used", fix: error });
  }
  return concerns;
}
