/** @import { Change, Selection } from "../lib/api.js" */
/** @import { Changed } from "../types.js" */
/** @import { Action, Plan } from "./confirm.js" */
import { ApiError, changeAll } from "../lib/api.js";
import { counted, dotted, number, sum } from "../lib/format.js";

/** @typedef {{route: string | null, guard_id: string | null, outcome?: string}} Subject An entry, or a delivery. */

const RESCUED = ["filtered", "parked", "held"];

const CHANGES = {
  Retry: {
    noun: "event",
    done: "Queued",
    effect:
      "Each goes to the back of its queue, and then to Hermes. One that has run before runs again, " +
      "and may repeat what its tools did.",
  },
  Stop: {
    noun: "run",
    done: "Stopping",
    isDestructive: true,
    effect:
      "The agent is interrupted, along with any command that it is running, and posts nothing. " +
      "What its tools have done is not undone.",
  },
  Forget: {
    noun: "event",
    done: "Forgot",
    isDestructive: true,
    effect:
      "This erases the payload, the agent's answer and the guard's memory of each event, and cannot be " +
      "undone. A redelivery then runs as a new event, and so would a replay.",
  },
};

/**
 * @param {Change} change
 * @param {Subject[]} subjects
 * @returns {Action}
 */
export function changeEvents(change, subjects) {
  return { verb: change, ...CHANGES[change], plan: () => planEach(change, subjects) };
}

/**
 * @param {string | null} route `null` for all routes.
 * @returns {Action}
 */
export function retryParked(route) {
  async function plan() {
    const preview = await changeAll("Retry", { route, states: ["parked"] }, { dry_run: true });
    // By ID, so that an event that is parked after the question is left alone.
    const selections = preview.deliveries.map((shown) => ({
      route: shown.route,
      ids: [shown.guard_id],
      states: ["parked"],
    }));
    const unlisted = preview.count - selections.length;
    const skipped =
      unlisted > 0 ? { ...preview.skipped, "too many for one go; retry again": unlisted } : preview.skipped;
    return planOf("Retry", [{ ...preview, count: selections.length, skipped }], selections);
  }
  return { verb: "Retry", ...CHANGES.Retry, noun: "parked event", plan };
}

/**
 * Asks of each event apart, since one that has expired would fail a command for them all.
 * @param {Change} change
 * @param {Subject[]} subjects
 */
async function planEach(change, subjects) {
  const previews = [];
  const selections = [];
  // Several entries of the history may be steps of one event.
  const events = new Map(subjects.map((subject) => [subject.guard_id ?? subject, subject]));
  for (const { route, guard_id, outcome } of events.values()) {
    if (!route || !guard_id) {
      previews.push(skipped("not an event that the guard has a record of"));
      continue;
    }
    // Such a row stays in the history after its event was saved, and choosing it is no wish for a second run.
    const isRescue = change === "Retry" && !!outcome && RESCUED.includes(outcome);
    const selection = { route, ids: [guard_id], states: isRescue ? [outcome] : [] };
    const preview = await changeOrSkip(change, selection, { dry_run: true });
    const hasMovedOn = preview.count === 0 && Object.keys(preview.skipped).length === 0;
    previews.push(hasMovedOn ? skipped(`it is no longer ${outcome}`) : preview);
    if (preview.count > 0) selections.push(selection);
  }
  // The guard's IDs sort by time, and a queue should get its events in the order that they came.
  selections.sort((a, b) => (String(a.ids) < String(b.ids) ? -1 : 1));
  return planOf(change, previews, selections);
}

/**
 * @param {Change} change
 * @param {Changed[]} previews
 * @param {Selection[]} selections
 * @returns {Plan}
 */
function planOf(change, previews, selections) {
  const { noun, done } = CHANGES[change];
  const items = previews
    .flatMap(({ deliveries }) => deliveries)
    .map(({ route, id, guard_id, event, state, run }) => ({
      route,
      name: id ?? guard_id,
      note: dotted(event, state === "delivered" && run ? run.state : state),
    }));

  async function carryOut() {
    const results = [];
    for (const selection of selections)
      results.push(await changeOrSkip(change, selection, { dry_run: false }));
    const { count, leftOut } = total(results);
    return { summary: `${done} ${counted(count, noun)}`, leftOut };
  }

  const unrun = previews
    .flatMap(({ deliveries }) => deliveries)
    .filter(({ state }) => state === "waiting" || state === "parked");
  const warning = `${number(unrun.length)} of these will never be done, though the sender was told that the guard has them.`;
  return {
    ...total(previews),
    items,
    carryOut,
    warning: change === "Forget" && unrun.length > 0 ? warning : null,
  };
}

/** @type {typeof changeAll} */
async function changeOrSkip(change, selection, options) {
  try {
    return await changeAll(change, selection, options);
  } catch (error) {
    if (!(error instanceof ApiError) || error.kind !== "command" || !selection.ids) throw error;
    const isGone = error.message.includes("remembers no delivery");
    return skipped(isGone ? "it has expired, or was forgotten" : error.message);
  }
}

/** @type {(why: string) => Changed} */
const skipped = (why) => ({ count: 0, deliveries: [], skipped: { [why]: 1 } });

/** @param {Changed[]} reports */
function total(reports) {
  const reasons = reports.flatMap((report) => Object.entries(report.skipped));
  return {
    count: sum(reports.map(({ count }) => count)),
    leftOut: reasons.flatMap(([why, count]) => Array(count).fill(why)),
  };
}
