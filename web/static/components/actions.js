// Buttons that run an asynchronous action and report its result.

import { useState } from "preact/hooks";
import { formatError } from "../format.js";
import { isReadOnly } from "../state/session.js";
import { requestConfirmation } from "./dialog.js";
import { html } from "./html.js";
import { showNotification } from "./notification.js";

/** @typedef {() => Promise<string | void>} Action Resolves to the text of its success notification. */

/**
 * @param {Action} action
 * @param {(message: string) => void} showError
 */
export async function runAction(action, showError = (message) => showNotification(message, "danger")) {
  try {
    showNotification(await action());
  } catch (error) {
    showError(formatError(error));
  }
}

/**
 * With `question`, the user must confirm first. Unless `isMutation` is false, it needs the right to teach.
 * @param {{
 *   action: Action,
 *   question?: import("./dialog.js").Question,
 *   isMutation?: boolean,
 *   disabled?: boolean,
 *   children: Children,
 * }} props
 */
export function ActionButton({ action, question, isMutation = true, disabled = false, children, ...attributes }) {
  const [isBusy, setBusy] = useState(false);
  async function handleClick() {
    if (isBusy || (question && !(await requestConfirmation(question)))) return;
    setBusy(true);
    await runAction(action);
    setBusy(false);
  }
  const isDisabled = disabled || (isMutation && isReadOnly.value);
  return html`
    <button type="button" disabled=${isDisabled} aria-busy=${isBusy} onClick=${handleClick} ...${attributes}>
      ${children}
    </button>
  `;
}
