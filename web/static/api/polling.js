// Periodic requests.

const HIDDEN_PAGE_DELAY_MS = 300;

export const POLL_INTERVAL_MS = 3000;

/** @param {number} delayMs */
export const sleepMs = (delayMs) => new Promise((resolve) => setTimeout(resolve, delayMs));

/**
 * Call `runPoll`, which returns the next delay in ms, while the page is visible and until `signal` aborts. A failed
 * poll is retried.
 * @param {AbortSignal} signal
 * @param {() => Promise<number>} runPoll
 */
export async function pollRepeatedly(signal, runPoll) {
  while (!signal.aborted)
    await sleepMs(document.hidden ? HIDDEN_PAGE_DELAY_MS : await runPoll().catch(() => POLL_INTERVAL_MS));
}
