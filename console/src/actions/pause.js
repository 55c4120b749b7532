/** @import { Queue } from "../types.js" */
/** @import { Action } from "./confirm.js" */
import { setPaused } from "../lib/api.js";
import { counted, number } from "../lib/format.js";

const PAUSE = {
  verb: "Pause",
  effect:
    "Events are still taken and stored, but none goes to Hermes until you resume. Runs in progress go on. " +
    "A pause lasts over restarts, and an event that waits past max_age is parked.",
};

const RESUME = {
  verb: "Resume",
  effect: "The waiting events go to Hermes, in the order that they came and at their route's rate.",
};

/**
 * @param {Queue[]} queues
 * @param {boolean} paused What they are to be.
 * @returns {Action}
 */
export function pauseQueues(queues, paused) {
  const changing = queues.filter((queue) => queue.paused !== paused);
  const items = changing.map(({ route, waiting }) => ({ route, note: `${number(waiting)} waiting` }));

  async function carryOut() {
    for (const { route } of changing) await setPaused(route, paused);
    return { summary: `${paused ? "Paused" : "Resumed"} ${counted(changing.length, "queue")}`, leftOut: [] };
  }

  return {
    ...(paused ? PAUSE : RESUME),
    noun: "queue",
    plan: async () => ({ count: changing.length, items, leftOut: [], carryOut }),
  };
}
