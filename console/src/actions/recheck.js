/** @import { Entry, Rechecked } from "../types.js" */
/** @import { Action, Plan } from "./confirm.js" */
import { recheck } from "../lib/api.js";
import { counted, spaced } from "../lib/format.js";

const HAD_ALREADY = ["duplicate", "replay"];

const WORDS = {
  verb: "Deliver",
  noun: "refused request",
  effect:
    "Refused requests are verified again under the route's present secret, as of when they came. " +
    "Only those that are now authentic are delivered, and they run the agent as any event does.",
};

/**
 * @param {Entry[]} entries
 * @returns {Action}
 */
export function recheckEntries(entries) {
  const ids = entries.filter((entry) => entry.can_recheck).map(({ id }) => id);
  const others = Array(entries.length - ids.length).fill("it is not a refused request that is kept whole");
  // To the guard, no IDs would mean every request.
  const preview = async () => (ids.length > 0 ? recheck({ ids, route: null, dry_run: true }) : []);
  return { ...WORDS, plan: async () => planOf(await preview(), others) };
}

/**
 * @param {string | null} route `null` for all routes.
 * @returns {Action}
 */
export function recheckRoute(route) {
  return { ...WORDS, plan: async () => planOf(await recheck({ ids: [], route, dry_run: true }), []) };
}

/**
 * @param {Rechecked[]} preview
 * @param {string[]} others Why the rest were not tried.
 * @returns {Plan}
 */
function planOf(preview, others) {
  const deliverable = preview.filter(({ outcome }) => outcome === null);

  async function carryOut() {
    const results = await recheck({ ids: deliverable.map(({ id }) => id), route: null, dry_run: false });
    const leftOut = results
      .filter((request) => !request.delivered || HAD_ALREADY.includes(request.outcome ?? ""))
      .map(reasonOf);
    return { summary: `Delivered ${counted(results.length - leftOut.length, "request")}`, leftOut };
  }

  return {
    count: deliverable.length,
    items: deliverable.map(({ route, delivery_id, id, detail }) => ({
      route,
      name: delivery_id ?? id,
      note: detail ? `now authentic, but ${detail}` : "now authentic",
    })),
    leftOut: [...preview.filter(({ outcome }) => outcome !== null).map(reasonOf), ...others],
    carryOut,
  };
}

/** @param {Rechecked} request */
function reasonOf({ authentic, outcome, detail }) {
  if (HAD_ALREADY.includes(outcome ?? "")) return "the guard has had it already, so it does not run again";
  if (outcome === "no_id") return "it has no ID, and so may have run already; recheck it from the history";
  const what = authentic
    ? `it is authentic, but its outcome is ${spaced(outcome ?? "unknown")}`
    : "it is still not authentic";
  return detail ? `${what} (${detail})` : what;
}
