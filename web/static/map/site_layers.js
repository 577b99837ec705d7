// The layers of a site's zones, places and anchors.

import { computed } from "@preact/signals";
import { html } from "../components/html.js";
import { anchors, filterByVisibleFloor, places, visibleFloor, zones } from "../state/site.js";
import { ShapeLayer } from "./shape_layer.js";

/** The stacking order of the layers. */
export const Z_INDEX = { zones: 1, heat: 2, places: 3, anchors: 4, devices: 5, selection: 6 };

export const visibleZones = computed(() =>
  zones.value.filter(({ floor }) => floor == null || floor === visibleFloor.value),
);
export const visiblePlaces = computed(() => filterByVisibleFloor(places.value));
export const visibleAnchors = computed(() => filterByVisibleFloor(anchors.value));

/**
 * @param {Shape["kind"]} kind
 * @param {Point} point
 * @param {string} [label]
 * @param {string} [id]
 * @returns {Shape}
 */
export const createPointShape = (kind, { x, y }, label, id) => ({
  kind,
  type: "Point",
  coordinates: [x, y],
  label,
  id,
});

const zoneShapes = computed(() =>
  visibleZones.value.map(({ name, coordinates }) => ({ kind: "zone", type: "MultiPolygon", coordinates, label: name })),
);
const placeShapes = computed(() => visiblePlaces.value.map((place) => createPointShape("place", place, place.label)));
const surveyPointShapes = computed(() => [
  { kind: "surveyPoint", type: "MultiPoint", coordinates: visiblePlaces.value.map(({ x, y }) => [x, y]) },
]);
const anchorShapes = computed(() =>
  visibleAnchors.value.map((anchor) => createPointShape("anchor", anchor, anchor.name ?? anchor.anchor, anchor.anchor)),
);

const anchorPointShapes = computed(() => visibleAnchors.value.map((anchor) => createPointShape("anchor", anchor)));

export const ZoneLayer = () => html`
  <${ShapeLayer} shapes=${zoneShapes.value} zIndex=${Z_INDEX.zones} />
`;

/**
 * Without `hasLabels`, the places are small dots.
 * @param {{hasLabels?: boolean}} props
 */
export const PlaceLayer = ({ hasLabels = false }) => html`
  <${ShapeLayer} shapes=${(hasLabels ? placeShapes : surveyPointShapes).value} zIndex=${Z_INDEX.places} />
`;

/** @param {{hasLabels?: boolean, onDragEnd?: (anchor: string, point: Point) => unknown}} props */
export const AnchorLayer = ({ hasLabels = false, onDragEnd }) => html`
  <${ShapeLayer}
    shapes=${(hasLabels ? anchorShapes : anchorPointShapes).value}
    zIndex=${Z_INDEX.anchors}
    onDragEnd=${onDragEnd}
  />
`;

/**
 * The shapes that are selected or being edited.
 * @param {{shapes: Shape[], onDragEnd?: (id: string, point: Point) => unknown}} props
 */
export const SelectionLayer = (props) => html`
  <${ShapeLayer} zIndex=${Z_INDEX.selection} ...${props} />
`;
