// The replay of a device's track.

import { useEffect, useMemo, useState } from "preact/hooks";
import { Card, SplitLayout } from "../../components/cards.js";
import { Field, Form, useFields } from "../../components/forms.js";
import { html } from "../../components/html.js";
import { formatPosition, formatTime, joinParts } from "../../format.js";
import { ShapeLayer } from "../../map/shape_layer.js";
import { createPointShape, SelectionLayer, Z_INDEX, ZoneLayer } from "../../map/site_layers.js";
import { SiteMap } from "../../map/site_map.js";
import { devices, searchDevices } from "../../state/devices.js";
import { parameters, setParameters } from "../../state/route.js";
import { filterByVisibleFloor, hasMap, visibleFloor } from "../../state/site.js";
import { ReportCard, useReport } from "./report.js";

const FRAME_INTERVAL_MS = 100;
const REPLAY_FRAME_COUNT = 200;

/**
 * Return one line for each stay on `floor`.
 * @param {TrackPoint[]} points
 * @param {string} floor
 * @returns {Shape}
 */
function createTrackShape(points, floor) {
  /** @type {number[][][]} */
  const lines = [[]];
  for (const point of points) {
    const line = lines[lines.length - 1];
    if (point.x != null && point.y != null && (point.floor ?? "") === floor) line.push([point.x, point.y]);
    else if (line.length) lines.push([]);
  }
  return { kind: "trail", type: "MultiLineString", coordinates: lines.filter(({ length }) => length) };
}

/** @param {{start: number, end: number, time: number, point: TrackPoint, onTime: (time: number) => void}} props */
function ReplayControls({ start, end, time, point, onTime }) {
  const [isPlaying, setPlaying] = useState(false);
  useEffect(() => {
    if (!isPlaying) return;
    if (time >= end) return setPlaying(false);
    const timerId = setTimeout(
      () => onTime(Math.min(time + (end - start) / REPLAY_FRAME_COUNT, end)),
      FRAME_INTERVAL_MS,
    );
    return () => clearTimeout(timerId);
  }, [isPlaying, time]);
  function togglePlayback() {
    if (time >= end) onTime(start);
    setPlaying(!isPlaying);
  }
  return html`
    <${Card}
      title="Replay"
      accessory=${html`
        <button type="button" onClick=${togglePlayback}>${isPlaying ? "Pause" : "Play"}</button>
      `}
    >
      <${Field}
        label="Time"
        type="range"
        min=${start}
        max=${end}
        step="1"
        value=${time}
        aria-valuetext=${formatTime(time)}
        onValue=${(/** @type {string} */ value) => onTime(Number(value))}
      />
      <p id="replay-position">${joinParts(formatTime(time), point.zone, formatPosition(point))}</p>
    <//>
  `;
}

function DeviceForm() {
  const { values, bindField } = useFields({ device: parameters.value.device ?? "" });
  const suggestions = searchDevices(devices.value, values.device).map(({ device }) => device);
  return html`
    <${Form}
      action=${async () => setParameters({ device: values.device.trim() })}
      submitLabel="Show track"
      isMutation=${false}
    >
      <${Field} label="Device" required suggestions=${suggestions} ...${bindField("device")} />
    <//>
  `;
}

/** @param {import("./report.js").ReportProps} props */
export function TrackReport({ range, rangeControls }) {
  const { device } = parameters.value;
  const report = useReport("history", device ? { device, ...range } : null);
  /** @type {TrackPoint[]} */
  const points = report.items ?? [];
  const [selectedTime, setTime] = useState(0);
  const [start, end] = [Math.floor(points[0]?.ts), Math.ceil(points.at(-1)?.until ?? 0)];
  const time = Math.min(Math.max(selectedTime, start), end);
  const point = points.findLast(({ ts }) => ts <= time) ?? points.at(0);
  useEffect(() => {
    if (point?.x != null) setParameters({ floor: point.floor ?? "" });
  }, [point?.floor, report.items]);

  const floor = visibleFloor.value;
  const trackShapes = useMemo(() => [createTrackShape(points, floor)], [report.items, floor]);
  const pins = useMemo(
    () => filterByVisibleFloor(point ? [point] : []).map((item) => createPointShape("selected", item)),
    [point, floor],
  );
  const map =
    hasMap.value &&
    html`
      <${SiteMap}>
        <${ZoneLayer} />
        <${ShapeLayer} shapes=${trackShapes} zIndex=${Z_INDEX.devices} />
        <${SelectionLayer} shapes=${pins} />
      <//>
    `;
  return html`
    <${SplitLayout} view=${map}>
      ${
        point &&
        html`
          <${ReplayControls} start=${start} end=${end} time=${time} point=${point} onTime=${setTime} />
        `
      }
      <${ReportCard}
        title="Track"
        report=${report}
        emptyText=${device ? "The device has no fix in this period." : "Enter a device."}
      >
        <${DeviceForm} />
        ${rangeControls}
      <//>
    <//>
  `;
}
