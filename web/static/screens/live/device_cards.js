// The searchable list of live devices, and the details of the selected one.

import { useEffect, useState } from "preact/hooks";
import { Card, ItemList, Row } from "../../components/cards.js";
import { Field } from "../../components/forms.js";
import { html } from "../../components/html.js";
import { Link } from "../../components/link.js";
import { formatPosition, joinParts } from "../../format.js";
import { devices, findDevice, getDeviceName, searchDevices } from "../../state/devices.js";
import { parameters, setParameters } from "../../state/route.js";
import { connectionState, formatAge } from "../../state/session.js";

const PAGE_SIZE = 6;

/** @param {string} id */
export const toggleSelectedDevice = (id) => setParameters({ device: id === parameters.value.device ? null : id });

/** @param {Device} device */
export function formatLocation({ state, zone, fix }) {
  if (state === "away") return "Away";
  const textByStatus = { untrained: "Not located yet", unknown: "Unknown place", located: "In no zone" };
  return joinParts(zone ?? textByStatus[fix?.status ?? "untrained"], state === "stale" && "not heard recently");
}

/** @param {KeyboardEvent} event */
function handleShortcut(event) {
  if (event.target instanceof HTMLElement && event.target.closest("input, select, dialog")) return;
  if (event.key === "Escape") setParameters({ device: null });
  if (event.key !== "/") return;
  event.preventDefault();
  document.getElementById("search")?.focus();
}

/** @param {Device} device */
const renderDeviceRow = (device) => html`
  <${Row}
    title=${getDeviceName(device.device)}
    detail=${formatLocation(device)}
    isSelected=${device.device === parameters.value.device}
    onSelect=${() => toggleSelectedDevice(device.device)}
  />
`;

export function DeviceList() {
  const [search, setSearch] = useState("");
  useEffect(() => {
    addEventListener("keydown", handleShortcut);
    return () => removeEventListener("keydown", handleShortcut);
  }, []);
  const matches = searchDevices(devices.value, search);
  const presentCount = devices.value.filter(({ state }) => state === "present").length;
  /** @param {KeyboardEvent} event */
  const selectFirstMatch = ({ key }) => key === "Enter" && setParameters({ device: matches[0]?.device });
  return html`
    <${Card}
      title="Devices"
      accessory=${html`
        <span id="device-count" class="muted">${presentCount.toLocaleString()} present</span>
      `}
    >
      <${Field}
        id="search"
        label="Search"
        type="search"
        autocomplete="off"
        value=${search}
        onValue=${setSearch}
        onKeyDown=${selectFirstMatch}
      />
      <${ItemList}
        items=${connectionState.value === "connecting" ? undefined : matches}
        renderItem=${renderDeviceRow}
        pageSize=${PAGE_SIZE}
        emptyText=${search ? "No device matches the search." : "No device has been heard."}
      />
    <//>
  `;
}

export function SelectedDevice() {
  const device = findDevice(parameters.value.device);
  if (!device) return null;
  const { fix, last_heard } = device;
  const valueByTitle = {
    Zone: formatLocation(device),
    Position: fix && joinParts(formatPosition(fix), fix.radius && `± ${fix.radius.toFixed(1)} m`),
    "Nearest place": fix?.label && joinParts(fix.label, fix.confidence && `${Math.round(100 * fix.confidence)}%`),
    Heard: last_heard && formatAge(last_heard),
  };
  const closeButton = html`
    <button type="button" class="ghost" onClick=${() => setParameters({ device: null })}>Close</button>
  `;
  return html`
    <${Card} id="selected-device" title=${getDeviceName(device.device)} accessory=${closeButton}>
      <dl>
        ${Object.entries(valueByTitle).map(([title, value]) =>
          value
            ? html`
                <dt>${title}</dt>
                <dd>${value}</dd>
              `
            : null,
        )}
      </dl>
      <${Link} screen="history">Replay its track<//>
    <//>
  `;
}
