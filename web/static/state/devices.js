// The devices and zone events of the current site. They change thousands of times a second, so they are stored in
// place, and readers are notified at a limited rate.

import { computed, signal } from "@preact/signals";
import { compareNames } from "../format.js";
import { enrolledDevices } from "./site.js";

export const MAX_ZONE_EVENTS = 30;

const [MIN_NOTIFY_INTERVAL_MS, MAX_NOTIFY_INTERVAL_MS] = [500, 1500];
const NOTIFY_INTERVAL_MS_PER_DEVICE = 0.15; // The cost of a render grows with the number of devices.
const MAX_TRAIL_POINTS = 8;
const MAX_DEVICES = 20_000; // Above this count, devices that are neither present nor in a zone are evicted.

/** @type {Map<string, Device>} */
const deviceById = new Map();
/** @type {ZoneEvent[]} */
let recentZoneEvents = [];
/** @type {string[] | null} */
let sortedIds = null;
let [timerId, lastNotifyTime] = [0, 0];

const revision = signal(0);
const nameById = computed(() => new Map(enrolledDevices.value.map(({ device, name }) => [device, name])));

/**
 * @template Value
 * @param {() => Value} readValue
 */
const computeOnRevision = (readValue) =>
  computed(() => {
    void revision.value;
    return readValue();
  });

/** Present devices first, then by id. */
export const devices = computeOnRevision(() => {
  sortedIds ??= [...deviceById.keys()].sort(compareNames);
  const sortedDevices = sortedIds.map((id) => /** @type {Device} */ (deviceById.get(id)));
  return sortedDevices.sort((a, b) => Number(a.state !== "present") - Number(b.state !== "present"));
});
/** Newest first. */
export const zoneEvents = computeOnRevision(() => recentZoneEvents);
export const truePositions = signal(/** @type {TruePosition[]} */ ([]));

export const devicesByZone = computed(() => {
  /** @type {Map<string, Device[]>} */
  const groups = new Map();
  for (const device of devices.value)
    for (const zone of device.zones) if (!groups.get(zone)?.push(device)) groups.set(zone, [device]);
  return groups;
});

/**
 * Return the device with `id`, and subscribe to changes.
 * @param {string | undefined} id
 */
export const findDevice = (id) => (id && devices.value.length ? deviceById.get(id) : undefined);

/**
 * Return the name in the registry, or else `id`.
 * @param {string} id
 */
export const getDeviceName = (id) => nameById.value.get(id) ?? id;

/**
 * Return the `candidates` whose id or name contains `search`.
 * @param {Device[]} candidates
 * @param {string} search
 */
export function searchDevices(candidates, search) {
  const [substring, names] = [search.trim().toLowerCase(), nameById.value];
  /** @param {string | null | undefined} text */
  const isMatch = (text) => text?.toLowerCase().includes(substring);
  return substring ? candidates.filter(({ device }) => isMatch(device) || isMatch(names.get(device))) : candidates;
}

function scheduleNotification() {
  const scaledIntervalMs = NOTIFY_INTERVAL_MS_PER_DEVICE * deviceById.size;
  const intervalMs = Math.min(Math.max(scaledIntervalMs, MIN_NOTIFY_INTERVAL_MS), MAX_NOTIFY_INTERVAL_MS);
  timerId ||= setTimeout(notifyReaders, lastNotifyTime + intervalMs - performance.now());
}

function notifyReaders() {
  clearTimeout(timerId);
  [timerId, lastNotifyTime] = [0, performance.now()];
  if (document.hidden) document.addEventListener("visibilitychange", notifyReaders, { once: true });
  else revision.value = revision.peek() + 1;
}

/** @param {Device[]} updates */
export function applyDeviceUpdates(updates) {
  for (const device of updates) {
    const previous = deviceById.get(device.device);
    const [previousFix, { fix }] = [previous?.fix, device];
    const isSameTrack = previous && previousFix?.x != null && fix?.x != null && previousFix.floor === fix.floor;
    device.trail = isSameTrack ? previous.trail : [];
    if (isSameTrack && previousFix.id !== fix.id) {
      device.trail.push(Number(previousFix.x), Number(previousFix.y));
      if (device.trail.length > 2 * MAX_TRAIL_POINTS) device.trail.splice(0, 2);
    }
    if (!previous) sortedIds = null;
    deviceById.set(device.device, device);
  }
  scheduleNotification();
}

/** @param {(device: Device) => boolean} isRetained */
export function retainDevices(isRetained) {
  for (const [id, device] of deviceById) if (!isRetained(device)) deviceById.delete(id);
  sortedIds = null;
  notifyReaders();
}

export function pruneDevices() {
  if (deviceById.size > MAX_DEVICES) retainDevices(({ state, zone }) => state === "present" || zone != null);
}

/** @param {ZoneEvent[]} events */
export function mergeZoneEvents(events) {
  const eventById = new Map([...events, ...recentZoneEvents].map((event) => [event.id, event]));
  recentZoneEvents = [...eventById.values()]
    .sort((a, b) => b.ts - a.ts || b.sequence - a.sequence)
    .slice(0, MAX_ZONE_EVENTS);
  scheduleNotification();
}

export function clearZoneEvents() {
  recentZoneEvents = [];
  scheduleNotification();
}
