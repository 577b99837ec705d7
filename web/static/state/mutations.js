// Requests that change the current site. Each resolves once the state includes its effect.

import { signal } from "@preact/signals";
import { ApiError, sendRequest } from "../api/client.js";
import { siteName } from "./site.js";
import { refreshSite } from "./site_loader.js";

const RECEIPT_TIMEOUT_SECONDS = 15;

/** Increases with each request, which makes `useQuery` reload. */
export const mutationCount = signal(0);

/**
 * @param {string} method
 * @param {string} path
 * @param {Query} query
 * @param {BodyInit} [body]
 * @returns {Promise<Receipt>}
 */
export async function sendMutation(method, path, query, body) {
  try {
    const response = await sendRequest(method, path, { site: siteName.peek(), ...query }, { body });
    if (response.status === 202) throw new ApiError(202, "The change is stored, but no worker has confirmed it.");
    return await response.json();
  } finally {
    await refreshSite().catch(() => {}); // The event stream reports a lost connection.
    mutationCount.value++;
  }
}

/** @param {{op: string} & Record<string, unknown>} correction */
export const postCorrection = (correction) =>
  sendMutation("POST", "corrections", { wait: RECEIPT_TIMEOUT_SECONDS }, JSON.stringify(correction));

/** @param {string} id The id of a batch or of another change. */
export const undoChange = (id) => postCorrection({ op: "undo", change: id });
