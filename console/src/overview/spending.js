/** @import { Budget, Status, Traffic } from "../types.js" */
/** @import { Period } from "./traffic.js" */
import { compact, counted, dotted, moment, money } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Card, Prose } from "../parts/basics.js";
import { Notice } from "../parts/states.js";

const NEARLY_SPENT = 0.8;

/** @param {{runs: Status["runs"], traffic?: Traffic, period: Period}} props */
export function Spending({ runs: { budgets, unenforced }, traffic, period }) {
  return html`
    <${Card} title="Tokens and cost" aside=${traffic && html`<span class="muted">in ${period.words}</span>`}>
      ${
        traffic &&
        html`
          <div class="figures">
            <p class="figure"><span>Tokens</span><strong>${compact(traffic.tokens)}</strong></p>
            <p class="figure"><span>Estimated cost</span><strong>${money(traffic.cost_usd)}</strong></p>
          </div>
        `
      }
      ${budgets.map(budgetRow)}
      ${
        budgets.length === 0 &&
        html`
          <p class="muted">
            No budget is set. Under <code>[runs]</code>, <code>budget = ["10 usd/day"]</code> would be one.
          </p>
        `
      }
      ${unenforced.map((text) => html`<${Notice} tone="refused"><p><${Prose} text=${text} /></p><//>`)}
    <//>
  `;
}

/** @param {Budget} budget */
function budgetRow({ route, budget, limit, used, spent_until, unpriced_runs }) {
  const name = dotted(route ?? "All routes", budget);
  const amount = budget.includes("usd") ? money : compact;
  const tone = spent_until ? "failed" : used >= limit * NEARLY_SPENT ? "refused" : "active";
  const note = dotted(
    spent_until && `Spent until ${moment(spent_until)}`,
    unpriced_runs > 0 && `Leaves out ${counted(unpriced_runs, "run")} with no price`,
  );
  return html`
    <div class="budget" key=${name}>
      <span>${name}</span>
      <span class="muted">${amount(used)} of ${amount(limit)}</span>
      <progress class=${tone} aria-label=${name} value=${used} max=${limit} />
      ${note && html`<p class="caption">${note}</p>`}
    </div>
  `;
}
