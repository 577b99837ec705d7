// The steps from an empty site to its first fix.

import { Card } from "../../components/cards.js";
import { html } from "../../components/html.js";
import { Link } from "../../components/link.js";
import { formatCount } from "../../format.js";
import { devices } from "../../state/devices.js";
import { access } from "../../state/session.js";
import { plans, siteName } from "../../state/site.js";

/** The site is percent-encoded, including `'`, so that it cannot end the shell's quotation. */
function formatExampleCommand() {
  const query = new URLSearchParams({ site: siteName.value });
  const header = access.value?.tokens ? ` -H "Authorization: Bearer $FEWFIX_TOKEN"` : "";
  const body = JSON.stringify({ device: "phone", rssi: { "ap-1": -52, "ap-2": -71 } });
  return `curl '${location.origin}/api/frames?${query}'${header} \\\n  -d '${body}'`;
}

export function Onboarding() {
  const [deviceCount, firstDevice] = [devices.value.length, devices.value[0]?.device];
  return html`
    <div class="column">
      <${Card} title="Set up this site">
        <p class="muted">Nothing has been taught here yet.</p>
        <ol class="steps">
          <li class=${deviceCount ? "success" : ""}>
            <b>Send scans</b>
            <p>${deviceCount ? `${formatCount(deviceCount, "device")} heard.` : "No device has been heard."}</p>
            ${
              !deviceCount &&
              html`
                <pre>${formatExampleCommand()}</pre>
              `
            }
            <${Link} screen="devices">Enrol a device that only gateways observe<//>
          </li>
          <li class=${plans.value.size ? "success" : ""}>
            <b>Add a floor plan</b>
            <p>Positions are shown on it. Rooms alone need none.</p>
            <${Link} screen="plans">Add a plan<//>
          </li>
          <li>
            <b>Get a first fix</b>
            <p>Stand at a place with a device and record it, or only mark where the anchors are.</p>
            <${Link} screen="teach" parameters=${{ device: firstDevice }}>Teach a place<//>
            <${Link} screen="anchors">Position the anchors<//>
          </li>
        </ol>
      <//>
    </div>
  `;
}
