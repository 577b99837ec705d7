// The client for server-sent events. It uses `fetch`, not `EventSource`, so that the token is not in the URL.

import { ApiError, sendRequest } from "./client.js";
import { sleepMs } from "./polling.js";

const IDLE_TIMEOUT_MS = 15_000; // three ping intervals of the server
const MIN_RETRY_DELAY_MS = 500;
const MAX_RETRY_DELAY_MS = 4000;

/**
 * Call `handlers[name](data)` for each event, and the handlers `connect` and `disconnect`. Reconnect until `signal`
 * aborts.
 * @param {string} site
 * @param {Record<string, (data?: any) => void>} handlers
 * @param {AbortSignal} signal
 */
export async function subscribeToEvents(site, handlers, signal) {
  for (let failureCount = 0; !signal.aborted; failureCount++) {
    try {
      handlers.connect();
      for await (const [name, data] of readEvents(site, signal)) {
        if (signal.aborted) return;
        failureCount = 0;
        handlers[name]?.(data);
      }
    } catch (error) {
      if (signal.aborted) return;
      handlers.disconnect(error instanceof ApiError ? error : new ApiError(0, "The connection was lost."));
    }
    await sleepMs(Math.min(MIN_RETRY_DELAY_MS * 2 ** failureCount, MAX_RETRY_DELAY_MS));
  }
}

/**
 * Yield [name, data] pairs with backpressure: nothing is read until the last one is handled. It ends by throwing.
 * @param {string} site
 * @param {AbortSignal} signal
 */
async function* readEvents(site, signal) {
  const controller = new AbortController();
  const abortConnection = () => controller.abort();
  let timerId = setTimeout(abortConnection, IDLE_TIMEOUT_MS);
  signal.addEventListener("abort", abortConnection, { signal: controller.signal });
  try {
    const { body } = await sendRequest("GET", "events", { site }, { signal: controller.signal });
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let partialMessage = ""; ;) {
      const chunk = await reader?.read();
      if (!chunk || chunk.done) throw new ApiError(0, "The server has closed the connection.");
      clearTimeout(timerId);
      timerId = setTimeout(abortConnection, IDLE_TIMEOUT_MS);
      const messages = (partialMessage + chunk.value).split("\n\n");
      partialMessage = messages.pop() ?? "";
      for (const message of messages) {
        const [name, data] = message.split("\n");
        yield [name.slice("event: ".length), JSON.parse(data.slice("data: ".length))];
      }
    }
  } finally {
    clearTimeout(timerId);
    abortConnection();
  }
}
