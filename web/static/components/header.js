// The parts that every screen has: the site selector, the connection state and the open alerts.

import { formatCount } from "../format.js";
import { screenName } from "../state/route.js";
import { access, connectionError, connectionState, isDisconnected, isReadOnly, isSignedOut } from "../state/session.js";
import { openAlerts, openSite, siteName, sites } from "../state/site.js";
import { Select } from "./forms.js";
import { html } from "./html.js";
import { Link } from "./link.js";
import { openSignInDialog } from "./sign_in.js";

const STYLE_BY_CONNECTION_STATE = {
  connecting: ["neutral", "Connecting"],
  connected: ["success", "Connected"],
  disconnected: ["danger", "Disconnected"],
};

function SiteStatus() {
  const [severity, text] = STYLE_BY_CONNECTION_STATE[connectionState.value];
  const names = new Set([...sites.value.map(({ site }) => site), siteName.value]);
  const alertCount = openAlerts.value.length;
  return html`
    <${Select}
      label="Site"
      options=${[...names].map((name) => [name, name])}
      value=${siteName.value}
      onValue=${(/** @type {string} */ site) => openSite(site, screenName.value)}
    />
    <span id="open-alerts" role="status">
      ${
        alertCount > 0 &&
        html`
          <${Link} screen="alerts" class="badge filled danger">${formatCount(alertCount, "alert")}<//>
        `
      }
    </span>
    <span id="connection-status" class="badge ${severity}" role="status">${text}</span>
  `;
}

export const Header = () => html`
  <header id="top-bar">
    <span class="brand">
      <img src="static/icon.svg" alt="" width="26" height="26" />
      <span>fewfix</span>
    </span>
    ${
      !isSignedOut.value &&
      html`
        <${SiteStatus} />
      `
    }
  </header>
`;

export function Banners() {
  if (isSignedOut.value) return null;
  return html`
    ${
      isDisconnected.value &&
      html`
        <p id="connection-error" class="banner danger" role="alert">
          ${connectionError.value} The data shown may be out of date. Reconnecting…
        </p>
      `
    }
    ${
      access.value &&
      isReadOnly.value &&
      html`
        <p id="read-only" class="banner neutral">
          Read-only: this token cannot change the site.
          <button type="button" class="ghost" onClick=${openSignInDialog}>Change token</button>
        </p>
      `
    }
  `;
}
