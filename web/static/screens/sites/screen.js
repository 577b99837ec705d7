// The screen of sites and floors: creating and switching sites, and managing floor plans.

import { useEffect, useState } from "preact/hooks";
import { ActionButton, runAction } from "../../components/actions.js";
import { Card, ItemList, Row, SplitLayout } from "../../components/cards.js";
import { Field, Form, useFields } from "../../components/forms.js";
import { html } from "../../components/html.js";
import { formatCount, formatFloor } from "../../format.js";
import { computePlanTransform, formatPlanSize } from "../../map/geometry.js";
import { decodePlanImage } from "../../map/plan_image.js";
import { AnchorLayer, PlaceLayer } from "../../map/site_layers.js";
import { SiteMap } from "../../map/site_map.js";
import { sendMutation } from "../../state/mutations.js";
import { setParameters } from "../../state/route.js";
import { isReadOnly } from "../../state/session.js";
import { floors, hasMap, openSite, plans, siteName, sites, visibleFloor } from "../../state/site.js";
import { PlanEditor } from "./plan_editor.js";

const MAX_PLAN_BYTES = 10 << 20; // The server's limit. Checking it here avoids the upload.

/** @typedef {import("./plan_editor.js").PlanDraft} PlanDraft */

/** @param {Blob & {name?: string}} file */
async function loadPlanImage(file) {
  if (file.size > MAX_PLAN_BYTES) throw new Error(`${file.name} is larger than 10 MiB.`);
  const image = await decodePlanImage(file);
  if (!image) throw new Error(`${file.name} is not a PNG, JPEG or WebP image.`);
  return image;
}

/** @param {{label: string, onFile: (file: File) => void}} props */
function FileButton({ label, onFile, ...attributes }) {
  /** @param {{currentTarget: HTMLInputElement}} event */
  function handleChange({ currentTarget: input }) {
    if (input.files?.length) onFile(input.files[0]);
    input.value = "";
  }
  return html`
    <label class="button">
      ${label}
      <input
        type="file"
        class="visually-hidden"
        accept="image/png,image/jpeg,image/webp"
        disabled=${isReadOnly.value}
        onChange=${handleChange}
        ...${attributes}
      />
    </label>
  `;
}

/** @param {{onDraft: (draft: PlanDraft) => void}} props */
function FloorList({ onDraft }) {
  /**
   * A new image of the same size keeps the placement.
   * @param {Blob} file
   * @param {string} [floor]
   */
  const openDraft = (file, floor) =>
    runAction(async () => {
      const [image, plan] = [await loadPlanImage(file), floor == null ? undefined : plans.value.get(floor)];
      const isSameSize = plan?.image?.width === image.width && plan.image.height === image.height;
      onDraft({ image, floor, placement: isSameSize ? plan.summary : undefined });
    });
  /** @param {string} floor */
  function renderRow(floor) {
    const [plan, title] = [plans.value.get(floor), formatFloor(floor)];
    const [image, transform] = [plan?.image, plan && computePlanTransform(plan.summary)];
    const question = {
      title: "Remove this plan?",
      text: `The places of ${title} are retained.`,
      confirmLabel: "Remove",
    };
    const removePlan = () => sendMutation("DELETE", "plan", { floor }).then(() => "The plan is removed.");
    return html`
      <${Row}
        key=${floor}
        title=${title}
        detail=${image && transform ? formatPlanSize(image, transform) : plan ? "Corrupt image" : "No plan"}
        isSelected=${floor === visibleFloor.value}
        onSelect=${() => setParameters({ floor })}
      >
        <div class="row-actions">
          <${FileButton}
            label=${plan ? "Replace" : "Add plan"}
            aria-label="${plan ? "Replace" : "Add"} plan of ${title}"
            onFile=${(/** @type {File} */ file) => openDraft(file, floor)}
          />
          ${
            image &&
            html`
              <${ActionButton} action=${() => openDraft(image.file, floor)}>Adjust<//>
            `
          }
          ${
            plan &&
            html`
              <${ActionButton} action=${removePlan} question=${question}>Remove<//>
            `
          }
        </div>
      <//>
    `;
  }
  return html`
    <${Card} title="Floors">
      <${ItemList} items=${floors.value} renderItem=${renderRow} emptyText="This site has no floor plan." />
      <${FileButton} label="Add a floor" onFile=${openDraft} />
      <p class="muted">Select its plan: a PNG, JPEG or WebP image of up to 10 MiB.</p>
    <//>
  `;
}

function SiteList() {
  const { values, bindField } = useFields({ name: "" });
  async function createSite() {
    const name = values.name.trim();
    if (!name) throw new Error("The name is empty.");
    if (sites.value.some(({ site }) => site === name)) throw new Error(`The site “${name}” already exists.`);
    openSite(name, "live");
  }
  /** @param {SiteSummary} summary */
  const renderRow = ({ site, present }) => html`
    <${Row}
      key=${site}
      title=${site}
      detail="${formatCount(present, "device")} present"
      isSelected=${site === siteName.value}
      onSelect=${() => openSite(site, "plans")}
    />
  `;
  return html`
    <${Card} title="Sites">
      <${ItemList} items=${sites.value} renderItem=${renderRow} pageSize=${8} emptyText="No site has data yet." />
      <${Form} action=${createSite} submitLabel="Create site">
        <${Field} label="Name of a new site" required ...${bindField("name")} />
        <p class="muted">A site is listed once it has a plan, an anchor, a place or a device.</p>
      <//>
    <//>
  `;
}

export function SitesScreen() {
  const [draft, setDraft] = useState(/** @type {PlanDraft | null} */ (null));
  useEffect(() => (draft ? () => URL.revokeObjectURL(draft.image.url) : undefined), [draft]);
  if (draft)
    return html`
      <${PlanEditor} draft=${draft} onClose=${() => setDraft(null)} />
    `;
  return html`
    <${SplitLayout}
      view=${
        hasMap.value &&
        html`
          <${SiteMap}>
            <${PlaceLayer} />
            <${AnchorLayer} />
          <//>
        `
      }
    >
      <${FloorList} onDraft=${setDraft} />
      <${SiteList} />
    <//>
  `;
}
