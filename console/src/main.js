import { render } from "../vendor/preact.js";
import { App } from "./app.js";
import { html } from "./lib/html.js";
import { followAddress } from "./lib/location.js";
import { followTheme } from "./lib/theme.js";

followTheme();
followAddress();
render(html`<${App} />`, /** @type {HTMLElement} */ (document.getElementById("app")));
