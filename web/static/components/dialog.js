// Modal dialogs, and the confirmation that precedes a destructive action.

import { signal } from "@preact/signals";
import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { html } from "./html.js";

/** @typedef {{title: string, text: string, confirmLabel: string}} Question */

const pendingQuestion = signal(/** @type {(Question & {resolve: (answer: boolean) => void}) | null} */ (null));

addEventListener("popstate", () => {
  pendingQuestion.value?.resolve(false);
  pendingQuestion.value = null;
});

/**
 * Open while it is mounted. Escape calls `onClose`.
 * @param {{title: string, onClose: () => void, children: Children}} props
 */
export function Dialog({ title, onClose, children }) {
  const [dialogRef, titleId] = [useRef(/** @type {HTMLDialogElement | null} */ (null)), useId()];
  useLayoutEffect(() => {
    const dialog = dialogRef.current;
    dialog?.showModal();
    return () => dialog?.close(); // This returns the focus to the element that opened the dialog.
  }, []);
  return html`
    <dialog ref=${dialogRef} class="card" aria-labelledby=${titleId} onCancel=${onClose}>
      <h2 id=${titleId}>${title}</h2>
      ${children}
    </dialog>
  `;
}

/**
 * @param {Question} question
 * @returns {Promise<boolean>}
 */
export const requestConfirmation = (question) =>
  new Promise((resolve) => {
    pendingQuestion.value = { ...question, resolve };
  });

export function ConfirmationDialog() {
  const question = pendingQuestion.value;
  if (!question) return null;
  /** @param {boolean} isConfirmed */
  const submitAnswer = (isConfirmed) => {
    pendingQuestion.value = null;
    question.resolve(isConfirmed);
  };
  return html`
    <${Dialog} title=${question.title} onClose=${() => submitAnswer(false)}>
      <p>${question.text}</p>
      <div class="fields">
        <button type="button" onClick=${() => submitAnswer(false)}>Cancel</button>
        <button type="button" class="primary" onClick=${() => submitAnswer(true)}>${question.confirmLabel}</button>
      </div>
    <//>
  `;
}
