// Cards, lists and other containers that the screens share.

import { useEffect, useRef, useState } from "preact/hooks";
import { html } from "./html.js";

const PAGE_SIZE = 30;

/**
 * With `takesFocus`, it is focused and scrolled into view when it appears.
 * @param {{title: string, accessory?: Children, takesFocus?: boolean, children: Children}} props
 */
export function Card({ title, accessory, takesFocus = false, children, ...attributes }) {
  const sectionRef = useRef(/** @type {HTMLElement | null} */ (null));
  useEffect(() => {
    if (!takesFocus) return;
    sectionRef.current?.focus({ preventScroll: true });
    sectionRef.current?.scrollIntoView({ block: "nearest" });
  }, []);
  return html`
    <section ref=${sectionRef} class="card" aria-label=${title} tabindex="-1" ...${attributes}>
      <header>
        <h2 class="name">${title}</h2>
        ${accessory}
      </header>
      ${children}
    </section>
  `;
}

/** @param {{severity?: Severity, children: Children}} props */
export const Badge = ({ severity = "neutral", children }) => html`
  <span class="badge ${severity}">${children}</span>
`;

/**
 * The state of a request that has no data.
 * @param {{error?: string}} props
 */
export const LoadingState = ({ error }) =>
  error
    ? html`
        <p class="message danger" role="alert">${error}</p>
      `
    : html`
        <p class="muted" aria-busy="true">Loading…</p>
      `;

/**
 * A list that grows by pages. It is loading while `items` is undefined.
 * @template Item
 * @param {{
 *   items?: Item[],
 *   renderItem: (item: Item, index: number) => Children,
 *   emptyText: string,
 *   error?: string,
 *   pageSize?: number,
 * }} props
 */
export function ItemList({ items, renderItem, emptyText, error, pageSize = PAGE_SIZE }) {
  const [visibleCount, setVisibleCount] = useState(pageSize);
  if (!items)
    return html`
      <${LoadingState} error=${error} />
    `;
  if (!items.length)
    return html`
      <p class="muted">${emptyText}</p>
    `;
  const hiddenCount = items.length - visibleCount;
  return html`
    <ul class="rows">
      ${items.slice(0, visibleCount).map(renderItem)}
    </ul>
    ${
      hiddenCount > 0 &&
      html`
        <button type="button" class="ghost" onClick=${() => setVisibleCount(visibleCount + PAGE_SIZE)}>
          Show more (${hiddenCount.toLocaleString()})
        </button>
      `
    }
  `;
}

/**
 * An item of an `ItemList`, with `children` at its end. With `onSelect`, its text is a button.
 * @param {{title: string, detail?: Children, onSelect?: () => void, isSelected?: boolean, children?: Children}} props
 */
export function Row({ title, detail, onSelect, isSelected = false, children }) {
  const text = html`
    <span class="title">${title}</span>
    ${" "}${
      detail &&
      html`
        <span class="muted">${detail}</span>
      `
    }
  `;
  return html`
    <li>
      ${
        onSelect
          ? html`
              <button type="button" class="row-text" aria-pressed=${isSelected} onClick=${onSelect}>${text}</button>
            `
          : html`
              <div class="row-text">${text}</div>
            `
      }
      ${children}
    </li>
  `;
}

/**
 * A group of buttons of which one is selected.
 * @param {{
 *   label: string,
 *   options: [value: string, text: string][],
 *   value: string,
 *   onValue: (value: string) => void,
 * }} props
 */
export const SegmentedControl = ({ label, options, value, onValue }) => html`
  <div class="segments" role="group" aria-label=${label}>
    ${options.map(
      ([option, text]) => html`
        <button type="button" key=${option} aria-pressed=${option === value} onClick=${() => onValue(option)}>
          ${text}
        </button>
      `,
    )}
  </div>
`;

/**
 * `view` beside a column of cards, or above it on a phone.
 * @param {{view: Children, children: Children}} props
 */
export const SplitLayout = ({ view, children }) => html`
  <div class="split">
    ${view}
    <div class="panel" tabindex="0" role="group" aria-label="Details">${children}</div>
  </div>
`;
