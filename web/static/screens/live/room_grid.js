// One card for each zone, with its devices.

import { Card } from "../../components/cards.js";
import { html } from "../../components/html.js";
import { devices, devicesByZone, getDeviceName } from "../../state/devices.js";
import { parameters } from "../../state/route.js";
import { zoneNames } from "../../state/site.js";
import { toggleSelectedDevice } from "./device_cards.js";

const MAX_ROOMS = 600;
const MAX_CHIPS = 12;

/** @param {{name: string, members: Device[]}} props */
const RoomCard = ({ name, members }) => html`
  <${Card}
    title=${name}
    class="card room ${members.length ? "occupied" : ""}"
    accessory=${html`
      <span class="metric ${members.length ? "accent" : "neutral"}">${members.length.toLocaleString()}</span>
    `}
  >
    <div class="chips">
      ${members.slice(0, MAX_CHIPS).map(
        ({ device }) => html`
          <button
            type="button"
            class="chip name"
            aria-pressed=${device === parameters.value.device}
            onClick=${() => toggleSelectedDevice(device)}
          >
            ${getDeviceName(device)}
          </button>
        `,
      )}
      ${
        members.length > MAX_CHIPS &&
        html`
          <span class="muted">+${(members.length - MAX_CHIPS).toLocaleString()}</span>
        `
      }
      ${
        !members.length &&
        html`
          <span class="muted">Empty</span>
        `
      }
    </div>
  <//>
`;

/** @param {{toolbar: Children}} props */
export function RoomGrid({ toolbar }) {
  const [allNames, membersByZone] = [zoneNames.value, devicesByZone.value];
  const names =
    allNames.length > MAX_ROOMS ? allNames.filter((name) => membersByZone.has(name)).slice(0, MAX_ROOMS) : allNames;
  const knownNames = new Set(allNames);
  const unassigned = devices.value.filter(({ state, zone }) => state === "present" && !knownNames.has(zone ?? ""));
  return html`
    <section class="view" aria-label="Rooms">
      <div class="toolbar">${toolbar}</div>
      <div id="rooms" tabindex="0" role="group" aria-label="Room list">
        ${names.map(
          (name) => html`
            <${RoomCard} key=${name} name=${name} members=${membersByZone.get(name) ?? []} />
          `,
        )}
        ${
          unassigned.length > 0 &&
          html`
            <${RoomCard} name="In no room" members=${unassigned} />
          `
        }
      </div>
    </section>
  `;
}
