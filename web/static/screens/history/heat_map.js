// The heat map of the time that devices spent on the visible floor.

import { useMemo } from "preact/hooks";
import { SplitLayout } from "../../components/cards.js";
import { Select } from "../../components/forms.js";
import { html } from "../../components/html.js";
import { formatDuration } from "../../format.js";
import { ShapeLayer } from "../../map/shape_layer.js";
import { Z_INDEX, ZoneLayer } from "../../map/site_layers.js";
import { SiteMap } from "../../map/site_map.js";
import { parameters, setParameters } from "../../state/route.js";
import { hasMap, visibleFloor } from "../../state/site.js";
import { ReportCard, useReport } from "./report.js";

const CELL_SIZES = ["1", "2", "5", "10"];
const [MIN_OPACITY, MAX_OPACITY] = [0.1, 0.8];

/**
 * @param {HeatMapCell} cell
 * @param {number} maxSeconds
 * @returns {Shape}
 */
function createCellShape({ x, y, size, seconds }, maxSeconds) {
  const ring = [
    [-1, -1],
    [1, -1],
    [1, 1],
    [-1, 1],
    [-1, -1],
  ].map(([dx, dy]) => [x + (dx * size) / 2, y + (dy * size) / 2]);
  const opacity = MIN_OPACITY + ((MAX_OPACITY - MIN_OPACITY) * seconds) / (maxSeconds || 1);
  return { kind: "heat", type: "Polygon", coordinates: [ring], opacity };
}

/** @param {import("./report.js").ReportProps} props */
export function HeatMapReport({ range, rangeControls }) {
  const [{ cell = "2" }, floor] = [parameters.value, visibleFloor.value];
  const report = useReport("heatmap", { ...range, cell, floor });
  /** @type {HeatMapCell[]} */
  const cells = (report.items ?? []).filter((item) => (item.floor ?? "") === floor);
  const maxSeconds = cells.reduce((maximum, { seconds }) => Math.max(maximum, seconds), 0);
  const shapes = useMemo(() => cells.map((item) => createCellShape(item, maxSeconds)), [report.items]);
  const legend =
    cells.length > 0 &&
    html`
      <p class="legend">
        0 s
        <span class="heat-scale" />
        ${formatDuration(maxSeconds)} per square
      </p>
    `;
  const map =
    hasMap.value &&
    html`
      <${SiteMap} footer=${legend}>
        <${ZoneLayer} />
        <${ShapeLayer} shapes=${shapes} zIndex=${Z_INDEX.heat} />
      <//>
    `;
  return html`
    <${SplitLayout} view=${map}>
      <${ReportCard} title="Heat map" report=${report} emptyText="No position was recorded in this period.">
        ${rangeControls}
        <${Select}
          label="Square"
          options=${CELL_SIZES.map((size) => [size, `${size} m`])}
          value=${cell}
          onValue=${(/** @type {string} */ size) => setParameters({ cell: size })}
        />
      <//>
    <//>
  `;
}
