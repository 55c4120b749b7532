/** @import { ApiError } from "../lib/api.js" */
/** @import { Status } from "../types.js" */
import { counted } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useShared } from "../lib/shared.js";
import { theme, toggleTheme } from "../lib/theme.js";
import { concernsOf } from "../overview/concerns.js";
import { Badge, Button } from "../parts/basics.js";

const TABS = { "/": "Overview", "/history": "History", "/routes": "Routes" };

/** @param {{path: string, status?: Status, error?: ApiError, isLocked: boolean}} props */
export function TopBar({ path, status, error, isLocked }) {
  const isDark = useShared(theme) === "dark";
  const section = `/${path.split("/")[1] ?? ""}`;
  const tabs = Object.entries(TABS).map(
    ([to, name]) => html`<a href="#${to}" aria-current=${to === section ? "page" : undefined}>${name}</a>`,
  );
  return html`
    <header class="top-bar">
      <span class="brand"><img src="/src/logo.svg" alt="" width="24" height="24" />hermes-guard</span>
      ${!isLocked && html`<nav aria-label="Screens">${tabs}</nav>`}
      <div class="top-bar-end">
        ${!isLocked && html`<${Pulse} status=${status} error=${error} />`}
        <${Button}
          icon=${isDark ? "sun" : "moon"} kind="quiet" onClick=${toggleTheme}
          aria-label="Switch to the ${isDark ? "light" : "dark"} theme"
        />
      </div>
    </header>
  `;
}

/** @param {{status?: Status, error?: ApiError}} props */
function Pulse({ status, error }) {
  if (error)
    return html`<${Badge} tone="failed" word=${error.kind === "guard" ? "Stopped" : "No contact"} />`;
  if (!status) return null;
  const { length } = concernsOf(status);
  if (length === 0) return html`<${Badge} tone="ok" word="Running" />`;
  return html`<a class="badge refused" href="#/">${counted(length, "concern")}</a>`;
}
