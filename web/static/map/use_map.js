// The life cycle of an OpenLayers map.

import { useEffect, useLayoutEffect, useMemo, useState } from "preact/hooks";

const KEY_PAN_PIXELS = 20;
const FIT_PADDING_PIXELS = 20;

function createMap() {
  const projection = new ol.proj.Projection({ code: "fewfix", units: "pixels" });
  const view = new ol.View({ projection, center: [0, 0], resolution: 1, minResolution: 1e-3, maxResolution: 1e4 });
  const interactions = [
    new ol.interaction.DragPan(),
    new ol.interaction.PinchZoom(),
    new ol.interaction.MouseWheelZoom(),
    new ol.interaction.KeyboardPan({ pixelDelta: KEY_PAN_PIXELS, duration: 0 }),
    new ol.interaction.KeyboardZoom({ duration: 0 }),
  ];
  return new ol.Map({ view, interactions, controls: [] });
}

/**
 * Return a map that is displayed in the element of `targetRef`.
 * @param {{current: HTMLElement | null}} targetRef
 */
export function useMap(targetRef) {
  const map = useMemo(createMap, []);
  useLayoutEffect(() => {
    map.setTarget(targetRef.current ?? undefined);
    return () => map.setTarget(undefined);
  }, []);
  return map;
}

/**
 * @param {import("ol").Map} map
 * @param {number[]} extent
 */
export const fitExtent = (map, extent) => map.getView().fit(extent, { padding: Array(4).fill(FIT_PADDING_PIXELS) });

/**
 * Display `image` with one pixel per map unit.
 * @param {import("ol").Map} map
 * @param {PlanImage | null | undefined} image
 */
export function usePlanLayer(map, image) {
  useEffect(() => {
    if (!image) return;
    const source = new ol.source.ImageStatic({ url: image.url, imageExtent: [0, -image.height, image.width, 0] });
    const layer = new ol.layer.Image({ source, className: "plan-layer" });
    map.addLayer(layer);
    return () => map.removeLayer(layer);
  }, [map, image]);
}

/**
 * Return the visible extent in map units, as of the end of the last movement.
 * @param {import("ol").Map} map
 */
export function useVisibleExtent(map) {
  const [extent, setExtent] = useState(() => map.getView().calculateExtent());
  useEffect(() => {
    const updateExtent = () => setExtent(map.getView().calculateExtent());
    updateExtent();
    map.on("moveend", updateExtent);
    return () => map.un("moveend", updateExtent);
  }, [map]);
  return extent;
}
