// Hooks for data that only one screen needs.

import { useEffect, useState } from "preact/hooks";
import { getOptionalJson } from "../api/client.js";
import { POLL_INTERVAL_MS, pollRepeatedly } from "../api/polling.js";
import { formatError } from "../format.js";
import { mutationCount } from "./mutations.js";
import { isDisconnected } from "./session.js";

/** @typedef {{data?: any, error?: string}} QueryResult Both are undefined while the first request is pending. */

/**
 * Poll `path`, and reload it after each mutation. `data` is null for status 404, and is retained after an error.
 * @param {string} path
 * @param {Query} query
 * @returns {QueryResult}
 */
export function useQuery(path, query = {}, intervalMs = POLL_INTERVAL_MS) {
  const [result, setResult] = useState(/** @type {QueryResult} */ ({}));
  useEffect(() => {
    const controller = new AbortController();
    pollRepeatedly(controller.signal, async () => {
      const update = await settleRequest(getOptionalJson(path, query));
      if (!controller.signal.aborted) setResult(({ data }) => ({ data, ...update }));
      return intervalMs;
    });
    return () => controller.abort();
  }, [path, JSON.stringify(query), intervalMs, mutationCount.value]);
  return result;
}

/**
 * Call `loadData` once for each value of `key`, and again after a reconnection.
 * @param {string} key
 * @param {() => Promise<unknown>} loadData
 * @returns {QueryResult}
 */
export function useAsyncData(key, loadData) {
  const [result, setResult] = useState(/** @type {QueryResult & {key?: string}} */ ({}));
  useEffect(() => {
    const controller = new AbortController();
    settleRequest(loadData()).then((update) => controller.signal.aborted || setResult({ key, ...update }));
    return () => controller.abort();
  }, [key, isDisconnected.value]);
  return result.key === key ? result : {};
}

/**
 * @param {Promise<unknown>} request
 * @returns {Promise<QueryResult>}
 */
const settleRequest = (request) =>
  request.then(
    (data) => ({ data }),
    (error) => ({ error: formatError(error) }),
  );
