import htm from "../../vendor/htm.js";
import { h } from "../../vendor/preact.js";
import { reveal } from "./reveal.js";

/** Markup. Every text in it passes through `reveal`, so that no screen can forget to do that. */
export const html = htm.bind((type, props, ...children) => h(type, props, ...children.map(revealAll)));

/**
 * @param {any} child
 * @returns {any}
 */
function revealAll(child) {
  if (Array.isArray(child)) return child.map(revealAll);
  return typeof child === "string" ? reveal(child) : child;
}
