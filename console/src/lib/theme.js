import { Shared } from "./shared.js";
import { recall, remember } from "./storage.js";

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (prefersDark.matches ? "dark" : "light");

export const theme = new Shared(recall("localStorage", "theme") ?? systemTheme());

export function followTheme() {
  show(theme.value);
  prefersDark.addEventListener("change", () => show(recall("localStorage", "theme") ?? systemTheme()));
}

/** Choosing the system's own theme goes back to following the system. */
export function toggleTheme() {
  const next = theme.value === "dark" ? "light" : "dark";
  remember("localStorage", "theme", next === systemTheme() ? null : next);
  show(next);
}

/** @param {string} name */
function show(name) {
  document.documentElement.dataset.theme = name;
  theme.set(name);
}
