/** @import { Run } from "../types.js" */
import { dotted, duration, money, number, spaced } from "../lib/format.js";
import { html } from "../lib/html.js";
import { meaning } from "../lib/outcomes.js";
import { Card, Facts, TextBlock } from "../parts/basics.js";
import { CopyButton } from "../parts/copy.js";

const TARGETS = {
  sent: "Answer sent",
  failed: "Sending the answer failed",
  unknown: "Not known",
  none: null,
};

/** @param {{run: Run}} props */
export function RunCard({ run }) {
  const tools = Object.entries(run.tools ?? {}).map(([name, calls]) => `${name} ×${number(calls)}`);
  const rows = [
    ["Reason", dotted(run.reason && spaced(run.reason), run.detail)],
    ["Duration", run.duration_seconds !== null && duration(run.duration_seconds)],
    ["Model", run.model],
    ["Tokens", run.tokens !== null && number(run.tokens)],
    ["Cost", run.cost_usd !== null && money(run.cost_usd)],
    ["Tools", run.tools && (tools.join(", ") || "None")],
    ["Retries", run.retries || null],
    ["Target", run.target && TARGETS[run.target]],
    ["Callback", run.callback],
  ];
  const copy = run.answer && html`<${CopyButton} text=${run.answer} what="the answer" />`;
  return html`
    <${Card} title="Agent run" aside=${copy}>
      ${
        run.answer
          ? html`<${TextBlock} label="The agent's answer" kind="answer">${run.answer}<//>`
          : html`<p class="muted">${whyNoAnswer(run)}</p>`
      }
      ${run.answer_truncated && html`<p class="caption">Only the start of the answer is kept.</p>`}
      ${run.error && html`<${TextBlock} label="Hermes's error">${run.error}<//>`}
      <div class="tiles"><${Facts} rows=${rows} /></div>
    <//>
  `;
}

/** @param {Run} run */
function whyNoAnswer({ state, final }) {
  if (state === "running") return "The agent is at work. Its answer will show here.";
  if (state === "succeeded") return "The answer is no longer kept.";
  return `${meaning({ step: "run", outcome: state })}${final ? "" : " The guard will run the event again."}`;
}
