// The links to the screens: a side bar, or on a phone a bottom bar that expands to a menu.

import { useState } from "preact/hooks";
import { isDarkTheme, toggleTheme } from "../state/theme.js";
import { html } from "./html.js";
import { Link } from "./link.js";
import { SignOutButton } from "./sign_in.js";

/** @typedef {{name: string, title: string, group: string, isPrimary?: boolean, component: () => Children}} Screen */

/** @param {{screens: Screen[], currentScreen: Screen}} props */
export function Navigation({ screens, currentScreen }) {
  const [isExpanded, setExpanded] = useState(false);
  /** @param {Screen} screen */
  const renderLink = ({ name, title, isPrimary }) => html`
    <${Link}
      screen=${name}
      class=${isPrimary ? "primary-link" : ""}
      aria-current=${name === currentScreen.name ? "page" : null}
    >
      ${title}
    <//>
  `;
  return html`
    <nav aria-label="Screens" class=${isExpanded ? "expanded" : ""}>
      <div class="links" onClick=${() => setExpanded(false)}>
        ${[...Map.groupBy(screens, ({ group }) => group)].map(
          ([group, members]) => html`
            <span class="group">${group}</span>
            ${members.map(renderLink)}
          `,
        )}
        <span class="group">Console</span>
        <button type="button" class="ghost" aria-pressed=${isDarkTheme.value} onClick=${toggleTheme}>Dark theme</button>
        <${SignOutButton} />
      </div>
      <button type="button" class="ghost menu" aria-expanded=${isExpanded} onClick=${() => setExpanded(!isExpanded)}>
        Menu
      </button>
    </nav>
  `;
}
