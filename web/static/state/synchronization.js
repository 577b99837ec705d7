// Keeps the state of the current site up to date, through polling and the event stream.

import { batch, effect, untracked } from "@preact/signals";
import { bearerToken, getJson } from "../api/client.js";
import { subscribeToEvents } from "../api/event_stream.js";
import { POLL_INTERVAL_MS, pollRepeatedly } from "../api/polling.js";
import * as devices from "./devices.js";
import { access, connectionError, connectionState, isSignedOut, loadAccess, synchronizeClock } from "./session.js";
import { siteName } from "./site.js";
import { refreshSite, resetSite } from "./site_loader.js";

const TRUTH_POLL_INTERVAL_MS = 300;

/** Synchronize while the caller may read. Restart when the site or the token changes. */
export function startSynchronization() {
  effect(() => {
    const [site, controller] = [siteName.value, new AbortController()];
    void bearerToken.value;
    if (!isSignedOut.value) untracked(() => synchronizeSite(site, controller.signal));
    return () => controller.abort();
  });
}

/**
 * @param {string} site
 * @param {AbortSignal} signal
 */
function synchronizeSite(site, signal) {
  resetSite();
  devices.clearZoneEvents();
  devices.retainDevices(() => false);
  devices.truePositions.value = [];
  connectionState.value = "connecting";
  subscribeToEvents(site, createStreamHandlers(site, signal), signal);
  pollRepeatedly(signal, async () => {
    if (!access.peek()) await loadAccess();
    await refreshSite();
    devices.pruneDevices();
    return POLL_INTERVAL_MS;
  });
  pollRepeatedly(signal, async () => {
    const positions = await getJson("truth", { site });
    if (!signal.aborted && positions.length + devices.truePositions.peek().length)
      devices.truePositions.value = positions;
    return positions.length ? TRUTH_POLL_INTERVAL_MS : POLL_INTERVAL_MS;
  });
}

/**
 * @param {string} site
 * @param {AbortSignal} signal
 */
function createStreamHandlers(site, signal) {
  /** @type {Set<string> | null} The device ids in the snapshot that is being received. */
  let snapshotIds = null;
  const loadZoneEvents = () =>
    getJson("zone-events", { site, limit: devices.MAX_ZONE_EVENTS }).then(
      (events) => signal.aborted || devices.mergeZoneEvents(events),
      () => {}, // The next connection loads them again.
    );
  return {
    connect() {
      snapshotIds = new Set();
    },
    reset() {
      snapshotIds = new Set();
      devices.clearZoneEvents();
    },
    /** @param {Device[]} updates */
    devices(updates) {
      devices.applyDeviceUpdates(updates);
      if (snapshotIds) for (const { device } of updates) snapshotIds.add(device);
    },
    ready() {
      devices.retainDevices(({ device }) => Boolean(snapshotIds?.has(device)));
      snapshotIds = null;
      connectionState.value = "connected";
      loadZoneEvents();
    },
    zones: devices.mergeZoneEvents,
    gap: loadZoneEvents,
    /** @param {{time: number}} data */
    ping: ({ time }) => synchronizeClock(time),
    /** @param {import("../api/client.js").ApiError} error */
    disconnect(error) {
      batch(() => {
        connectionState.value = "disconnected";
        connectionError.value = error.message;
        if (error.status === 401) access.value = { tokens: true, rights: [] };
      });
    },
  };
}
