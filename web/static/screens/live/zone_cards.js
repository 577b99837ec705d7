// The current occupancy of zones, and the latest zone events.

import { Card, ItemList, Row } from "../../components/cards.js";
import { html } from "../../components/html.js";
import { compareNames, formatTime } from "../../format.js";
import { devicesByZone, getDeviceName, zoneEvents } from "../../state/devices.js";

const PAGE_SIZE = 6;
const VERB_BY_EVENT = { enter: "entered", exit: "left" };

export function OccupancyCard() {
  const counts = [...devicesByZone.value].map(([zone, { length }]) => ({ zone, count: length }));
  counts.sort((a, b) => b.count - a.count || compareNames(a.zone, b.zone));
  /** @param {{zone: string, count: number}} entry */
  const renderRow = ({ zone, count }) => html`
    <${Row} title=${zone}>
      <progress value=${count} max=${counts[0].count} aria-hidden="true" />
      <b>${count.toLocaleString()}</b>
    <//>
  `;
  return html`
    <${Card} title="Occupancy">
      <${ItemList} items=${counts} renderItem=${renderRow} pageSize=${PAGE_SIZE} emptyText="No device is in a zone." />
    <//>
  `;
}

/** @param {ZoneEvent} event */
const renderEventRow = ({ device, event, zone, ts }) => html`
  <${Row} title="${getDeviceName(device)} ${event === "away" ? "went away" : `${VERB_BY_EVENT[event]} ${zone}`}">
    <span class="muted">${formatTime(ts)}</span>
  <//>
`;

export const ZoneEventCard = () => html`
  <${Card} title="Zone events">
    <${ItemList}
      items=${zoneEvents.value}
      renderItem=${renderEventRow}
      pageSize=${PAGE_SIZE}
      emptyText="No event yet."
    />
  <//>
`;
