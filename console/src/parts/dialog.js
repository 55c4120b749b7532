/** @import { ComponentChildren } from "../../vendor/preact.js" */
import { useLayoutEffect, useRef } from "../../vendor/hooks.js";
import { html } from "../lib/html.js";
import { Shared, useShared } from "../lib/shared.js";

// Held apart from the screens, so that a dialog outlives the button that opened it.
const shown = new Shared(/** @type {ComponentChildren} */ (null));

/** @param {ComponentChildren} dialog */
export function openDialog(dialog) {
  shown.set(dialog);
}

export function closeDialog() {
  shown.set(null);
}

export function DialogHost() {
  return useShared(shown);
}

/**
 * @param {object} props
 * @param {string} props.title
 * @param {boolean} props.isBusy Then Escape does not close it, which would hide the result.
 * @param {ComponentChildren} props.buttons
 * @param {ComponentChildren} props.children
 */
export function Dialog({ title, isBusy, buttons, children }) {
  const dialog = useRef(/** @type {HTMLDialogElement | null} */ (null));

  useLayoutEffect(() => {
    const opener = document.activeElement;
    dialog.current?.showModal();
    addEventListener("hashchange", closeDialog);
    return () => {
      removeEventListener("hashchange", closeDialog);
      queueMicrotask(() =>
        opener?.isConnected && opener instanceof HTMLElement ? opener.focus() : focusHeading(),
      );
    };
  }, []);

  // A new title is a new stage, whose buttons may not include the one that had the focus.
  useLayoutEffect(() => dialog.current?.querySelector("h2")?.focus(), [title]);

  const holdIfBusy = (/** @type {Event} */ event) => isBusy && event.preventDefault();
  return html`
    <dialog ref=${dialog} aria-labelledby="dialog-title" onCancel=${holdIfBusy} onClose=${closeDialog}>
      <h2 id="dialog-title" tabindex="-1">${title}</h2>
      ${children}
      <div class="buttons">${buttons}</div>
    </dialog>
  `;
}

export function focusHeading() {
  const main = /** @type {HTMLElement} */ (document.querySelector("main"));
  const target = main.querySelector("h1") ?? main;
  target.tabIndex = -1;
  target.focus({ preventScroll: true });
}
