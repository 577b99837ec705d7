// The places screen: every taught place, to rename, move or delete.

import { computed } from "@preact/signals";
import { useMemo, useState } from "preact/hooks";
import { ActionButton, runAction } from "../components/actions.js";
import { Card, ItemList, Row, SplitLayout } from "../components/cards.js";
import { requestConfirmation } from "../components/dialog.js";
import { CoordinateFields, Field, Form, parseNumber, parseText, toFieldText, useFields } from "../components/forms.js";
import { html } from "../components/html.js";
import { Link } from "../components/link.js";
import { compareNames, foldName, formatCount, formatFloor, joinParts } from "../format.js";
import { findNearest } from "../map/geometry.js";
import { createPointShape, PlaceLayer, SelectionLayer, visiblePlaces, ZoneLayer } from "../map/site_layers.js";
import { SiteMap } from "../map/site_map.js";
import { postCorrection } from "../state/mutations.js";
import { parameters, setParameters } from "../state/route.js";
import { formatAge, isReadOnly } from "../state/session.js";
import { batches, floors, hasMap, places, zoneNames } from "../state/site.js";

/** The batches are oldest first, so the newest one of each label applies. */
const teachTimeByLabel = computed(
  () => new Map(batches.value.flatMap(({ labels, ts }) => labels.map((label) => [label, ts]))),
);

/** @param {Place | undefined} place */
const selectPlace = (place) =>
  setParameters(place ? { place: place.label, floor: place.floor ?? "" } : { place: null });

/** @param {Place} place */
function describePlace({ label, zone, floor, shots }) {
  const teachTime = teachTimeByLabel.value.get(label);
  return joinParts(
    formatCount(shots, "shot"),
    teachTime && formatAge(teachTime),
    zone !== label && zone,
    floor && formatFloor(floor),
  );
}

/**
 * @param {string} label
 * @param {Record<string, unknown>} destination
 */
const movePlace = (label, destination) =>
  postCorrection({ op: "move", label, ...destination }).then(() => `Moved “${label}”.`);

/**
 * @param {Place} place
 * @param {string} newLabel
 */
async function renamePlace({ label }, newLabel) {
  const target = places.value.find((other) => other.label !== label && foldName(other.label) === foldName(newLabel));
  const question = {
    title: "Merge two places?",
    text: `“${target?.label}” exists. Add the shots of “${label}” to it?`,
    confirmLabel: "Merge",
  };
  if (target && !(await requestConfirmation(question))) return "";
  await postCorrection({ op: "rename", label, to: target?.label ?? newLabel });
  setParameters({ place: target?.label ?? newLabel });
  return `Renamed “${label}”.`;
}

/** @param {{place: Place, takesFocus: boolean}} props */
function PlaceEditor({ place, takesFocus }) {
  const { label, zone, x, y, floor, shots } = place;
  const { values, bindField } = useFields({
    label,
    zone,
    x: toFieldText(x),
    y: toFieldText(y),
    floor: toFieldText(floor),
  });
  const submitPosition = () =>
    movePlace(label, {
      x: parseNumber(values.x),
      y: parseNumber(values.y),
      floor: parseText(values.floor),
      zone: values.zone === zone ? undefined : (parseText(values.zone) ?? label),
    });
  const question = {
    title: "Delete this place?",
    text: `This removes ${formatCount(shots, "shot")} of “${label}”.`,
    confirmLabel: "Delete",
  };
  const deletePlace = () =>
    postCorrection({ op: "delete", label }).then(() => `Deleted “${label}”. Changes can undo it.`);
  const closeButton = html`
    <button type="button" class="ghost" onClick=${() => selectPlace(undefined)}>Close</button>
  `;
  return html`
    <${Card} id="place-editor" title=${label} accessory=${closeButton} takesFocus=${takesFocus}>
      <p class="muted">${describePlace(place)}</p>
      <${Form} action=${() => renamePlace(place, values.label.trim())} submitLabel="Rename">
        <${Field} label="Name" required ...${bindField("label")} />
      <//>
      <${Form} action=${submitPosition} submitLabel="Move">
        <div class="fields"><${CoordinateFields} bindField=${bindField} /></div>
        <div class="fields">
          <${Field} label="Zone" suggestions=${zoneNames.value} ...${bindField("zone")} />
          <${Field} label="Floor" suggestions=${floors.value} ...${bindField("floor")} />
        </div>
      <//>
      <div class="fields">
        <${Link} screen="teach" parameters=${{ place: label }} class="button">Teach again<//>
        <${ActionButton} action=${deletePlace} question=${question}>Delete<//>
      </div>
    <//>
  `;
}

function PlaceList() {
  const [search, setSearch] = useState("");
  const matches = places.value.filter(({ label, zone }) =>
    foldName(`${label}\n${zone}`).includes(foldName(search.trim())),
  );
  matches.sort((a, b) => compareNames(a.label, b.label));
  /** @param {Place} place */
  const renderRow = (place) => html`
    <${Row}
      key=${place.label}
      title=${place.label}
      detail=${describePlace(place)}
      isSelected=${place.label === parameters.value.place}
      onSelect=${() => selectPlace(place)}
    />
  `;
  return html`
    <${Card}
      title="Places"
      accessory=${html`
        <${Link} screen="changes">Undo a change<//>
      `}
    >
      <${Field} label="Search" type="search" value=${search} onValue=${setSearch} />
      <${ItemList}
        items=${matches}
        renderItem=${renderRow}
        emptyText=${search ? "No place matches the search." : "No place has been taught."}
      />
    <//>
  `;
}

export function PlacesScreen() {
  const selectedPlace = places.value.find(({ label }) => label === parameters.value.place);
  const visiblePlace = visiblePlaces.value.find((place) => place === selectedPlace);
  const pins = useMemo(
    () => (visiblePlace ? [createPointShape("selected", visiblePlace, "", visiblePlace.label)] : []),
    [visiblePlace],
  );
  const [tappedLabel, setTappedLabel] = useState(""); // After a tap, the map must stay in view for a drag.
  /** @param {MapPick} pick */
  function handlePick(pick) {
    const place = findNearest(visiblePlaces.value, pick);
    setTappedLabel(place?.label ?? "");
    selectPlace(place);
  }
  /**
   * @param {string} label
   * @param {Point} point
   */
  const handleDragEnd = (label, point) => runAction(() => movePlace(label, point));
  const map =
    hasMap.value &&
    html`
      <${SiteMap} onPick=${handlePick} footer="Tap a place to select it, then drag it to move it.">
        <${ZoneLayer} />
        <${PlaceLayer} hasLabels />
        <${SelectionLayer} shapes=${pins} onDragEnd=${isReadOnly.value ? undefined : handleDragEnd} />
      <//>
    `;
  return html`
    <${SplitLayout} view=${map}>
      ${
        selectedPlace &&
        html`
          <${PlaceEditor}
            key=${JSON.stringify({ ...selectedPlace, shots: 0 })}
            place=${selectedPlace}
            takesFocus=${selectedPlace.label !== tappedLabel}
          />
        `
      }
      <${PlaceList} />
    <//>
  `;
}
