import { useEffect, useLayoutEffect, useRef, useState } from "../../vendor/hooks.js";
import { html } from "../lib/html.js";
import { Icon } from "./icon.js";

const TYPING_PAUSE_MS = 250;

/**
 * Reports its text when the typing pauses. The `/` key leads to it.
 * @param {{label: string, placeholder: string, value: string, onChange: (text: string) => void}} props
 */
export function SearchBox({ label, placeholder, value, onChange }) {
  const input = useRef(/** @type {HTMLInputElement | null} */ (null));
  const [text, setText] = useState(value);
  useLayoutEffect(() => setText(value), [value]);

  useLayoutEffect(() => {
    if (text === value) return;
    const timer = setTimeout(() => onChange(text), TYPING_PAUSE_MS);
    return () => clearTimeout(timer);
  }, [text, value]);

  useEffect(() => {
    /** @param {KeyboardEvent} event */
    function focusOnSlash(event) {
      const isTyping = document.activeElement?.closest("input:not([type=checkbox]), select, dialog");
      if (event.key !== "/" || event.ctrlKey || event.metaKey || isTyping) return;
      event.preventDefault();
      input.current?.focus();
    }
    addEventListener("keydown", focusOnSlash);
    return () => removeEventListener("keydown", focusOnSlash);
  }, []);

  return html`
    <div class="search-box">
      <${Icon} name="search" />
      <input
        ref=${input} type="search" aria-label=${label} aria-keyshortcuts="/" placeholder=${placeholder}
        spellcheck=${false} value=${text} onInput=${() => setText(input.current?.value ?? "")}
      />
    </div>
  `;
}
