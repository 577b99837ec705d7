// The paged history queries, as items or as a CSV download.

import { getJson, sendRequest } from "./client.js";

const PAGE_SIZE = 10_000;
const MAX_DISPLAYED_ITEMS = 50_000;
const REVOKE_DELAY_MS = 60_000;

/**
 * Return up to MAX_DISPLAYED_ITEMS items, and whether more exist.
 * @param {string} path
 * @param {Query} query
 */
export async function fetchItems(path, query) {
  const items = [];
  let cursor = null;
  do {
    const page = await getJson(path, { ...query, limit: PAGE_SIZE, cursor });
    items.push(...page.items);
    cursor = page.next;
  } while (cursor && items.length < MAX_DISPLAYED_ITEMS);
  return { items, isTruncated: Boolean(cursor) };
}

/**
 * Save all pages as one CSV file.
 * @param {string} path
 * @param {Query} query
 */
export async function downloadCsv(path, query) {
  const pages = [];
  let cursor = null;
  do {
    const response = await sendRequest("GET", path, { ...query, format: "csv", limit: PAGE_SIZE, cursor });
    const text = await response.text();
    pages.push(pages.length ? text.slice(text.indexOf("\n") + 1) : text); // Each page has a header row.
    cursor = response.headers.get("X-Next-Cursor");
  } while (cursor);
  const href = URL.createObjectURL(new Blob(pages, { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: `${path}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), REVOKE_DELAY_MS);
}
