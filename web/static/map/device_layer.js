// The layer of live devices. The level of detail depends on how many are in view.

import { useContext, useEffect, useMemo } from "preact/hooks";
import { html } from "../components/html.js";
import { devices, findDevice, getDeviceName, truePositions } from "../state/devices.js";
import { filterByVisibleFloor, visibleFloor } from "../state/site.js";
import { createProjection, getScale } from "./geometry.js";
import { MapContext, ShapeLayer } from "./shape_layer.js";
import { createPointShape, Z_INDEX } from "./site_layers.js";
import { useVisibleExtent } from "./use_map.js";

const MAX_LABELLED_DEVICES = 60;
const MAX_FULL_SIZE_DEVICES = 500;
const MERGE_CELL_PIXELS = 3; // Of the dots of one kind within such a square, one is drawn.
const FOLLOW_MARGIN_FRACTION = 0.15;

/** @typedef {Device & {fix: Fix & Point}} LocatedDevice */

/**
 * @param {Device | undefined} device
 * @param {string} floor
 * @returns {device is LocatedDevice}
 */
export const isOnFloor = (device, floor) =>
  device?.fix?.x != null && device.state !== "away" && (device.fix.floor ?? "") === floor;

/**
 * @param {LocatedDevice} device
 * @returns {Shape["kind"]}
 */
const getKind = ({ state, fix }) =>
  state === "stale" ? "staleDevice" : fix.status === "unknown" ? "unknownDevice" : "device";

/**
 * @param {LocatedDevice} device
 * @param {boolean} isSelected
 * @returns {Shape[]}
 */
function createDetailedShapes(device, isSelected) {
  const { fix, trail } = device;
  const trailPoints = Array.from({ length: trail.length / 2 }, (_, index) => trail.slice(2 * index, 2 * index + 2));
  return [
    {
      kind: isSelected ? "selectedRadius" : "radius",
      type: "Circle",
      coordinates: [fix.x, fix.y],
      radius: fix.radius ?? 0,
    },
    { kind: "trail", type: "LineString", coordinates: [...trailPoints, [fix.x, fix.y]] },
    createPointShape(isSelected ? "selected" : getKind(device), fix, getDeviceName(device.device)),
  ];
}

/**
 * Return one shape per kind.
 * @param {LocatedDevice[]} devicesInView
 * @param {number} cellMetres
 * @returns {Shape[]}
 */
function createDotShapes(devicesInView, cellMetres) {
  const isDense = devicesInView.length > MAX_FULL_SIZE_DEVICES;
  return [...Map.groupBy(devicesInView, getKind)].map(([kind, members]) => {
    const pointByCell = new Map();
    for (const { fix } of members)
      pointByCell.set(Math.round(fix.x / cellMetres) * 2 ** 15 + Math.round(fix.y / cellMetres), [fix.x, fix.y]);
    const coordinates = [...pointByCell.values()];
    return { kind: isDense && kind === "device" ? "denseDevice" : kind, type: "MultiPoint", coordinates };
  });
}

/**
 * Return each true position, with a line to the fix of its device.
 * @returns {Shape[]}
 */
const createTruthShapes = () =>
  filterByVisibleFloor(truePositions.value).flatMap((position) => {
    const [device, marker] = [findDevice(position.device), createPointShape("truth", position)];
    if (!isOnFloor(device, visibleFloor.value)) return [marker];
    return [
      marker,
      { kind: "truth", type: "LineString", coordinates: [marker.coordinates, [device.fix.x, device.fix.y]] },
    ];
  });

/**
 * With `isFollowing`, the map pans to keep the selected device in view.
 * @param {{selectedId?: string, isFollowing?: boolean}} props
 */
export function DeviceLayer({ selectedId, isFollowing = false }) {
  const { map, transform } = useContext(MapContext);
  const [extent, floor, allDevices] = [useVisibleExtent(map), visibleFloor.value, devices.value];
  const selectedDevice = findDevice(selectedId);
  const projectCoordinates = createProjection(transform);

  const shapes = useMemo(() => {
    const devicesInView = allDevices
      .filter((device) => isOnFloor(device, floor))
      .filter((device) => device !== selectedDevice)
      .filter(({ fix }) => ol.extent.containsCoordinate(extent, projectCoordinates([fix.x, fix.y])));
    const cellMetres = (MERGE_CELL_PIXELS * (map.getView().getResolution() ?? 1)) / getScale(transform);
    return [
      ...(devicesInView.length > MAX_LABELLED_DEVICES
        ? createDotShapes(devicesInView, cellMetres)
        : devicesInView.flatMap((device) => createDetailedShapes(device, false))),
      ...createTruthShapes(),
    ];
  }, [allDevices, extent, floor, selectedId, transform, truePositions.value]);
  const selectedShapes = useMemo(
    () => (isOnFloor(selectedDevice, floor) ? createDetailedShapes(selectedDevice, true) : []),
    [selectedDevice, floor],
  );

  useEffect(() => {
    const view = map.getView();
    if (!isFollowing || !isOnFloor(selectedDevice, floor) || view.getInteracting()) return;
    const [position, viewExtent] = [
      projectCoordinates([selectedDevice.fix.x, selectedDevice.fix.y]),
      view.calculateExtent(),
    ];
    const margin = FOLLOW_MARGIN_FRACTION * Math.min(...ol.extent.getSize(viewExtent));
    if (!ol.extent.containsCoordinate(ol.extent.buffer(viewExtent, -margin), position)) view.setCenter(position);
  }, [selectedDevice, extent, floor, isFollowing]);

  return html`
    <${ShapeLayer} shapes=${shapes} zIndex=${Z_INDEX.devices} />
    <${ShapeLayer} shapes=${selectedShapes} zIndex=${Z_INDEX.selection} />
  `;
}
