// The zones screen: drawing, editing and removing polygon zones.

import { useMemo, useState } from "preact/hooks";
import { ActionButton } from "../components/actions.js";
import { Card, ItemList, Row, SplitLayout } from "../components/cards.js";
import { requestConfirmation } from "../components/dialog.js";
import { Field, Form, parseText, useFields } from "../components/forms.js";
import { html } from "../components/html.js";
import { Link } from "../components/link.js";
import { compareNames, foldName, formatCount, formatFloor } from "../format.js";
import { findNearest, roundPoint } from "../map/geometry.js";
import { createPointShape, PlaceLayer, SelectionLayer, ZoneLayer } from "../map/site_layers.js";
import { SiteMap } from "../map/site_map.js";
import { postCorrection } from "../state/mutations.js";
import { setParameters } from "../state/route.js";
import { isReadOnly } from "../state/session.js";
import { places, visibleFloor, zones } from "../state/site.js";

const MIN_VERTICES = 3;

/** @param {Point[]} vertices */
const createRing = (vertices) => [...vertices, ...vertices.slice(0, 1)].map(({ x, y }) => [x, y]);

/**
 * Return null for a zone with holes or several parts, which the editor does not support.
 * @param {Zone} zone
 */
function extractVertices({ coordinates }) {
  const rings = coordinates.flat();
  if (rings.length > 1) return null;
  const [ring] = rings;
  return (`${ring[0]}` === `${ring.at(-1)}` ? ring.slice(0, -1) : ring).map(([x, y]) => ({ x, y }));
}

/** @param {{onEdit: (zone: Zone, vertices: Point[]) => void}} props */
function ZoneList({ onEdit }) {
  /** @param {Zone} zone */
  function renderRow(zone) {
    const [{ name, floor }, vertices] = [zone, extractVertices(zone)];
    const question = {
      title: "Remove this zone?",
      text: `Rules about “${name}” then stop firing.`,
      confirmLabel: "Remove",
    };
    const removeZone = () => postCorrection({ op: "remove", zones: [name] }).then(() => `Removed “${name}”.`);
    return html`
      <${Row} key=${name} title=${name} detail=${floor ? formatFloor(floor) : "All floors"}>
        ${
          vertices &&
          html`
            <${ActionButton} action=${async () => onEdit(zone, vertices)} aria-label="Edit ${name}">Edit<//>
          `
        }
        <${ActionButton} action=${removeZone} question=${question} aria-label="Remove ${name}">Remove<//>
      <//>
    `;
  }
  return html`
    <${Card}
      title="Zones"
      accessory=${html`
        <${Link} screen="alerts">Alert rules<//>
      `}
    >
      <${ItemList}
        items=${zones.value.toSorted((a, b) => compareNames(a.name, b.name))}
        renderItem=${renderRow}
        emptyText="No zone has been drawn."
      />
    <//>
  `;
}

export function ZonesScreen() {
  const { values, updateValues, bindField } = useFields({ name: "" });
  const [vertices, setVertices] = useState(/** @type {Point[]} */ ([]));
  const [editedZone, setEditedZone] = useState(/** @type {Zone | null} */ (null));

  /**
   * @param {Zone | null} zone
   * @param {Point[]} zoneVertices
   */
  function setDraft(zone, zoneVertices) {
    setEditedZone(zone);
    setVertices(zoneVertices);
    updateValues({ name: zone?.name ?? "" });
    if (zone?.floor) setParameters({ floor: zone.floor });
  }
  /** @param {MapPick} pick */
  const addVertex = (pick) =>
    setVertices((previous) =>
      isReadOnly.value || findNearest(previous, pick) ? previous : [...previous, roundPoint(pick)],
    );
  /**
   * @param {string} index
   * @param {Point} point
   */
  const moveVertex = (index, point) => setVertices((previous) => previous.with(Number(index), point));

  async function saveZone() {
    if (vertices.length < MIN_VERTICES) throw new Error(`Tap at least ${MIN_VERTICES} corners on the map.`);
    const name = values.name.trim();
    const isDuplicate = !editedZone && zones.value.some((zone) => foldName(zone.name) === foldName(name));
    const question = { title: "Replace a zone?", text: `The zone “${name}” already exists.`, confirmLabel: "Replace" };
    if (isDuplicate && !(await requestConfirmation(question))) return "";
    const floor = editedZone ? editedZone.floor : parseText(visibleFloor.value);
    const { warnings } = await postCorrection({
      op: "configure",
      zones: [{ name, floor, coordinates: [[createRing(vertices)]] }],
    });
    setDraft(null, []);
    return [`Saved “${name}”.`, ...warnings].join(" ");
  }

  const shapes = useMemo(() => {
    const pins = vertices.map((vertex, index) => createPointShape("selected", vertex, "", `${index}`));
    return vertices.length ? [{ kind: "draft", type: "Polygon", coordinates: [createRing(vertices)] }, ...pins] : [];
  }, [vertices]);
  const map = html`
    <${SiteMap} onPick=${addVertex} footer="Tap the corners in order. Drag a corner to move it.">
      <${ZoneLayer} />
      <${PlaceLayer} />
      <${SelectionLayer} shapes=${shapes} onDragEnd=${moveVertex} />
    <//>
  `;
  return html`
    <${SplitLayout} view=${map}>
      <${Card}
        title=${editedZone ? "Edit a zone" : "Draw a zone"}
        accessory=${html`
          <span class="muted">${formatCount(vertices.length, "corner")}</span>
        `}
      >
        <${Form}
          action=${saveZone}
          submitLabel="Save zone"
          onCancel=${vertices.length || editedZone ? () => setDraft(null, []) : undefined}
        >
          ${
            !zones.value.length &&
            places.value.length > 0 &&
            html`
              <p class="muted">Once a zone is drawn, only drawn zones apply, and the zones of the places do not.</p>
            `
          }
          <div class="fields">
            <${Field} label="Name" required readonly=${Boolean(editedZone)} ...${bindField("name")} />
            <button type="button" disabled=${!vertices.length} onClick=${() => setVertices(vertices.slice(0, -1))}>
              Undo corner
            </button>
          </div>
        <//>
      <//>
      <${ZoneList} onEdit=${setDraft} />
    <//>
  `;
}
