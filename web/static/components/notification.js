// The result of the latest action, at a fixed position so that it is always on screen.

import { signal } from "@preact/signals";
import { html } from "./html.js";

const SUCCESS_DISPLAY_MS = 6000;

const notification = signal(/** @type {{text: string, severity: Severity} | null} */ (null));
let timerId = 0;

/**
 * A success disappears by itself, and an empty `text` clears the notification.
 * @param {string | void} text
 * @param {Severity} severity
 */
export function showNotification(text, severity = "success") {
  clearTimeout(timerId);
  notification.value = text ? { text, severity } : null;
  if (text && severity === "success") timerId = setTimeout(() => showNotification(""), SUCCESS_DISPLAY_MS);
}

export function Notification() {
  const current = notification.value;
  return html`
    <div id="notification" role="status">
      ${
        current &&
        html`
          <p class="card ${current.severity}">
            <span>${current.text}</span>
            <button type="button" class="ghost" onClick=${() => showNotification("")}>Dismiss</button>
          </p>
        `
      }
    </div>
  `;
}
