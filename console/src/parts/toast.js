import { html } from "../lib/html.js";
import { Shared, useShared } from "../lib/shared.js";

const SHOWN_MS = 5000;

const message = new Shared("");
let timer = 0;

/** @param {string} text */
export function toast(text) {
  message.set(text);
  clearTimeout(timer);
  timer = setTimeout(() => message.set(""), SHOWN_MS);
}

/** Always in the page, since a screen reader announces only changes to a region that it knows. */
export function Toast() {
  const text = useShared(message);
  return html`<div class="toast" role="status">${text && html`<p>${text}</p>`}</div>`;
}
