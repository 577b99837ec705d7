// The caller's rights, and the state of the connection.

import { batch, computed, signal } from "@preact/signals";
import { bearerToken, getJson, TOKEN_STORAGE_KEY } from "../api/client.js";
import { formatDuration } from "../format.js";

/** Null until the server has responded. */
export const access = signal(/** @type {{tokens: boolean, rights: string[]} | null} */ (null));
export const isSignedOut = computed(() => access.value?.rights.includes("read") === false);
export const isReadOnly = computed(() => !access.value?.rights.includes("teach"));

export const connectionState = signal(/** @type {"connecting" | "connected" | "disconnected"} */ ("connecting"));
export const connectionError = signal("");
export const isDisconnected = computed(() => connectionState.value === "disconnected");

let clockOffsetSeconds = 0;

/** @param {number} serverTime Unix seconds. */
export function synchronizeClock(serverTime) {
  clockOffsetSeconds = serverTime - Date.now() / 1000;
}

export const getServerTime = () => Date.now() / 1000 + clockOffsetSeconds;

/** @param {number} ts Unix seconds by the server's clock. */
export const formatAge = (ts) => `${formatDuration(getServerTime() - ts)} ago`;

export async function loadAccess() {
  const token = bearerToken.peek();
  const response = await getJson("rights");
  if (token === bearerToken.peek()) access.value = response;
}

/**
 * Store `token` until the tab is closed. Throw if it has no right to read.
 * @param {string} token
 */
export async function signIn(token) {
  if (!/^[\w-]+$/.test(token)) throw new Error("A token has only letters, digits, - and _.");
  const response = await getJson("rights", {}, { token });
  if (!response.rights.includes("read"))
    throw new Error(response.rights.length ? "This token has no right to read." : "This token is invalid.");
  sessionStorage.setItem(TOKEN_STORAGE_KEY, token);
  batch(() => {
    bearerToken.value = token;
    access.value = response;
  });
}

/** Delete the token, and reload the page so that no data remains in memory. */
export function signOut() {
  sessionStorage.removeItem(TOKEN_STORAGE_KEY);
  const pathWithoutToken = location.pathname.replace(/\/s\/[^/]+\/$/, "/");
  history.replaceState(null, "", pathWithoutToken + location.search + location.hash);
  location.reload();
}
