// A link to a screen, which opens it without loading the page again.

import { buildUrl, navigateTo } from "../state/route.js";
import { html } from "./html.js";

/** @param {{screen: string, parameters?: import("../state/route.js").ParameterChanges, children: Children}} props */
export function Link({ screen, parameters, children, ...attributes }) {
  const url = buildUrl(screen, parameters);
  /** @param {MouseEvent} event */
  function handleClick(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    navigateTo(url);
  }
  return html`
    <a href=${url} onClick=${handleClick} ...${attributes}>${children}</a>
  `;
}
