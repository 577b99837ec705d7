// A button that can be dragged onto the map. It uses pointer events, because many phones lack HTML drag and drop.

import { useRef } from "preact/hooks";
import { html } from "../components/html.js";
import { DROP_EVENT } from "./site_map.js";

const MIN_DRAG_PIXELS = 6;

/**
 * A drop calls the map's `onDrop` with `id`.
 * @param {{id: string, onClick: () => void, children: Children}} props
 */
export function DragHandle({ id, onClick, children, ...attributes }) {
  const drag = useRef({ startX: 0, startY: 0, hasMoved: false }).current;

  /** @typedef {PointerEvent & {currentTarget: HTMLElement}} HandleEvent */
  /** @param {HandleEvent} event */
  function startDrag({ currentTarget, pointerId, clientX, clientY }) {
    Object.assign(drag, { startX: clientX, startY: clientY, hasMoved: false });
    currentTarget.setPointerCapture(pointerId);
  }
  /** @param {HandleEvent} event */
  function moveHandle({ currentTarget, pointerId, clientX, clientY }) {
    if (!currentTarget.hasPointerCapture(pointerId)) return;
    const [dx, dy] = [clientX - drag.startX, clientY - drag.startY];
    drag.hasMoved ||= Math.hypot(dx, dy) > MIN_DRAG_PIXELS;
    if (drag.hasMoved) currentTarget.style.translate = `${dx}px ${dy}px`;
  }
  /** @param {HandleEvent} pointerEvent */
  function endDrag(pointerEvent) {
    pointerEvent.currentTarget.style.translate = "";
    if (!drag.hasMoved || pointerEvent.type === "pointercancel") return;
    const target = document.elementFromPoint(pointerEvent.clientX, pointerEvent.clientY);
    target?.dispatchEvent(new CustomEvent(DROP_EVENT, { bubbles: true, detail: { id, pointerEvent } }));
  }
  /** @param {MouseEvent} event `detail` is 0 for the keyboard. */
  const handleClick = ({ detail }) => (drag.hasMoved && detail > 0) || onClick();

  return html`
    <button
      type="button"
      class="chip name drag-handle"
      onPointerDown=${startDrag}
      onPointerMove=${moveHandle}
      onPointerUp=${endDrag}
      onPointerCancel=${endDrag}
      onClick=${handleClick}
      ...${attributes}
    >
      ${children}
    </button>
  `;
}
