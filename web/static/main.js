// The entry point.

import { render } from "preact";
import { App } from "./app.js";
import { html } from "./components/html.js";
import { startSynchronization } from "./state/synchronization.js";

// OpenLayers measures fonts by assigning "M" to `innerHTML`. The browser refuses to parse any other string as markup.
window.trustedTypes?.createPolicy("default", { createHTML: (markup) => (markup === "M" ? markup : null) });

startSynchronization();
render(
  html`
    <${App} />
  `,
  /** @type {HTMLElement} */ (document.getElementById("app")),
);
