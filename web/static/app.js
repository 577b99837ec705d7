// The root component, and the table of screens.

import { useEffect, useRef } from "preact/hooks";
import { LoadingState } from "./components/cards.js";
import { ConfirmationDialog } from "./components/dialog.js";
import { Banners, Header } from "./components/header.js";
import { html } from "./components/html.js";
import { Navigation } from "./components/navigation.js";
import { Notification, showNotification } from "./components/notification.js";
import { SignedOutScreen, SignInDialog } from "./components/sign_in.js";
import { AlertsScreen } from "./screens/alerts/screen.js";
import { AnchorsScreen } from "./screens/anchors.js";
import { ChangesScreen } from "./screens/changes.js";
import { DevicesScreen } from "./screens/devices.js";
import { HealthScreen } from "./screens/health.js";
import { HistoryScreen } from "./screens/history/screen.js";
import { LiveScreen } from "./screens/live/screen.js";
import { PlacesScreen } from "./screens/places.js";
import { RepairScreen } from "./screens/repair.js";
import { SitesScreen } from "./screens/sites/screen.js";
import { TeachScreen } from "./screens/teach/screen.js";
import { ZonesScreen } from "./screens/zones.js";
import { screenName } from "./state/route.js";
import { isDisconnected, isSignedOut } from "./state/session.js";
import { isSiteLoaded, siteName } from "./state/site.js";

/** @type {import("./components/navigation.js").Screen[]} */
const SCREENS = [
  { name: "live", title: "Live", group: "Watch", isPrimary: true, component: LiveScreen },
  { name: "alerts", title: "Alerts", group: "Watch", component: AlertsScreen },
  { name: "history", title: "History", group: "Watch", component: HistoryScreen },
  { name: "teach", title: "Teach", group: "Survey", isPrimary: true, component: TeachScreen },
  { name: "places", title: "Places", group: "Survey", isPrimary: true, component: PlacesScreen },
  { name: "changes", title: "Changes", group: "Survey", component: ChangesScreen },
  { name: "plans", title: "Sites and floors", group: "Set up", component: SitesScreen },
  { name: "anchors", title: "Anchors", group: "Set up", component: AnchorsScreen },
  { name: "devices", title: "Devices", group: "Set up", component: DevicesScreen },
  { name: "zones", title: "Zones", group: "Set up", component: ZonesScreen },
  { name: "health", title: "Health", group: "Maintain", isPrimary: true, component: HealthScreen },
  { name: "repair", title: "Repair", group: "Maintain", component: RepairScreen },
];

/**
 * The key discards a screen's form state when the site changes.
 * @param {{component: () => Children}} props
 */
function ScreenContent({ component }) {
  if (isSignedOut.value)
    return html`
      <${SignedOutScreen} />
    `;
  if (isSiteLoaded.value)
    return html`
      <${component} key=${siteName.value} />
    `;
  return html`
    <div class="column"><${LoadingState} error=${isDisconnected.value ? "Disconnected: no data." : ""} /></div>
  `;
}

export function App() {
  const screen = SCREENS.find(({ name }) => name === screenName.value) ?? SCREENS[0];
  const mainRef = useRef(/** @type {HTMLElement | null} */ (null));
  useEffect(() => {
    document.title = `${screen.title} · ${siteName.value} · fewfix`;
    showNotification("");
    mainRef.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [screen, siteName.value]);
  return html`
    <${Header} />
    <${Navigation} screens=${SCREENS} currentScreen=${screen} />
    <main ref=${mainRef} tabindex="-1" data-screen=${screen.name}>
      <h1 class="visually-hidden">${screen.title}</h1>
      <${Banners} />
      <${ScreenContent} component=${screen.component} />
    </main>
    <${Notification} />
    <${ConfirmationDialog} />
    <${SignInDialog} />
  `;
}
