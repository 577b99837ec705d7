// The editor that ties a plan's image to the site's coordinates by two control points.

import { useMemo, useState } from "preact/hooks";
import { Card, SplitLayout } from "../../components/cards.js";
import { requestConfirmation } from "../../components/dialog.js";
import { Field, Form, parseNumber, toFieldText, useFields } from "../../components/forms.js";
import { html } from "../../components/html.js";
import { formatFloor } from "../../format.js";
import { computePlanTransform, createProjection, formatPlanSize, roundPoint } from "../../map/geometry.js";
import { createPointShape, SelectionLayer } from "../../map/site_layers.js";
import { SiteMap } from "../../map/site_map.js";
import { sendMutation } from "../../state/mutations.js";
import { setParameters } from "../../state/route.js";
import { floors, places, plans } from "../../state/site.js";

/** @typedef {{image: PlanImage, floor?: string, placement?: Placement}} PlanDraft Without `floor`, it adds a floor. */

const POINT_NAMES = /** @type {const} */ (["A", "B"]);

/**
 * Return the control points in map units.
 * @param {Placement | undefined} placement
 * @returns {Record<string, Point | undefined>}
 */
const extractControlPoints = (placement) =>
  placement ? { A: { x: placement.left1, y: -placement.top1 }, B: { x: placement.left2, y: -placement.top2 } } : {};

/**
 * Return a shape of the places of `floor`, as `transform` positions them.
 * @param {string} floor
 * @param {DOMMatrix} transform
 * @returns {Shape}
 */
function createPlacePreview(floor, transform) {
  const points = places.value
    .filter((place) => place.x != null && (place.floor ?? "") === floor)
    .map(({ x, y }) => [x, y]);
  return { kind: "place", type: "MultiPoint", coordinates: createProjection(transform)(points) };
}

/** @param {{draft: PlanDraft, onClose: () => void}} props */
export function PlanEditor({ draft, onClose }) {
  const { x1 = 0, y1 = 0, x2, y2, mirrored = false } = draft.placement ?? {};
  const { values, bindField } = useFields({
    floor: draft.floor ?? "",
    x1: `${x1}`,
    y1: `${y1}`,
    x2: toFieldText(x2),
    y2: toFieldText(y2),
  });
  const [isMirrored, setMirrored] = useState(mirrored);
  const [points, setPoints] = useState(extractControlPoints(draft.placement));
  const [nextPointName, setNextPointName] = useState("A");

  const [{ A, B }, floor] = [points, values.floor.trim()];
  const metres = Object.fromEntries(
    /** @type {const} */ (["x1", "y1", "x2", "y2"]).map((name) => [name, parseNumber(values[name])]),
  );
  const placement =
    A &&
    B &&
    /** @type {Placement} */ ({ left1: A.x, top1: -A.y, left2: B.x, top2: -B.y, ...metres, mirrored: isMirrored });
  const transform = placement && computePlanTransform(placement);

  /**
   * @param {string} name
   * @param {Point} point
   */
  const setPoint = (name, point) => setPoints((previous) => ({ ...previous, [name]: roundPoint(point) }));
  /** @param {MapPick} pick */
  function handlePick(pick) {
    setPoint(nextPointName, pick);
    if (!B) setNextPointName("B");
  }

  async function savePlan() {
    if (!placement) throw new Error("Tap the points A and B on the plan.");
    const question = {
      title: "Replace a plan?",
      text: `${formatFloor(floor)} already has a plan.`,
      confirmLabel: "Replace",
    };
    if (draft.floor == null && plans.value.has(floor) && !(await requestConfirmation(question))) return "";
    await sendMutation("POST", "plan", { ...placement, floor }, draft.image.file);
    setParameters({ floor });
    onClose();
    return "The plan is saved.";
  }

  const shapes = useMemo(() => {
    const pins = Object.entries(points).flatMap(([name, point]) =>
      point ? [createPointShape("selected", point, name, name)] : [],
    );
    return transform ? [createPlacePreview(floor, transform), ...pins] : pins;
  }, [points, values, isMirrored]);
  const hint = transform
    ? `The plan covers ${formatPlanSize(draft.image, transform)}.`
    : `The next tap sets point ${nextPointName}.`;
  const map = html`
    <${SiteMap} draftImage=${draft.image} onPick=${handlePick} footer=${hint}>
      <${SelectionLayer} shapes=${shapes} onDragEnd=${setPoint} />
    <//>
  `;
  return html`
    <${SplitLayout} view=${map}>
      <${Card} title=${draft.floor == null ? "New floor" : `Plan of ${formatFloor(draft.floor)}`}>
        <${Form} action=${savePlan} submitLabel="Save plan" onCancel=${onClose}>
          <p class="muted">
            Tap two distant points, and enter their positions. On a new site, let A be 0, 0 and B its distance along x.
          </p>
          ${
            draft.floor == null &&
            html`
              <${Field}
                label="Floor"
                placeholder="Such as 1"
                required=${floors.value.length > 0}
                ...${bindField("floor")}
              />
            `
          }
          ${POINT_NAMES.map(
            (name, index) => html`
              <div class="fields">
                <button
                  type="button"
                  class="point"
                  aria-label="Set point ${name}"
                  aria-pressed=${name === nextPointName}
                  onClick=${() => setNextPointName(name)}
                >
                  ${name}
                </button>
                <${Field} label="${name}: x (m)" type="number" required ...${bindField(index ? "x2" : "x1")} />
                <${Field} label="${name}: y (m)" type="number" required ...${bindField(index ? "y2" : "y1")} />
              </div>
            `,
          )}
          <label class="checkbox">
            <input type="checkbox" checked=${isMirrored} onChange=${() => setMirrored(!isMirrored)} />
            Mirrored, as when x runs right and y runs down
          </label>
        <//>
      <//>
    <//>
  `;
}
