// The repair screen: the anchors that have changed, and the places to teach again.

import { useMemo } from "preact/hooks";
import { Card, ItemList, Row, SplitLayout } from "../components/cards.js";
import { html } from "../components/html.js";
import { Link } from "../components/link.js";
import { foldName, formatPosition, joinParts } from "../format.js";
import { createPointShape, PlaceLayer, SelectionLayer } from "../map/site_layers.js";
import { SiteMap } from "../map/site_map.js";
import { sortByWalkingOrder } from "../map/walking_order.js";
import { isDisconnected } from "../state/session.js";
import { anchors, filterByVisibleFloor, hasMap, places, siteName, visibleFloor } from "../state/site.js";
import { useQuery } from "../state/use_query.js";

const SURVEY_POLL_INTERVAL_MS = 60_000;

/** @typedef {{anchor: string, previous?: string | null, description: string}} Finding */
/** @typedef {Finding & Position & {title: string, location: string}} LocatedFinding */

/**
 * @param {Health} health
 * @returns {Finding[]}
 */
function listFindings({ silent_anchors, new_anchors, replacements, anchor_changes }) {
  const replacementByAnchor = new Map(Object.entries(replacements));
  return [
    ...silent_anchors.map((anchor) => ({
      anchor,
      description: replacementByAnchor.has(anchor)
        ? `Silent, probably replaced by ${replacementByAnchor.get(anchor)}`
        : "Silent",
    })),
    ...new_anchors.map((anchor) => ({ anchor, description: "New, and in no shot" })),
    ...anchor_changes.map(({ anchor, change, previous }) => ({
      anchor,
      previous,
      description: `Already in the model: ${change === "replaced" ? `replaces ${previous}` : change}`,
    })),
  ];
}

/**
 * Add the anchor's registered position or, without one, the place where its level was highest.
 * @param {Finding} finding
 * @param {SurveyedAnchor[]} surveyedAnchors
 * @returns {LocatedFinding}
 */
function locateFinding(finding, surveyedAnchors) {
  /** @param {{anchor: string}} entry */
  const isMatch = ({ anchor }) => foldName(anchor) === foldName(finding.previous ?? finding.anchor);
  const [registered, surveyed] = [anchors.value.find(isMatch), surveyedAnchors.find(isMatch)];
  const isRegistered = registered?.x != null;
  const { x = null, y = null, floor = null } = (isRegistered ? registered : surveyed) ?? {};
  const location = isRegistered ? formatPosition(registered) : surveyed ? `strongest at ${surveyed.label}` : "";
  return { ...finding, x, y, floor, location, title: (!finding.previous && registered?.name) || finding.anchor };
}

/**
 * @param {LocatedFinding[]} findings
 * @param {Place[]} route
 * @returns {Shape[]}
 */
function createShapes(findings, route) {
  const stops = filterByVisibleFloor(route);
  return [
    { kind: "trail", type: "LineString", coordinates: stops.map(({ x, y }) => [x, y]) },
    ...filterByVisibleFloor(findings).map((finding) => createPointShape("changedAnchor", finding, finding.title)),
    ...stops.map((place) => createPointShape("device", place, `${route.indexOf(place) + 1}. ${place.label}`)),
  ];
}

/** @param {LocatedFinding} finding */
const renderFindingRow = ({ title, description, location }) => html`
  <${Row} title=${title} detail=${joinParts(description, location)} />
`;

/**
 * @param {Place} place
 * @param {number} index
 */
const renderRouteRow = (place, index) => html`
  <${Row} key=${place.label} title="${index + 1}. ${place.label}" detail=${formatPosition(place)}>
    <${Link}
      screen="teach"
      parameters=${{ place: place.label, floor: place.floor }}
      class="button"
      aria-label="Teach ${place.label}"
    >
      Teach
    <//>
  <//>
`;

export function RepairScreen() {
  const { data, error } = useQuery("health", { site: siteName.value });
  const { data: surveyedAnchors } = useQuery("surveyed-anchors", { site: siteName.value }, SURVEY_POLL_INTERVAL_MS);
  /** @type {Health | null | undefined} */
  const health = data;
  const [findings, route, shapes] = useMemo(() => {
    if (!health) return health === null ? [[], [], []] : [undefined, undefined, []];
    const labels = new Set([...health.suggested_labels, ...health.drifted_labels]);
    const locatedFindings = listFindings(health).map((finding) => locateFinding(finding, surveyedAnchors ?? []));
    const orderedPlaces = sortByWalkingOrder(places.value.filter(({ label }) => labels.has(label)));
    return [locatedFindings, orderedPlaces, createShapes(locatedFindings, orderedPlaces)];
  }, [health, surveyedAnchors, places.value, anchors.value, visibleFloor.value]);
  const hasData = health?.frames && !health.silent && !error && !isDisconnected.value;
  const noDataText = "No data: this check needs taught places and current scans.";
  return html`
    <${SplitLayout}
      view=${
        hasMap.value &&
        html`
          <${SiteMap}>
            <${PlaceLayer} />
            <${SelectionLayer} shapes=${shapes} />
          <//>
        `
      }
    >
      <${Card}
        title="Places to teach again"
        accessory=${html`
          <span class="muted">In walking order</span>
        `}
      >
        <${ItemList}
          items=${route}
          error=${error}
          renderItem=${renderRouteRow}
          emptyText=${hasData ? "No place needs new shots." : noDataText}
        />
      <//>
      <${Card} title="Changed anchors">
        <${ItemList}
          items=${findings}
          error=${error}
          renderItem=${renderFindingRow}
          emptyText=${hasData ? "No anchor has changed." : noDataText}
        />
      <//>
    <//>
  `;
}
