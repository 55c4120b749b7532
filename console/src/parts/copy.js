import { html } from "../lib/html.js";
import { Button } from "./basics.js";
import { toast } from "./toast.js";

/** @param {{text: string, what: string}} props */
export function CopyButton({ text, what }) {
  async function copy() {
    try {
      await navigator.clipboard.writeText(text);
      toast(`Copied ${what}.`);
    } catch {
      toast("The browser does not allow copying here. Select the text instead.");
    }
  }
  return html`<${Button} icon="copy" kind="small" aria-label="Copy ${what}" onClick=${copy}>Copy<//>`;
}
