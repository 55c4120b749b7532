/** @import { ApiError } from "../lib/api.js" */
import { html } from "../lib/html.js";
import { Prose } from "../parts/basics.js";
import { Empty, Notice } from "../parts/states.js";

/** @param {{error: ApiError, isWholePage?: boolean}} props */
export function Outage({ error, isWholePage }) {
  const { title, advice } = explain(error);
  const text = html`<p><${Prose} text=${advice} /></p>`;
  return isWholePage
    ? html`<div role="alert"><${Empty} icon="power" title=${title} isWholePage>${text}<//></div>`
    : html`<${Notice} tone="failed" role="alert"><strong>${title}</strong>${text}<//>`;
}

/** @param {ApiError} error */
function explain({ kind, message }) {
  switch (kind) {
    case "guard":
      return {
        title: "The guard is not running",
        advice: "It takes no events until you start it, as with `hermes-guard run`. This page will notice.",
      };
    case "console":
      return {
        title: "The console is not answering",
        advice:
          "Its process has ended, or your tunnel to it has closed. The guard does not depend on it. " +
          "Reopen the tunnel, or run `hermes-guard console` and open its new link.",
      };
    default:
      return { title: "The guard cannot say how it is", advice: message };
  }
}
