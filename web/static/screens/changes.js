// The changes screen: the site's batches and other changes, each with an undo.

import { ActionButton } from "../components/actions.js";
import { Card, ItemList, Row } from "../components/cards.js";
import { html } from "../components/html.js";
import { capitalizeText, formatCount, formatTime } from "../format.js";
import { undoChange } from "../state/mutations.js";
import { batches, changes } from "../state/site.js";

/**
 * @param {Batch} batch
 * @returns {Change}
 */
function convertBatch({ batch, shots, labels, ts }) {
  const subject = labels.length === 1 ? labels[0] : formatCount(labels.length, "place");
  return { id: batch, op: "teach", summary: `teach ${subject}, ${formatCount(shots, "shot")}`, ts };
}

/** @param {Change} change */
function renderChangeRow({ id, op, summary, ts }) {
  const title = capitalizeText(summary);
  const question = { title: "Undo this change?", text: title, confirmLabel: "Undo" };
  return html`
    <${Row} key="${op} ${id}" title=${title} detail=${formatTime(ts)}>
      <${ActionButton}
        action=${() => undoChange(id).then(() => `Undone: ${summary}.`)}
        question=${question}
        aria-label="Undo ${summary}"
      >
        Undo
      <//>
    <//>
  `;
}

export function ChangesScreen() {
  const items = [...batches.value.map(convertBatch), ...changes.value].reverse().sort((a, b) => b.ts - a.ts);
  return html`
    <div class="column">
      <${Card}
        title="Changes"
        accessory=${html`
          <span class="muted">Newest first</span>
        `}
      >
        <${ItemList} items=${items} renderItem=${renderChangeRow} emptyText="This site has no change to undo." />
      <//>
    </div>
  `;
}
