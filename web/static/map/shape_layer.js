// A vector layer of the enclosing `SiteMap`, described by shapes in metres.

import { createContext } from "preact";
import { useContext, useEffect, useMemo, useState } from "preact/hooks";
import { colours } from "../state/theme.js";
import { createProjection, getScale, roundPoint } from "./geometry.js";
import { createStyle } from "./styles.js";

const DRAG_TOLERANCE_PIXELS = 10;
const MAX_LABEL_LENGTH = 32;

/**
 * @typedef {{map: import("ol").Map, transform: DOMMatrix}} MapContextValue `transform` converts metres to map units.
 */

export const MapContext = createContext(/** @type {MapContextValue} */ ({}));

/**
 * @param {Shape[]} shapes
 * @param {DOMMatrix} transform
 * @param {Record<string, string>} palette
 */
function createFeatures(shapes, transform, palette) {
  const projectCoordinates = createProjection(transform);
  return shapes.map((shape) => {
    const { type, radius = 0, label = "" } = shape;
    const coordinates = projectCoordinates(shape.coordinates);
    const geometry =
      type === "Circle"
        ? new ol.geom.Circle(coordinates, radius * getScale(transform))
        : new ol.geom[type](coordinates);
    const feature = new ol.Feature({ geometry, shapeId: shape.id });
    const shortLabel = label.length > MAX_LABEL_LENGTH ? `${label.slice(0, MAX_LABEL_LENGTH)}…` : label;
    feature.setStyle(createStyle({ ...shape, label: shortLabel }, palette));
    return feature;
  });
}

/**
 * With `onDragEnd`, the points that have an `id` can be dragged. The layer is rebuilt when `shapes` is a new array.
 * @param {{shapes: Shape[], zIndex: number, onDragEnd?: (id: string, point: Point) => unknown}} props
 */
export function ShapeLayer({ shapes, zIndex, onDragEnd }) {
  const { map, transform } = useContext(MapContext);
  const [isDragging, setDragging] = useState(false);
  const layer = useMemo(
    () => new ol.layer.Vector({ source: new ol.source.Vector({ useSpatialIndex: false }), zIndex }),
    [],
  );
  useEffect(() => {
    map.addLayer(layer);
    return () => map.removeLayer(layer);
  }, [map]);

  const palette = colours.value;
  useEffect(() => {
    if (isDragging) return;
    layer.setDeclutter(shapes.some(({ label }) => label) && "labels");
    layer.getSource()?.clear(true);
    layer.getSource()?.addFeatures(createFeatures(shapes, transform, palette));
  }, [shapes, transform, palette, isDragging]);

  const dragHandler = useMemo(() => ({ onDragEnd, transform }), []);
  Object.assign(dragHandler, { onDragEnd, transform }); // The interaction must survive renders during a drag.
  useEffect(() => {
    if (!onDragEnd) return;
    const interaction = new ol.interaction.Translate({
      filter: (feature, featureLayer) => featureLayer === layer && feature.get("shapeId") != null,
      hitTolerance: DRAG_TOLERANCE_PIXELS,
    });
    interaction.on("translatestart", () => setDragging(true));
    interaction.on("translateend", async ({ features, coordinate, startCoordinate }) => {
      const feature = features.item(0);
      const position = /** @type {import("ol/geom").Point} */ (feature.getGeometry()).getCoordinates();
      const [x, y] = createProjection(dragHandler.transform.inverse())(position);
      if (!ol.coordinate.equals(coordinate, startCoordinate))
        await dragHandler.onDragEnd?.(feature.get("shapeId"), roundPoint({ x, y }));
      setDragging(false);
    });
    map.addInteraction(interaction);
    return () => map.removeInteraction(interaction);
  }, [map, Boolean(onDragEnd)]);
  return null;
}
