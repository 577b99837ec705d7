// The teach screen: recording the shots of a place.

import { useMemo } from "preact/hooks";
import { Card, SplitLayout } from "../../components/cards.js";
import { requestConfirmation } from "../../components/dialog.js";
import {
  CoordinateFields,
  Field,
  Form,
  parseNumber,
  parseText,
  toFieldText,
  useFields,
} from "../../components/forms.js";
import { html } from "../../components/html.js";
import { foldName, formatFloor } from "../../format.js";
import { DeviceLayer } from "../../map/device_layer.js";
import { findNearest, roundPoint } from "../../map/geometry.js";
import { createPointShape, PlaceLayer, SelectionLayer, visiblePlaces, ZoneLayer } from "../../map/site_layers.js";
import { SiteMap } from "../../map/site_map.js";
import { devices, searchDevices } from "../../state/devices.js";
import { postCorrection } from "../../state/mutations.js";
import { parameters, setParameters } from "../../state/route.js";
import { floors, hasMap, places, visibleFloor, zoneNames } from "../../state/site.js";
import { RecordingCards } from "./recording_cards.js";

const MAX_RECORDING_SECONDS = 600;

/** `autofilledLabel` is a label that a tap has entered, which the next tap may replace. */
const EMPTY_PLACE = { label: "", autofilledLabel: "", zone: "", x: "", y: "", floor: "" };

/** @param {string} label */
const findPlace = (label) => places.value.find((place) => foldName(place.label) === foldName(label));

/** @param {Place | undefined} place */
function createPlaceValues(place) {
  if (!place) return EMPTY_PLACE;
  const { label, zone, x, y, floor } = place;
  const position = { x: toFieldText(x), y: toFieldText(y), floor: toFieldText(floor) };
  return { label, autofilledLabel: label, zone: zone === label ? "" : zone, ...position };
}

/**
 * Return the label to record, or null if the user cancels. A label is unique across floors, so one that another floor
 * has gets a suffix.
 * @param {string} label
 * @param {string} floor
 */
async function resolveLabel(label, floor) {
  const existingPlace = findPlace(label);
  if (!existingPlace || (existingPlace.floor ?? "") === floor) return label;
  const separateLabel = `${label} (${formatFloor(floor)})`;
  const isConfirmed = await requestConfirmation({
    title: "This name exists on another floor",
    text: `“${existingPlace.label}” is on ${formatFloor(existingPlace.floor)}. Record “${separateLabel}” instead?`,
    confirmLabel: "Record separately",
  });
  return isConfirmed ? separateLabel : null;
}

/** @param {{value: string}} props */
function DeviceField(props) {
  const suggestions = searchDevices(devices.value, props.value).map(({ device }) => device);
  return html`
    <${Field} label="Device" placeholder="Its id" required suggestions=${suggestions} ...${props} />
  `;
}

export function TeachScreen() {
  const { device = "", place } = parameters.value;
  const { values, updateValues, bindField } = useFields({
    device,
    seconds: "30",
    ...createPlaceValues(findPlace(place ?? "")),
  });
  const isExistingPlace = values.label === values.autofilledLabel && findPlace(values.label);
  const defaultFloor = isExistingPlace ? "" : visibleFloor.value; // An existing place may have no floor.
  const [x, y, floor] = [parseNumber(values.x), parseNumber(values.y), parseText(values.floor) ?? defaultFloor];

  /** @param {MapPick} pick */
  function selectPosition(pick) {
    const nearestPlace = findNearest(visiblePlaces.value, pick);
    if (nearestPlace) return updateValues(createPlaceValues(nearestPlace));
    const point = roundPoint(pick);
    const label = [visibleFloor.value, point.x, point.y].filter((part) => part !== "").join("/");
    const isLabelAutofilled = values.label === values.autofilledLabel || !values.label;
    if (isLabelAutofilled)
      updateValues({ label, autofilledLabel: label, zone: findPlace(values.label) ? "" : values.zone });
    updateValues({ x: `${point.x}`, y: `${point.y}`, floor: visibleFloor.value });
  }

  async function startRecording() {
    const label = await resolveLabel(values.label.trim(), floor);
    if (label == null) return;
    const [zone, seconds] = [parseText(values.zone), parseNumber(values.seconds)];
    await postCorrection({
      op: "record",
      device: values.device.trim(),
      label,
      zone,
      x,
      y,
      floor: parseText(floor),
      seconds,
    });
    updateValues(EMPTY_PLACE);
    setParameters({ device: values.device.trim(), place: null });
  }

  const isPinVisible = x != null && y != null && floor === visibleFloor.value;
  const pins = useMemo(
    () => (isPinVisible ? [createPointShape("selected", { x, y }, values.label)] : []),
    [values, isPinVisible],
  );
  const map =
    hasMap.value &&
    html`
      <${SiteMap} onPick=${selectPosition}>
        <${ZoneLayer} />
        <${PlaceLayer} hasLabels />
        <${DeviceLayer} selectedId=${device} />
        <${SelectionLayer} shapes=${pins} />
      <//>
    `;
  const instruction = `${map ? "Tap the map, or name" : "Name"} the room. Keep the device there while you record.`;
  return html`
    <${SplitLayout} view=${map}>
      <${RecordingCards} />
      <${Card} title="Teach a place">
        <${Form} action=${startRecording} submitLabel="Record">
          <p class="muted">${instruction}</p>
          <div class="fields">
            <${DeviceField} ...${bindField("device")} />
            <${Field}
              label="Place"
              required
              suggestions=${places.value.map(({ label }) => label)}
              ...${bindField("label")}
            />
          </div>
          <div class="fields">
            <${Field} label="Zone" placeholder="Same as place" suggestions=${zoneNames.value} ...${bindField("zone")} />
            <${Field} label="Floor" placeholder=${defaultFloor} suggestions=${floors.value} ...${bindField("floor")} />
          </div>
          <div class="fields">
            <${CoordinateFields} bindField=${bindField} />
            <${Field}
              label="Seconds"
              type="number"
              min="1"
              max=${MAX_RECORDING_SECONDS}
              required
              ...${bindField("seconds")}
            />
          </div>
        <//>
      <//>
    <//>
  `;
}
