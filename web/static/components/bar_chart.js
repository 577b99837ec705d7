// A bar chart. Chart.js is loaded on first use.

import { useEffect, useRef } from "preact/hooks";
import { colours } from "../state/theme.js";
import { useAsyncData } from "../state/use_query.js";
import { LoadingState } from "./cards.js";
import { html } from "./html.js";

/** @typedef {{label: string, data: number[]}} Series */

const SERIES_COLOURS = ["accent", "success"];

/** @param {{title: string, unit: string, labels: string[], series: Series[], isHorizontal?: boolean}} props */
export function BarChart({ title, unit, labels, series, isHorizontal = false }) {
  const canvasRef = useRef(/** @type {HTMLCanvasElement | null} */ (null));
  const { data: library, error } = useAsyncData("chart.js", () => import("chart.js/auto"));
  const palette = colours.value;
  useEffect(() => {
    if (!canvasRef.current) return;
    const axis = {
      ticks: { color: palette.muted, maxRotation: 0, autoSkipPadding: 16 },
      grid: { color: palette.border },
    };
    const datasets = series.map((entry, index) => ({
      ...entry,
      backgroundColor: palette[SERIES_COLOURS[index]],
      maxBarThickness: 64,
    }));
    const valueAxis = { ...axis, title: { display: true, text: unit, color: palette.muted } };
    const categoryAxis = { ...axis, ticks: { ...axis.ticks, autoSkip: !isHorizontal } };
    const chart = new Chart(canvasRef.current, {
      type: "bar",
      data: { labels, datasets },
      options: {
        animation: false,
        maintainAspectRatio: false,
        color: palette.text,
        interaction: { mode: "index", axis: isHorizontal ? "y" : "x", intersect: false },
        indexAxis: isHorizontal ? "y" : "x",
        scales: isHorizontal ? { x: valueAxis, y: categoryAxis } : { x: categoryAxis, y: valueAxis },
      },
    });
    return () => chart.destroy();
  }, [library, palette, JSON.stringify([labels, series])]);
  if (!library)
    return html`
      <${LoadingState} error=${error} />
    `;
  return html`
    <div class="chart"><canvas ref=${canvasRef} role="img" aria-label=${title} /></div>
  `;
}
