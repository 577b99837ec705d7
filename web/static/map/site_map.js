// The map of the visible floor. Its children are layers.

import { useEffect, useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { SegmentedControl } from "../components/cards.js";
import { html } from "../components/html.js";
import { formatFloor } from "../format.js";
import { setParameters } from "../state/route.js";
import { filterByVisibleFloor, floors, plans, positionedItems, visibleFloor } from "../state/site.js";
import { computePlanTransform, createProjection, getScale } from "./geometry.js";
import { GridLayer } from "./grid_layer.js";
import { MapContext } from "./shape_layer.js";
import { visibleZones } from "./site_layers.js";
import { fitExtent, useMap, usePlanLayer } from "./use_map.js";

export const DROP_EVENT = "mapdrop";

const PICK_TOLERANCE_PIXELS = 14;
const EMPTY_EXTENT = [0, 0, 20, 20];
const MARGIN_METRES = 3;
const KEYBOARD_HELP = "Map. Arrow keys pan, plus and minus zoom, 0 shows all, and Enter picks the centre.";

/** Return the extent of the content of a floor that has no plan. */
function computeContentExtent() {
  const points = filterByVisibleFloor(positionedItems.value).map(({ x, y }) => [x, y]);
  const coordinates = points.concat(visibleZones.value.flatMap((zone) => zone.coordinates.flat(2)));
  return coordinates.length ? ol.extent.buffer(ol.extent.boundingExtent(coordinates), MARGIN_METRES) : EMPTY_EXTENT;
}

/** @param {{onFloorChange: (floor: string) => void}} props */
const FloorSelector = ({ onFloorChange }) =>
  floors.value.some(Boolean) &&
  html`
    <${SegmentedControl}
      label="Floor"
      options=${floors.value.map((floor) => [floor, formatFloor(floor)])}
      value=${visibleFloor.value}
      onValue=${onFloorChange}
    />
  `;

/**
 * @param {object} props
 * @param {(pick: MapPick) => void} [props.onPick] Called for a tap, or for Enter with the centre.
 * @param {(id: string, point: Point) => void} [props.onDrop] Called when a `DragHandle` is released on the map.
 * @param {(floor: string) => void} [props.onFloorChange]
 * @param {PlanImage} [props.draftImage] Replaces the floor's plan. Positions are then in map units.
 * @param {Children} [props.toolbar]
 * @param {Children} [props.footer]
 * @param {Children} props.children
 */
export function SiteMap({
  onPick,
  onDrop,
  onFloorChange = (floor) => setParameters({ floor }),
  draftImage,
  toolbar,
  footer,
  children,
}) {
  const targetRef = useRef(/** @type {HTMLElement | null} */ (null));
  const map = useMap(targetRef);
  const plan = draftImage ? undefined : plans.value.get(visibleFloor.value);
  const image = draftImage ?? plan?.image;
  const context = useMemo(
    () => ({ map, transform: (plan?.image && computePlanTransform(plan.summary)) || new DOMMatrix() }),
    [JSON.stringify(plan?.summary)],
  );
  usePlanLayer(map, image);

  const extent = image ? [0, -image.height, image.width, 0] : computeContentExtent();
  useLayoutEffect(() => fitExtent(map, extent), [image, visibleFloor.value]);
  useLayoutEffect(() => {
    const innerExtent = ol.extent.buffer(extent, -MARGIN_METRES);
    if (!image && !ol.extent.containsExtent(map.getView().calculateExtent(), innerExtent)) fitExtent(map, extent);
  }, [`${extent}`]);

  /**
   * @param {number[]} coordinate In map units.
   * @returns {MapPick}
   */
  function createPick(coordinate) {
    const [x, y] = createProjection(context.transform.inverse())(coordinate);
    const metresPerPixel = (map.getView().getResolution() ?? 1) / getScale(context.transform);
    return { x, y, tolerance: PICK_TOLERANCE_PIXELS * metresPerPixel };
  }
  useEffect(() => {
    /** @param {{coordinate: number[]}} event */
    const handleClick = ({ coordinate }) => onPick?.(createPick(coordinate));
    map.on("click", handleClick);
    return () => map.un("click", handleClick);
  });
  /** @param {KeyboardEvent} event */
  function handleKeyDown({ key }) {
    if (key === "Enter") onPick?.(createPick(map.getView().getCenter() ?? [0, 0]));
    if (key === "0") fitExtent(map, extent);
  }
  /** @param {CustomEvent<{id: string, pointerEvent: PointerEvent}>} event */
  const handleDrop = ({ detail }) => onDrop?.(detail.id, createPick(map.getEventCoordinate(detail.pointerEvent)));

  return html`
    <section class="view" aria-label="Map">
      <div class="toolbar">
        ${
          !draftImage &&
          html`
            <${FloorSelector} onFloorChange=${onFloorChange} />
          `
        }${toolbar}
      </div>
      <div class="viewport">
        <div
          ref=${targetRef}
          id="map"
          tabindex="0"
          role="application"
          aria-label=${KEYBOARD_HELP}
          onKeyDown=${handleKeyDown}
          ...${{ [`on${DROP_EVENT}`]: handleDrop }}
        />
        <div class="zoom segments">
          <button type="button" aria-label="Zoom in" onClick=${() => map.getView().adjustZoom(1)}>+</button>
          <button type="button" aria-label="Zoom out" onClick=${() => map.getView().adjustZoom(-1)}>−</button>
          <button type="button" onClick=${() => fitExtent(map, extent)}>Fit</button>
        </div>
        <${MapContext.Provider} value=${context}>
          ${
            !image &&
            html`
              <${GridLayer} />
            `
          }${children}
        <//>
      </div>
      ${
        footer &&
        html`
          <div class="map-footer">${footer}</div>
        `
      }
    </section>
  `;
}
