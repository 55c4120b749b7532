/** @import { ComponentChildren } from "../../vendor/preact.js" */
/** @import { IconName } from "./icon.js" */
import { useId } from "../../vendor/hooks.js";
import { moment, spaced } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Icon } from "./icon.js";

/** @typedef {"ok" | "skipped" | "refused" | "failed" | "active"} Tone */

/** @param {{title: string, aside?: ComponentChildren, children: ComponentChildren}} props */
export function Card({ title, aside, children }) {
  const id = useId();
  return html`
    <section class="card" aria-labelledby=${id}>
      <header><h2 id=${id}>${title}</h2>${aside}</header>
      ${children}
    </section>
  `;
}

/** @param {{icon?: IconName, kind?: string, children: ComponentChildren}} props */
export function Button({ icon, kind = "", children, ...rest }) {
  return html`
    <button type="button" class="button ${kind}" ...${rest}>
      ${icon && html`<${Icon} name=${icon} />`}${children}
    </button>
  `;
}

/** @param {{label: string, options: string[], value: string, onChange: (value: string) => void}} props */
export function Choice({ label, options, value, onChange }) {
  const button = (/** @type {string} */ option) => html`
    <button type="button" aria-pressed=${option === value} onClick=${() => onChange(option)}>${option}</button>
  `;
  return html`<div class="choice" role="group" aria-label=${label}>${options.map(button)}</div>`;
}

/** @param {{tone: Tone, word: string}} props */
export function Badge({ tone, word }) {
  return html`<span class="badge ${tone}">${spaced(word)}</span>`;
}

/** @param {{at: string}} props */
export function Time({ at }) {
  return html`<time datetime=${at} title=${at}>${moment(at)}</time>`;
}

/**
 * Rows whose value is not known are left out.
 * @param {{rows: [string, ComponentChildren][]}} props
 */
export function Facts({ rows }) {
  const known = rows.filter(([, value]) => value || value === 0);
  return html`
    <dl class="facts">${known.map(([name, value]) => html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}</dl>
  `;
}

/**
 * The guard's own words, in which backticks mark code.
 * @param {{text: string}} props
 */
export function Prose({ text }) {
  const parts = text.split(/`([^`]+)`/);
  return html`${parts.map((part, index) => (index % 2 ? html`<code>${part}</code>` : part))}`;
}

/**
 * It can take the focus, so that a keyboard can scroll it.
 * @param {{label: string, kind?: string, children: ComponentChildren}} props
 */
export function TextBlock({ label, kind = "", children }) {
  return html`<pre class="text-block ${kind}" tabindex="0" role="group" aria-label=${label}>${children}</pre>`;
}
