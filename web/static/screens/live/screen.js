// The live screen: devices on the map or in rooms, occupancy and zone events.

import { useEffect } from "preact/hooks";
import { SegmentedControl, SplitLayout } from "../../components/cards.js";
import { html } from "../../components/html.js";
import { DeviceLayer, isOnFloor } from "../../map/device_layer.js";
import { findNearest } from "../../map/geometry.js";
import { AnchorLayer, PlaceLayer, visibleAnchors, ZoneLayer } from "../../map/site_layers.js";
import { SiteMap } from "../../map/site_map.js";
import { devices, findDevice, truePositions } from "../../state/devices.js";
import { parameters, setParameters } from "../../state/route.js";
import { floors, hasMap, places, positionedItems, visibleFloor } from "../../state/site.js";
import { DeviceList, SelectedDevice } from "./device_cards.js";
import { Onboarding } from "./onboarding.js";
import { RoomGrid } from "./room_grid.js";
import { OccupancyCard, ZoneEventCard } from "./zone_cards.js";

/** @param {MapPick} pick */
function selectNearestDevice(pick) {
  const candidates = devices.value.filter((device) => isOnFloor(device, visibleFloor.value));
  const points = candidates.map(({ device, fix }) => ({ device, x: fix.x, y: fix.y }));
  setParameters({ device: findNearest(points, pick)?.device });
}

/** Switches to the floor of the selected device. */
function FloorFollower() {
  const fix = findDevice(parameters.value.device)?.fix;
  const floor = fix?.x == null ? null : (fix.floor ?? "");
  useEffect(() => {
    if (floor != null && floor !== visibleFloor.value && floors.value.includes(floor)) setParameters({ floor });
  }, [floor, visibleFloor.value]);
  return null;
}

const Legend = () => html`
  <ul class="legend">
    <li>
      <span class="dot accent" />
      Device and 90% radius
    </li>
    <li>
      <span class="dot warning" />
      Poor match
    </li>
    <li>
      <span class="dot neutral" />
      Not heard recently
    </li>
    ${
      visibleAnchors.value.length > 0 &&
      html`
        <li>
          <span class="dot diamond" />
          Anchor
        </li>
      `
    }
    ${
      truePositions.value.length > 0 &&
      html`
        <li>
          <span class="dot ring" />
          True position
        </li>
      `
    }
  </ul>
`;

function SiteView() {
  const { device, view = positionedItems.value.length ? "map" : "rooms" } = parameters.value;
  const toolbar =
    hasMap.value &&
    html`
      <${SegmentedControl}
        label="Show as"
        options=${[
          ["map", "Map"],
          ["rooms", "Rooms"],
        ]}
        value=${view}
        onValue=${(/** @type {string} */ value) => setParameters({ view: value })}
      />
    `;
  if (view === "rooms")
    return html`
      <${RoomGrid} toolbar=${toolbar} />
    `;
  return html`
    <${SiteMap}
      toolbar=${toolbar}
      footer=${html`
        <${Legend} />
      `}
      onPick=${selectNearestDevice}
      onFloorChange=${(/** @type {string} */ floor) => setParameters({ floor, device: null })}
    >
      <${ZoneLayer} />
      <${PlaceLayer} />
      <${AnchorLayer} />
      <${DeviceLayer} selectedId=${device} isFollowing />
      <${FloorFollower} />
    <//>
  `;
}

export function LiveScreen() {
  if (!places.value.length && !positionedItems.value.length)
    return html`
      <${Onboarding} />
    `;
  return html`
    <${SplitLayout}
      view=${html`
        <${SiteView} />
      `}
    >
      <${SelectedDevice} />
      <${DeviceList} />
      <${OccupancyCard} />
      <${ZoneEventCard} />
    <//>
  `;
}
