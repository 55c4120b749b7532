/** @import { Finding } from "../types.js" */
import { useEffect } from "../../vendor/hooks.js";
import { getDoctor } from "../lib/api.js";
import { minute } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Shared, useShared } from "../lib/shared.js";
import { Badge, Button, Card, Prose } from "../parts/basics.js";
import { Failure } from "../parts/states.js";

/** @typedef {{findings?: Finding[], error?: unknown, at?: number, isBusy?: boolean}} Examination */

/** The doctor is slow, so its findings are kept for this long, also while another screen is shown. */
const FRESH_MS = 5 * 60_000;

const latest = new Shared(/** @type {Examination} */ ({}));

export function useExamination() {
  const examination = useShared(latest);
  const isStale = Date.now() - (examination.at ?? 0) > FRESH_MS;
  useEffect(() => {
    if (isStale) examine();
  }, [isStale]);
  return examination;
}

async function examine() {
  if (latest.value.isBusy) return;
  latest.set({ ...latest.value, isBusy: true });
  try {
    latest.set({ findings: (await getDoctor()).findings, at: Date.now() });
  } catch (error) {
    latest.set({ error });
  }
}

/** @param {{examination: Examination}} props */
export function Doctor({ examination: { findings, error, at, isBusy } }) {
  const aside = html`
    <div class="buttons">
      ${at && html`<span class="muted">Checked at ${minute(at)}</span>`}
      <${Button} icon="retry" kind="small" aria-disabled=${isBusy} onClick=${examine}>
        ${isBusy ? "Checking…" : "Check again"}
      <//>
    </div>
  `;
  return html`
    <${Card} title="Doctor" aside=${aside}>
      ${error && html`<${Failure} error=${error} />`}
      ${
        !findings &&
        !error &&
        html`<p class="muted">Checking the configuration against Hermes and this machine…</p>`
      }
      ${findings?.length === 0 && html`<p class="dot ok">The doctor found nothing to mend.</p>`}
      ${findings && findings.length > 0 && html`<ul class="findings">${findings.map(row)}</ul>`}
    <//>
  `;
}

/** @param {Finding} finding */
function row({ severity, what, fix }) {
  return html`
    <li>
      <${Badge} tone=${severity === "problem" ? "failed" : "refused"} word=${severity} />
      <div>
        <p><${Prose} text=${what} /></p>
        <p class="muted">Fix: <${Prose} text=${fix} /></p>
      </div>
    </li>
  `;
}
