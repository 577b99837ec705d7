// What the history reports share: loading their items, and the card with their controls and download.

import { downloadCsv, fetchItems } from "../../api/history.js";
import { ActionButton } from "../../components/actions.js";
import { Card, LoadingState } from "../../components/cards.js";
import { html } from "../../components/html.js";
import { siteName } from "../../state/site.js";
import { useAsyncData } from "../../state/use_query.js";

/** @typedef {{range: TimeRange, rangeControls: Children}} ReportProps */
/** @typedef {{path: string, query: Query | null, items?: any[], isTruncated?: boolean, error?: string}} Report */

/**
 * With a null `query`, the report is empty.
 * @param {string} path
 * @param {Query | null} query
 * @returns {Report}
 */
export function useReport(path, query) {
  const siteQuery = query && { site: siteName.value, ...query };
  const loadItems = async () => (siteQuery ? fetchItems(path, siteQuery) : { items: [] });
  const { data, error } = useAsyncData(JSON.stringify([path, siteQuery]), loadItems);
  return { path, query: siteQuery, error, ...data };
}

/** @param {{report: Report, emptyText: string}} props */
function ReportState({ report: { items, isTruncated, error }, emptyText }) {
  if (!items)
    return html`
      <${LoadingState} error=${error} />
    `;
  if (!items.length)
    return html`
      <p class="muted">${emptyText}</p>
    `;
  return (
    isTruncated &&
    html`
      <p class="message warning">
        Only the first ${items.length.toLocaleString()} items are shown. The download has all.
      </p>
    `
  );
}

/** @param {{title: string, report: Report, emptyText: string, children: Children}} props */
export function ReportCard({ title, report, emptyText, children }) {
  const { path, query, items } = report;
  return html`
    <${Card} title=${title}>
      ${children}
      <${ReportState} report=${report} emptyText=${emptyText} />
      <${ActionButton} action=${() => downloadCsv(path, query ?? {})} isMutation=${false} disabled=${!items?.length}>
        Download CSV
      <//>
    <//>
  `;
}
