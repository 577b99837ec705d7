// Loads the stored data of the current site into the signals of site.js.

import { batch } from "@preact/signals";
import { getJson, getOptionalJson, sendRequest } from "../api/client.js";
import { decodePlanImage } from "../map/plan_image.js";
import * as store from "./site.js";

/** The model version and the changes at the last load. Data that depends on neither is requested every time. */
let loadedVersions = { model: "", changes: "" };
let lastRefresh = Promise.resolve();

/** Calls are serialized, so an old response never overwrites a newer one. */
export function refreshSite() {
  lastRefresh = lastRefresh.then(loadSite, loadSite);
  return lastRefresh;
}

export function resetSite() {
  loadedVersions = { model: "", changes: "" };
  batch(() => {
    store.isSiteLoaded.value = false;
    store.openAlerts.value = [];
  });
}

/**
 * @template Value
 * @param {Signal<Value>} target
 * @param {Value} value
 */
function assignIfChanged(target, value) {
  if (JSON.stringify(value) !== JSON.stringify(target.peek())) target.value = value;
}

async function loadSite() {
  assignIfChanged(store.sites, await getJson("sites"));
  const [site, previousVersions] = [store.siteName.peek(), loadedVersions];
  const model = store.sites.peek().find((summary) => summary.site === site)?.model;
  /** @param {string} path */
  const getStoredData = async (path) => (model == null ? null : getOptionalJson(path, { site }));
  const [changes, enrolledDevices, openAlerts] = await Promise.all([
    getStoredData("changes"),
    getJson("registry/devices", { site }),
    getJson("alerts", { site }),
  ]);
  const versions = { model: `${model}`, changes: JSON.stringify(changes) };
  const [survey, layout] = await Promise.all([
    versions.model !== previousVersions.model && Promise.all(["labels", "batches"].map(getStoredData)),
    versions.changes !== previousVersions.changes &&
      Promise.all([getStoredData("configuration"), getStoredData("plans").then((list) => loadPlans(site, list ?? []))]),
  ]);
  if (loadedVersions !== previousVersions) return; // `resetSite` was called in the meantime.
  loadedVersions = versions;
  batch(() => {
    assignIfChanged(store.changes, changes ?? []);
    assignIfChanged(store.enrolledDevices, enrolledDevices);
    assignIfChanged(store.openAlerts, openAlerts);
    if (survey) {
      assignIfChanged(store.places, survey[0] ?? []);
      assignIfChanged(store.batches, survey[1] ?? []);
    }
    if (layout) {
      assignIfChanged(store.configuration, layout[0] ?? store.EMPTY_CONFIGURATION);
      replacePlans(layout[1]);
    }
    store.isSiteLoaded.value = true;
  });
}

/**
 * @param {string} site
 * @param {PlanSummary[]} summaries
 */
async function loadPlans(site, summaries) {
  /**
   * @param {PlanSummary} summary
   * @returns {Promise<[string, Plan]>}
   */
  async function loadPlan(summary) {
    const floor = summary.floor ?? "";
    const cachedPlan = store.plans.peek().get(floor);
    if (cachedPlan?.summary.digest === summary.digest) return [floor, { summary, image: cachedPlan.image }];
    const file = await (await sendRequest("GET", "plan", { site, floor })).blob();
    return [floor, { summary, image: await decodePlanImage(file) }];
  }
  return new Map(await Promise.all(summaries.map(loadPlan)));
}

/**
 * Release the images that `plans` does not reuse.
 * @param {Map<string, Plan>} plans
 */
function replacePlans(plans) {
  for (const [floor, { image }] of store.plans.peek())
    if (image && plans.get(floor)?.image !== image) URL.revokeObjectURL(image.url);
  store.plans.value = plans;
}
