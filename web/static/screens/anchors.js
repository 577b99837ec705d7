// The anchors screen: naming anchors and positioning them on the map.

import { useMemo } from "preact/hooks";
import { ActionButton, runAction } from "../components/actions.js";
import { Badge, Card, ItemList, Row, SplitLayout } from "../components/cards.js";
import { CoordinateFields, Field, Form, parseNumber, parseText, toFieldText, useFields } from "../components/forms.js";
import { html } from "../components/html.js";
import { formatPosition, joinParts } from "../format.js";
import { DragHandle } from "../map/drag_handle.js";
import { findNearest, roundPoint } from "../map/geometry.js";
import { AnchorLayer, createPointShape, SelectionLayer, visibleAnchors, ZoneLayer } from "../map/site_layers.js";
import { SiteMap } from "../map/site_map.js";
import { postCorrection } from "../state/mutations.js";
import { formatAge, isDisconnected, isReadOnly } from "../state/session.js";
import { anchors, floors, siteName, visibleFloor } from "../state/site.js";
import { useQuery } from "../state/use_query.js";

const MAX_DRAG_HANDLES = 5;
const SURVEY_POLL_INTERVAL_MS = 60_000;
const EMPTY_ANCHOR = { anchor: "", name: "", x: "", y: "", floor: "" };
const SEVERITY_BY_STATUS = { active: "success", silent: "warning", offline: "danger" };

/** @param {Partial<Anchor>} anchor */
const saveAnchor = (anchor) =>
  postCorrection({ op: "configure", anchors: [anchor] }).then(() => `Saved “${anchor.name ?? anchor.anchor}”.`);

/**
 * @param {string} anchor
 * @param {Point} point
 */
const positionAnchor = (anchor, point) =>
  runAction(() => saveAnchor({ anchor, ...roundPoint(point), floor: parseText(visibleFloor.value) }));

/** @param {{onSelect: (anchor: Anchor) => void}} props */
function AnchorList({ onSelect }) {
  const { data, error } = useQuery("registry/anchors", { site: siteName.value });
  /** @param {AnchorStatus} entry */
  function renderRow(entry) {
    const { anchor, name, status, last_report } = entry;
    const question = {
      title: "Remove this anchor?",
      text: `This removes the name and position of “${anchor}”.`,
      confirmLabel: "Remove",
    };
    const removeAnchor = () => postCorrection({ op: "remove", anchors: [anchor] }).then(() => `Removed “${anchor}”.`);
    const detail = joinParts(
      name && anchor,
      formatPosition(entry) || "No position",
      last_report && `heard ${formatAge(last_report)}`,
    );
    return html`
      <${Row} key=${anchor} title=${name ?? anchor} detail=${detail} onSelect=${() => onSelect(entry)}>
        ${
          !error &&
          !isDisconnected.value &&
          html`
            <${Badge} severity=${SEVERITY_BY_STATUS[status]}>${status}<//>
          `
        }
        <${ActionButton} action=${removeAnchor} question=${question} aria-label="Remove ${name ?? anchor}">Remove<//>
      <//>
    `;
  }
  return html`
    <${Card} title="Anchors">
      <${ItemList}
        items=${data === null ? [] : data}
        error=${error}
        renderItem=${renderRow}
        emptyText="No anchor is registered."
      />
    <//>
  `;
}

export function AnchorsScreen() {
  const { values, updateValues, bindField } = useFields(EMPTY_ANCHOR);
  const { data: surveyedAnchors } = useQuery("surveyed-anchors", { site: siteName.value }, SURVEY_POLL_INTERVAL_MS);
  const registeredIds = new Set(anchors.value.map(({ anchor }) => anchor));
  const unregisteredIds = /** @type {SurveyedAnchor[]} */ (surveyedAnchors ?? [])
    .map(({ anchor }) => anchor)
    .filter((id) => !registeredIds.has(id));
  /** @type {Partial<Anchor>[]} */
  const unpositioned = [
    ...anchors.value.filter(({ x }) => x == null),
    ...unregisteredIds.map((anchor) => ({ anchor })),
  ];
  const [x, y] = [parseNumber(values.x), parseNumber(values.y)];

  /** @param {Partial<Anchor>} entry */
  function editAnchor({ anchor, name, x, y, floor }) {
    updateValues({ anchor, name: toFieldText(name), x: toFieldText(x), y: toFieldText(y), floor: toFieldText(floor) });
    document.getElementById("anchor-form")?.scrollIntoView({ block: "nearest" });
  }
  /** @param {MapPick} pick */
  function handlePick(pick) {
    const [nearestAnchor, point] = [findNearest(visibleAnchors.value, pick), roundPoint(pick)];
    if (nearestAnchor) editAnchor(nearestAnchor);
    else updateValues({ x: `${point.x}`, y: `${point.y}`, floor: visibleFloor.value });
  }
  /**
   * @param {string} anchor
   * @param {Point} point
   */
  function handleDrop(anchor, point) {
    if (values.anchor === anchor) updateValues(EMPTY_ANCHOR); // Otherwise the form would restore the old position.
    return positionAnchor(anchor, point);
  }
  async function submitAnchor() {
    const floor = parseText(values.floor) ?? (x == null ? undefined : parseText(visibleFloor.value));
    const message = await saveAnchor({ anchor: values.anchor.trim(), name: parseText(values.name), x, y, floor });
    updateValues(EMPTY_ANCHOR);
    return message;
  }

  const pins = useMemo(() => (x != null && y != null ? [createPointShape("selected", { x, y })] : []), [x, y]);
  const footer =
    !isReadOnly.value &&
    html`
      <div class="chips">
        <span>${unpositioned.length ? "Drag onto the map:" : "Drag an anchor to move it."}</span>
        ${unpositioned.slice(0, MAX_DRAG_HANDLES).map(
          (entry) => html`
            <${DragHandle} key=${entry.anchor} id=${entry.anchor} onClick=${() => editAnchor(entry)}>
              ${entry.name ?? entry.anchor}
            <//>
          `,
        )}
      </div>
    `;
  const map = html`
    <${SiteMap} onPick=${handlePick} onDrop=${handleDrop} footer=${footer}>
      <${ZoneLayer} />
      <${AnchorLayer} hasLabels onDragEnd=${isReadOnly.value ? undefined : handleDrop} />
      <${SelectionLayer} shapes=${pins} />
    <//>
  `;
  return html`
    <${SplitLayout} view=${map}>
      <${Card} id="anchor-form" title="Add or edit an anchor">
        <${Form}
          action=${submitAnchor}
          submitLabel="Save anchor"
          onCancel=${values.anchor ? () => updateValues(EMPTY_ANCHOR) : undefined}
        >
          <p class="muted">Positioned anchors give fixes before any place is taught.</p>
          <div class="fields">
            <${Field}
              label="Anchor"
              placeholder="Its id"
              required
              suggestions=${unregisteredIds}
              ...${bindField("anchor")}
            />
            <${Field} label="Name" ...${bindField("name")} />
          </div>
          <div class="fields">
            <${CoordinateFields} bindField=${bindField} />
            <${Field}
              label="Floor"
              placeholder=${visibleFloor.value}
              suggestions=${floors.value}
              ...${bindField("floor")}
            />
          </div>
        <//>
      <//>
      <${AnchorList} onSelect=${editAnchor} />
    <//>
  `;
}
