// The URL as state: the fragment names the screen, and the query holds the site and the screen's parameters.

import { batch, signal } from "@preact/signals";

/** @typedef {Record<string, string | null | undefined>} ParameterChanges A null value removes the parameter. */

export const screenName = signal("");
export const parameters = signal(/** @type {Record<string, string | undefined>} */ ({}));

function readLocation() {
  batch(() => {
    screenName.value = location.hash.slice(1) || "live";
    parameters.value = Object.fromEntries(new URLSearchParams(location.search));
  });
}

/**
 * @param {string} screen
 * @param {ParameterChanges} values
 */
function formatUrl(screen, values) {
  const entries = Object.entries(values).flatMap(([name, value]) => (value == null ? [] : [[name, value]]));
  return `?${new URLSearchParams(entries)}#${screen}`;
}

/**
 * Return the URL of `screen`, with the current site, floor and device.
 * @param {string} screen
 * @param {ParameterChanges} changes
 */
export function buildUrl(screen, changes = {}) {
  const { site, floor, device } = parameters.value;
  return formatUrl(screen, { site, floor, device, ...changes });
}

/**
 * Open `url` as a new entry of the browser's history.
 * @param {string} url
 */
export function navigateTo(url) {
  history.pushState(null, "", url);
  readLocation();
}

/**
 * Update the current entry of the browser's history.
 * @param {ParameterChanges} changes
 */
export function setParameters(changes) {
  history.replaceState(null, "", formatUrl(screenName.peek(), { ...parameters.peek(), ...changes }));
  readLocation();
}

addEventListener("popstate", readLocation);
readLocation();
