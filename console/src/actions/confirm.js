/** @import { ComponentChildren } from "../../vendor/preact.js" */
import { useEffect, useRef, useState } from "../../vendor/hooks.js";
import { counted, dotted, number } from "../lib/format.js";
import { html } from "../lib/html.js";
import { refresh } from "../lib/polling.js";
import { Button } from "../parts/basics.js";
import { closeDialog, Dialog, openDialog } from "../parts/dialog.js";
import { Failure, Loading, Notice } from "../parts/states.js";
import { toast } from "../parts/toast.js";

/**
 * @typedef {object} Action
 * @property {string} verb
 * @property {string} noun What it acts on, in the singular.
 * @property {string} effect
 * @property {boolean} [isDestructive]
 * @property {() => Promise<Plan>} plan Changes nothing.
 *
 * @typedef {object} Plan
 * @property {number} count
 * @property {Item[]} items The first of them.
 * @property {string[]} leftOut The reason for each that it would leave as it is.
 * @property {string | null} [warning]
 * @property {() => Promise<Result>} carryOut
 *
 * @typedef {object} Result
 * @property {string} summary
 * @property {string[]} leftOut
 *
 * @typedef {{route: string, name?: string | null, note?: ComponentChildren}} Item
 */

/**
 * Says what an action would do, and does it if the operator agrees.
 * @param {Action} action
 * @param {() => void} [onDone]
 */
export function confirm(action, onDone) {
  openDialog(html`<${Confirmation} action=${action} onDone=${onDone} />`);
}

/** @param {{action: Action, onDone?: () => void}} props */
function Confirmation({ action, onDone }) {
  const [plan, setPlan] = useState(/** @type {Plan | null} */ (null));
  const [result, setResult] = useState(/** @type {Result | null} */ (null));
  const [error, setError] = useState(/** @type {unknown} */ (null));
  const [isBusy, setBusy] = useState(false);
  // A browser lets a second Escape, or Back, close it while it is busy.
  const isOpen = useRef(true);
  useEffect(
    () => () => {
      isOpen.current = false;
    },
    [],
  );
  useEffect(() => void action.plan().then(setPlan, setError), []);

  async function carryOut() {
    if (!plan || isBusy) return;
    setBusy(true);
    await plan.carryOut().then(finish, fail);
    setBusy(false);
    refresh();
  }

  /** @param {Result} result */
  function finish(result) {
    onDone?.();
    if (isOpen.current && result.leftOut.length > 0) return setResult(result);
    if (isOpen.current) closeDialog();
    toast(dotted(result.summary, result.leftOut.length > 0 && `${number(result.leftOut.length)} left out`));
  }

  /** @param {Error} error */
  function fail(error) {
    if (isOpen.current) setError(error);
    else toast(`${action.verb} failed: ${error.message}`);
  }

  const close = html`<${Button} onClick=${closeDialog}>Close<//>`;
  if (result) {
    return html`
      <${Dialog} title=${result.summary} buttons=${close}><${LeftOut} reasons=${result.leftOut} /><//>
    `;
  }

  // After a failure, part of the plan may have been carried out, so it is not offered again.
  const canGoOn = plan && plan.count > 0 && !error;
  const choices = html`
    <${Button} onClick=${closeDialog} disabled=${isBusy}>Cancel<//>
    <${Button} kind=${action.isDestructive ? "danger" : "primary"} aria-disabled=${isBusy} onClick=${carryOut}>
      ${isBusy ? "Working…" : action.verb}
    <//>
  `;
  return html`
    <${Dialog} title=${titleOf(action, plan)} isBusy=${isBusy} buttons=${canGoOn ? choices : close}>
      <p>${action.effect}</p>
      ${plan?.warning && html`<${Notice} tone="refused"><p>${plan.warning}</p><//>`}
      ${!plan && !error && html`<${Loading} />`}
      ${
        plan &&
        html`<${Items} items=${plan.items} count=${plan.count} /><${LeftOut} reasons=${plan.leftOut} />`
      }
      ${error && html`<${Failure} error=${error} />`}
    <//>
  `;
}

/**
 * @param {Action} action
 * @param {Plan | null} plan
 */
function titleOf({ verb, noun }, plan) {
  if (!plan) return verb;
  if (plan.count === 0) return `There is no ${noun} to ${verb.toLowerCase()}`;
  return `${verb} ${counted(plan.count, noun)}?`;
}

/** @param {{items: Item[], count: number}} props */
function Items({ items, count }) {
  if (count === 0) return null;
  const row = (/** @type {Item} */ { route, name, note }) => html`
    <li><strong>${route}</strong><bdi class="id clipped">${name}</bdi><span class="muted">${note}</span></li>
  `;
  return html`
    <ul class="items" tabindex="0" aria-label="What this applies to">
      ${items.map(row)}
      ${count > items.length && html`<li class="muted">and ${number(count - items.length)} more</li>`}
    </ul>
  `;
}

/** @param {{reasons: string[]}} props */
function LeftOut({ reasons }) {
  if (reasons.length === 0) return null;
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const reason of reasons) counts.set(reason, (counts.get(reason) ?? 0) + 1);
  const lines = [...counts].map(
    ([reason, count]) => html`<p>${number(count)} left out: <bdi>${reason}</bdi></p>`,
  );
  return html`<${Notice} tone="skipped">${lines}<//>`;
}
