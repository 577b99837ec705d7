// The occupancy and dwell charts.

import { BarChart } from "../../components/bar_chart.js";
import { Card, ItemList, Row, SplitLayout } from "../../components/cards.js";
import { Select } from "../../components/forms.js";
import { html } from "../../components/html.js";
import { formatCount, formatDuration, formatTime } from "../../format.js";
import { parameters, setParameters } from "../../state/route.js";
import { zoneNames } from "../../state/site.js";
import { ReportCard, useReport } from "./report.js";

const INTERVALS_SECONDS = [60, 300, 900, 3600, 6 * 3600, 86_400, 7 * 86_400];
const MAX_INTERVAL_BARS = 120;
const MAX_ZONE_BARS = 15;

/** @param {Parameters<typeof BarChart>[0]} props */
const ChartView = (props) =>
  props.labels.length > 0 &&
  html`
    <section class="view">
      <h2 class="toolbar">${props.title}</h2>
      <${BarChart} ...${props} />
    </section>
  `;

/** @param {import("./report.js").ReportProps} props */
export function OccupancyReport({ range, rangeControls }) {
  const { zone = zoneNames.value.at(0) } = parameters.value;
  const interval =
    INTERVALS_SECONDS.find((seconds) => range.to - range.from <= MAX_INTERVAL_BARS * seconds) ?? 7 * 86_400;
  const report = useReport(
    "occupancy",
    zone ? { zone, interval, from: range.from - (range.from % 60), to: range.to } : null,
  );
  /** @type {OccupancyInterval[]} */
  const items = report.items ?? [];
  const series = [
    { label: "Peak", data: items.map(({ peak }) => peak) },
    { label: "Mean", data: items.map(({ mean }) => mean) },
  ];
  const chart = html`
    <${ChartView}
      title="Devices in ${zone}, per ${formatDuration(interval)}"
      unit="Devices"
      labels=${items.map(({ start }) => formatTime(start))}
      series=${series}
    />
  `;
  return html`
    <${SplitLayout} view=${chart}>
      <${ReportCard}
        title="Occupancy"
        report=${report}
        emptyText=${zone ? "No data in this period." : "This site has no zone."}
      >
        <${Select}
          label="Zone"
          options=${zoneNames.value.map((name) => [name, name])}
          value=${zone}
          onValue=${(/** @type {string} */ name) => setParameters({ zone: name })}
        />
        ${rangeControls}
        ${
          items.length > 0 &&
          html`
            <p>Peak: ${formatCount(Math.max(...series[0].data), "device")}</p>
          `
        }
      <//>
    <//>
  `;
}

/**
 * Return the statistics of each zone, by descending mean dwell.
 * @param {Visit[]} visits
 */
function summarizeVisits(visits) {
  const summaries = [...Map.groupBy(visits, ({ zone }) => zone)].map(([zone, members]) => {
    const totalSeconds = members.reduce((sum, { dwell }) => sum + dwell, 0);
    return { zone, visitCount: members.length, meanSeconds: totalSeconds / members.length };
  });
  return summaries.sort((a, b) => b.meanSeconds - a.meanSeconds);
}

/** @param {import("./report.js").ReportProps} props */
export function DwellReport({ range, rangeControls }) {
  const report = useReport("visits", range);
  const summaries = summarizeVisits(report.items ?? []);
  const bars = summaries.slice(0, MAX_ZONE_BARS);
  const series = [{ label: "Mean dwell", data: bars.map(({ meanSeconds }) => meanSeconds / 60) }];
  const chart = html`
    <${ChartView}
      title="Zones with the longest mean dwell"
      unit="Minutes"
      isHorizontal
      labels=${bars.map(({ zone }) => zone)}
      series=${series}
    />
  `;
  /** @param {typeof summaries[number]} summary */
  const renderRow = ({ zone, visitCount, meanSeconds }) => html`
    <${Row} title=${zone} detail="${formatCount(visitCount, "visit")}, mean ${formatDuration(meanSeconds)}" />
  `;
  return html`
    <${SplitLayout} view=${chart}>
      <${ReportCard} title="Dwell" report=${report} emptyText="No visit in this period.">${rangeControls}<//>
      ${
        summaries.length > 0 &&
        html`
          <${Card} title="Visits by zone"><${ItemList} items=${summaries} renderItem=${renderRow} /><//>
        `
      }
    <//>
  `;
}
