// The health screen: input, lag, findings and rejects. A check without current data never reads as a success.

import { Badge, Card, ItemList, LoadingState, Row } from "../components/cards.js";
import { html } from "../components/html.js";
import { Link } from "../components/link.js";
import { formatCount, formatDuration, formatTime, joinParts } from "../format.js";
import { formatAge, isDisconnected } from "../state/session.js";
import { places, siteName, sites } from "../state/site.js";
import { useQuery } from "../state/use_query.js";

const MAX_LAG_SECONDS = 5;
const MAX_REJECTS = 100;
const MAX_PAYLOAD_CHARACTERS = 300;

/** @typedef {{value: string, note: string, severity?: Severity}} Metric */

/**
 * @param {Status | undefined} status Undefined while disconnected.
 * @returns {Record<string, Metric>}
 */
function computeMetrics(status) {
  /** @type {Metric} */
  const disconnected = { value: "Disconnected", note: "No current data", severity: "danger" };
  if (!status) return { Scans: disconnected, Lag: disconnected, Devices: disconnected, Model: disconnected };
  const [site, { lag }] = [siteName.value, status];
  const { model, present = 0, stale = 0 } = sites.value.find((summary) => summary.site === site) ?? {};
  const lastHeard = new Map(Object.entries(status.last_heard)).get(site);
  // The workers record heartbeats only for a site that has a model.
  const fallbackNote = present
    ? "Devices are heard"
    : model
      ? "No frame or heartbeat has arrived"
      : "No device has been heard";
  const scanNote = lastHeard ? `Last heard ${formatAge(lastHeard)}` : fallbackNote;
  const [isActive, isLagging] = [status.active_sites.includes(site) || present > 0, lag.seconds > MAX_LAG_SECONDS];
  const shotCount = places.value.reduce((sum, { shots }) => sum + shots, 0);
  return {
    Scans: { value: isActive ? "Arriving" : "No data", note: scanNote, severity: isActive ? "success" : "warning" },
    Lag:
      isActive || isLagging
        ? {
            value: formatDuration(lag.seconds),
            note: `${formatCount(lag.records, "record")} uncommitted`,
            severity: isLagging ? "danger" : "success",
          }
        : { value: "No data", note: "Nothing to process", severity: "neutral" },
    Devices: {
      value: present.toLocaleString(),
      note: stale ? `${stale.toLocaleString()} more not heard recently` : "Present now",
    },
    Model: {
      value: model ? `Version ${model}` : "None",
      note: `${formatCount(places.value.length, "place")}, ${formatCount(shotCount, "shot")}`,
    },
  };
}

/** @param {{title: string, items: string[], hasData: boolean, advice: Children}} props */
function FindingCard({ title, items, hasData, advice }) {
  const [severity, text] = items.length
    ? ["warning", items.length]
    : hasData
      ? ["success", "None"]
      : ["neutral", "No data"];
  return html`
    <${Card}
      title=${title}
      accessory=${html`
        <${Badge} severity=${severity}>${text}<//>
      `}
    >
      ${
        items.length > 0 &&
        html`
          <p class="muted">${advice}</p>
          <${ItemList}
            items=${items}
            pageSize=${5}
            renderItem=${(/** @type {string} */ item) => html`
              <${Row} title=${item} />
            `}
          />
        `
      }
    <//>
  `;
}

/** @param {{status?: Status, health?: Health | null}} props */
function Findings({ status, health }) {
  const isActive = Boolean(status?.active_sites.includes(siteName.value));
  const hasSamples = isActive && Boolean(health?.frames);
  const repairLink = html`
    <${Link} screen="repair">Repair the site<//>
  `;
  const confusable = Object.entries(health?.confusable ?? {}).map(
    ([label, others]) => `${label}: like ${others.join(", ")}`,
  );
  return html`
    <div id="findings">
      <${FindingCard}
        title="Problems"
        items=${health?.problems ?? status?.problems ?? []}
        hasData=${isActive}
        advice="Disks, webhooks, gateways and coordinates."
      />
      <${FindingCard}
        title="Silent anchors"
        items=${health?.silent_anchors ?? []}
        hasData=${hasSamples}
        advice=${repairLink}
      />
      <${FindingCard}
        title="New anchors"
        items=${health?.new_anchors ?? []}
        hasData=${hasSamples}
        advice=${repairLink}
      />
      <${FindingCard}
        title="Drifted places"
        items=${health?.drifted_labels ?? []}
        hasData=${hasSamples}
        advice=${repairLink}
      />
      <${FindingCard}
        title="Confusable places"
        items=${confusable}
        hasData=${isActive && Boolean(health)}
        advice="Add an anchor, or give them one zone."
      />
    </div>
  `;
}

/** @param {Reject} reject */
function renderRejectRow({ reason, advice, ts, topic, offset, index, original }) {
  const bytes = Uint8Array.from(atob(original.replaceAll("-", "+").replaceAll("_", "/")), (text) => text.charCodeAt(0));
  return html`
    <li>
      <div class="row-text">
        <span class="title">${reason}</span>
        <span class="muted">
          ${joinParts(formatTime(ts), topic, offset >= 0 && `offset ${offset}`, index != null && `item ${index}`)}
        </span>
        <code class="muted">${new TextDecoder().decode(bytes).slice(0, MAX_PAYLOAD_CHARACTERS)}</code>
        <span>${advice}</span>
      </div>
    </li>
  `;
}

export function HealthScreen() {
  const [statusResult, healthResult] = [useQuery("status"), useQuery("health", { site: siteName.value })];
  const rejects = useQuery("rejects", { limit: MAX_REJECTS });
  const isOutdated = isDisconnected.value || Boolean(statusResult.error);
  if (!statusResult.data && !isOutdated)
    return html`
      <div class="column"><${LoadingState} /></div>
    `;
  const status = isOutdated ? undefined : statusResult.data;
  return html`
    <div class="column wide">
      <div id="metrics">
        ${Object.entries(computeMetrics(status)).map(
          ([title, { value, note, severity = "" }]) => html`
            <${Card} title=${title}>
              <p class="metric ${severity}">${value}</p>
              <p class="muted">${note}</p>
            <//>
          `,
        )}
      </div>
      <${Findings} status=${status} health=${isOutdated || healthResult.error ? null : healthResult.data} />
      <${Card}
        title="Rejects"
        accessory=${html`
          <span class="muted">Of all sites</span>
        `}
      >
        <${ItemList}
          items=${rejects.data}
          error=${rejects.error}
          renderItem=${renderRejectRow}
          pageSize=${10}
          emptyText=${isOutdated ? "Disconnected: no data." : "No input has been rejected."}
        />
      <//>
    </div>
  `;
}
