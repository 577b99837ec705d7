// The HTTP API client. Paths are relative, so the console also works below /s/TOKEN/ and behind a proxy.

import { signal } from "@preact/signals";
import { capitalizeText } from "../format.js";

const REQUEST_TIMEOUT_MS = 90_000;

export const TOKEN_STORAGE_KEY = "fewfix.token";
export const bearerToken = signal(sessionStorage.getItem(TOKEN_STORAGE_KEY));

/** @typedef {{body?: BodyInit, signal?: AbortSignal, token?: string | null}} RequestOptions */

export class ApiError extends Error {
  /**
   * @param {number} status The HTTP status, or 0 without a response.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * Return the response, or throw an `ApiError`. Empty values of `query` are omitted.
 * @param {string} method
 * @param {string} path
 * @param {Query} query
 * @param {RequestOptions} options
 */
export async function sendRequest(method, path, query = {}, options = {}) {
  const { body, signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS), token = bearerToken.peek() } = options;
  const headers = new Headers(token ? { Authorization: `Bearer ${token}` } : {});
  const parameters = Object.entries(query).flatMap(([name, value]) =>
    (value ?? "") === "" ? [] : [[name, `${value}`]],
  );
  const url = `api/${path}?${new URLSearchParams(parameters)}`;
  const response = await fetch(url, { method, headers, body, signal }).catch(() => {
    const caveat = method === "GET" ? "" : " The change may or may not have been stored.";
    throw new ApiError(0, `The server does not respond.${caveat}`);
  });
  if (response.ok) return response;
  const { message = `the server responded with status ${response.status}` } = await response.json().catch(() => ({}));
  throw new ApiError(response.status, `${capitalizeText(message)}.`);
}

/**
 * @param {string} path
 * @param {Query} [query]
 * @param {RequestOptions} [options]
 */
export const getJson = async (path, query, options) => (await sendRequest("GET", path, query, options)).json();

/**
 * Like `getJson`, but return null for status 404.
 * @param {string} path
 * @param {Query} query
 */
export const getOptionalJson = (path, query) =>
  getJson(path, query).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
