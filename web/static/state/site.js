// The stored data of the current site, and the values derived from it.

import { computed, signal } from "@preact/signals";
import { compareNames } from "../format.js";
import { buildUrl, navigateTo, parameters, setParameters } from "./route.js";

/** @type {Configuration} */
export const EMPTY_CONFIGURATION = { zones: {}, rules: {}, anchors: {} };

export const sites = signal(/** @type {SiteSummary[]} */ ([]));
const initialSite = computed(() => sites.value.find(({ site }) => site === "default") ?? sites.value[0]);
export const siteName = computed(() => parameters.value.site || initialSite.value?.site || "default");
export const isSiteLoaded = signal(false);

export const places = signal(/** @type {Place[]} */ ([]));
export const batches = signal(/** @type {Batch[]} */ ([]));
export const changes = signal(/** @type {Change[]} */ ([]));
export const configuration = signal(EMPTY_CONFIGURATION);
/** By floor. In all state, "" stands for the floor without a name. */
export const plans = signal(/** @type {Map<string, Plan>} */ (new Map()));
export const enrolledDevices = signal(/** @type {EnrolledDevice[]} */ ([]));
export const openAlerts = signal(/** @type {Alert[]} */ ([]));

export const zones = computed(() => Object.values(configuration.value.zones));
export const anchors = computed(() => Object.values(configuration.value.anchors));
export const positionedItems = computed(() => [...places.value, ...anchors.value].filter(({ x }) => x != null));
export const hasMap = computed(() => plans.value.size + positionedItems.value.length + zones.value.length > 0);

/** The zones that presence uses: the polygons or, without any, the zones of the places. */
export const zoneNames = computed(() => {
  const names = zones.value.length ? zones.value.map(({ name }) => name) : places.value.map(({ zone }) => zone);
  return [...new Set(names)].sort(compareNames);
});

export const floors = computed(() => {
  const items = [...positionedItems.value, ...[...places.value, ...zones.value].filter(({ floor }) => floor)];
  return [...new Set([...plans.value.keys(), ...items.map(({ floor }) => floor ?? "")])].sort(compareNames);
});

export const visibleFloor = computed(() => {
  const { floor } = parameters.value;
  return floor != null && floors.value.includes(floor) ? floor : (floors.value[0] ?? "");
});

/**
 * Return the `items` that have coordinates on the visible floor.
 * @template {Position} Item
 * @param {Item[]} items
 */
export const filterByVisibleFloor = (items) =>
  /** @type {(Item & Point)[]} */ (items.filter(({ x, floor }) => x != null && (floor ?? "") === visibleFloor.value));

/**
 * @param {string} site
 * @param {string} screen
 */
export function openSite(site, screen) {
  setParameters({ site: siteName.peek() }); // Back must return to this site, even if it was only the default.
  navigateTo(buildUrl(screen, { site, floor: null, device: null }));
}
