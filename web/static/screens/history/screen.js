// The history screen: the selection of a report and of its time range.

import { useMemo } from "preact/hooks";
import { SegmentedControl } from "../../components/cards.js";
import { Field, Select } from "../../components/forms.js";
import { html } from "../../components/html.js";
import { parameters, setParameters } from "../../state/route.js";
import { getServerTime } from "../../state/session.js";
import { DwellReport, OccupancyReport } from "./charts.js";
import { HeatMapReport } from "./heat_map.js";
import { TrackReport } from "./track.js";

const REPORTS = [
  { name: "track", title: "Track", component: TrackReport },
  { name: "heatmap", title: "Heat map", component: HeatMapReport },
  { name: "occupancy", title: "Occupancy", component: OccupancyReport },
  { name: "dwell", title: "Dwell", component: DwellReport },
];
const RANGE_OPTIONS = [
  ["3600", "Last hour"],
  ["86400", "Last 24 hours"],
  ["604800", "Last 7 days"],
  ["2592000", "Last 30 days"],
  ["custom", "Custom"],
];
const DEFAULT_RANGE = "3600";

/**
 * Format Unix seconds as the value of a `datetime-local` input.
 * @param {number} ts
 */
function formatLocalTime(ts) {
  const offsetMs = 60_000 * new Date(1000 * ts).getTimezoneOffset();
  return new Date(1000 * ts - offsetMs).toISOString().slice(0, "YYYY-MM-DDThh:mm".length);
}

/**
 * Return the range that the URL selects. A relative range ends now.
 * @returns {TimeRange}
 */
function resolveRange() {
  const { range = DEFAULT_RANGE, from, to } = parameters.value;
  const [start, end] = [from, to].map((text) => new Date(1000 * Number(text)).getTime() / 1000);
  if (range === "custom" && !Number.isNaN(start + end)) return { from: start, to: end };
  const now = Math.ceil(getServerTime());
  return { from: now - (Number(range) || Number(DEFAULT_RANGE)), to: now };
}

/** @param {{name: "from" | "to", label: string, range: TimeRange}} props */
function TimeField({ name, label, range }) {
  /** @param {string} text */
  const setTime = (text) => text && setParameters({ [name]: `${new Date(text).getTime() / 1000}` });
  return html`
    <${Field} label=${label} type="datetime-local" defaultValue=${formatLocalTime(range[name])} onValue=${setTime} />
  `;
}

export function HistoryScreen() {
  const { report: reportName, range: rangeName = DEFAULT_RANGE, from, to } = parameters.value;
  const report = REPORTS.find(({ name }) => name === reportName) ?? REPORTS[0];
  const range = useMemo(resolveRange, [report, rangeName, from, to]);
  /** @param {string} name */
  const selectRange = (name) =>
    setParameters(
      name === "custom"
        ? { range: name, from: `${range.from}`, to: `${range.to}` }
        : { range: name, from: null, to: null },
    );
  const rangeControls = html`
    <${Select} label="Period" options=${RANGE_OPTIONS} value=${rangeName} onValue=${selectRange} />
    ${
      rangeName === "custom" &&
      html`
        <${TimeField} name="from" label="From" range=${range} />
        <${TimeField} name="to" label="To" range=${range} />
      `
    }
  `;
  return html`
    <div class="tabs">
      <${SegmentedControl}
        label="Report"
        options=${REPORTS.map(({ name, title }) => [name, title])}
        value=${report.name}
        onValue=${(/** @type {string} */ name) => setParameters({ report: name })}
      />
    </div>
    <${report.component} range=${range} rangeControls=${rangeControls} />
  `;
}
