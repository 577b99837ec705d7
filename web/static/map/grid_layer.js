// The grid that replaces a missing plan.

import { useContext, useMemo } from "preact/hooks";
import { html } from "../components/html.js";
import { roundUpStep } from "./geometry.js";
import { MapContext, ShapeLayer } from "./shape_layer.js";
import { useVisibleExtent } from "./use_map.js";

const MAX_LINES_PER_AXIS = 16;

export function GridLayer() {
  const extent = useVisibleExtent(useContext(MapContext).map);
  const [left, bottom, right, top] = extent;
  const step = roundUpStep(Math.max(right - left, top - bottom, 0.01) / MAX_LINES_PER_AXIS);
  const shapes = useMemo(() => {
    const coordinates = [];
    for (let x = step * Math.ceil(left / step); x <= right; x += step)
      coordinates.push([
        [x, bottom],
        [x, top],
      ]);
    for (let y = step * Math.ceil(bottom / step); y <= top; y += step)
      coordinates.push([
        [left, y],
        [right, y],
      ]);
    return [{ kind: "grid", type: "MultiLineString", coordinates }];
  }, [extent]);
  return html`
    <${ShapeLayer} shapes=${shapes} zIndex=${0} />
    <span class="grid-scale muted">Grid: ${step} m</span>
  `;
}
