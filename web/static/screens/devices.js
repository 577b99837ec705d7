// The devices screen: enrolling and naming devices.

import { useState } from "preact/hooks";
import { sendRequest } from "../api/client.js";
import { ActionButton } from "../components/actions.js";
import { Card, ItemList, Row } from "../components/cards.js";
import { Field, Form, parseText, toFieldText, useFields } from "../components/forms.js";
import { html } from "../components/html.js";
import { joinParts } from "../format.js";
import { findDevice } from "../state/devices.js";
import { sendMutation } from "../state/mutations.js";
import { enrolledDevices, siteName } from "../state/site.js";
import { formatLocation } from "./live/device_cards.js";

const EMPTY_DEVICE = { device: "", name: "", kind: "", tags: "" };

/** @typedef {{onSelect: (entry: Partial<EnrolledDevice>) => void}} SelectionProps */

/** @param {SelectionProps} props */
function EnrolledDeviceList({ onSelect }) {
  /** @param {EnrolledDevice} entry */
  function renderRow(entry) {
    const [{ device, name, kind, tags }, liveDevice] = [entry, findDevice(entry.device)];
    const location = liveDevice ? formatLocation(liveDevice) : "Not heard";
    const question = {
      title: "Remove this device?",
      text: `“${name ?? device}” is then tracked only if the allow-list admits it. Its history is retained.`,
      confirmLabel: "Remove",
    };
    const removeDevice = () =>
      sendMutation("DELETE", "registry/devices", { device }).then(() => `Removed “${name ?? device}”.`);
    return html`
      <${Row}
        key=${device}
        title=${name ?? device}
        onSelect=${() => onSelect(entry)}
        detail=${joinParts(name && device, kind, tags.join(", "), location)}
      >
        <${ActionButton} action=${removeDevice} question=${question} aria-label="Remove ${name ?? device}">Remove<//>
      <//>
    `;
  }
  return html`
    <${Card} title="Enrolled devices">
      <${ItemList} items=${enrolledDevices.value} renderItem=${renderRow} emptyText="No device is enrolled." />
    <//>
  `;
}

/** @param {SelectionProps} props */
function NearbyDeviceList({ onSelect }) {
  const [observations, setObservations] = useState(/** @type {ObservedDevice[] | null} */ (null));
  const discoverDevices = async () =>
    setObservations(await (await sendRequest("POST", "discover", { site: siteName.value })).json());
  const enrolledIds = new Set(enrolledDevices.value.map(({ device }) => device));
  /** @param {ObservedDevice} observation */
  const renderRow = ({ device, rssi, anchor, tracked }) => html`
    <${Row}
      key=${device}
      title=${device}
      onSelect=${() => onSelect({ device })}
      detail=${joinParts(rssi && `${Math.round(rssi)} dBm at ${anchor}`, tracked ? "tracked" : "not tracked")}
    />
  `;
  return html`
    <${Card}
      title="Nearby devices"
      accessory=${html`
        <${ActionButton} action=${discoverDevices}>Find devices<//>
      `}
    >
      <p class="muted">Hold a device next to a gateway: the strongest signal is listed first.</p>
      ${
        observations &&
        html`
          <${ItemList}
            items=${observations.filter(({ device }) => !enrolledIds.has(device))}
            renderItem=${renderRow}
            emptyText="No other device was heard in the last two minutes."
          />
        `
      }
    <//>
  `;
}

export function DevicesScreen() {
  const { values, updateValues, bindField } = useFields(EMPTY_DEVICE);
  /** @param {Partial<EnrolledDevice>} entry */
  function editDevice({ device, name, kind, tags = [] }) {
    updateValues({ device, name: toFieldText(name), kind: toFieldText(kind), tags: tags.join(", ") });
    document.getElementById("device-name")?.focus();
  }
  async function enrollDevice() {
    const tags = values.tags.split(",").flatMap((tag) => parseText(tag) ?? []);
    const entry = { device: values.device.trim(), name: parseText(values.name), kind: parseText(values.kind), tags };
    await sendMutation("POST", "registry/devices", {}, JSON.stringify(entry));
    updateValues(EMPTY_DEVICE);
    return `Saved “${entry.name ?? entry.device}”.`;
  }
  return html`
    <div class="column">
      <${Card} title="Enrol or edit a device">
        <${Form} action=${enrollDevice} submitLabel="Save device">
          <div class="fields">
            <${Field} label="Device" placeholder="As in its frames" required ...${bindField("device")} />
            <${Field} id="device-name" label="Name" ...${bindField("name")} />
          </div>
          <div class="fields">
            <${Field} label="Kind" placeholder="Such as pump" ...${bindField("kind")} />
            <${Field} label="Tags" placeholder="icu, loan" maxlength=${null} ...${bindField("tags")} />
          </div>
        <//>
      <//>
      <${EnrolledDeviceList} onSelect=${editDevice} />
      <${NearbyDeviceList} onSelect=${editDevice} />
    </div>
  `;
}
