// The running recordings and the latest finished one. All state comes from the server, so it survives a reload.

import { ActionButton } from "../../components/actions.js";
import { Badge, Card } from "../../components/cards.js";
import { html } from "../../components/html.js";
import { formatCount } from "../../format.js";
import { postCorrection, undoChange } from "../../state/mutations.js";
import { getServerTime, isDisconnected } from "../../state/session.js";
import { siteName } from "../../state/site.js";
import { useQuery } from "../../state/use_query.js";

const POLL_INTERVAL_MS = 700;

/**
 * Return the badge's severity, its text, and an explanation.
 * @param {Recording} recording
 * @param {boolean} isOutdated
 * @returns {[Severity, string, string]}
 */
function describeRecording({ state, device, shots, end }, isOutdated) {
  if (isOutdated) return ["warning", "Disconnected", "The server continues to record. The count may be out of date."];
  if (state === "finished" && shots) return ["success", "Taught", `Recorded from ${device}, and in effect.`];
  if (state === "finished")
    return ["warning", "Nothing was recorded", `No scan of ${device} arrived. Check its name, or record for longer.`];
  const remainingSeconds = Math.ceil(Math.max(end - getServerTime(), 0));
  const advice = shots ? `Keep ${device} at this place.` : `Waiting for a scan of ${device}.`;
  return ["danger", state === "running" ? `Recording, ${remainingSeconds} s` : "Finishing", advice];
}

/** @param {{label: string}} props */
function ConfusableWarning({ label }) {
  const { data } = useQuery("health", { site: siteName.value }, 30_000);
  const similarLabels = new Map(Object.entries(data?.confusable ?? {})).get(label);
  return (
    similarLabels &&
    html`
      <p class="message warning">Its signals resemble those of ${similarLabels.join(", ")}.</p>
    `
  );
}

/**
 * The buttons have the same position in every state, so that a late tap on Stop cannot hit Undo.
 * @param {{recording: Recording, isOutdated: boolean}} props
 */
function RecordingCard({ recording, isOutdated }) {
  const { batch, device, label, start, end, shots, state } = recording;
  const [severity, status, explanation] = describeRecording(recording, isOutdated);
  const question = {
    title: "Undo this recording?",
    text: `This removes ${formatCount(shots, "shot")} of “${label}”.`,
    confirmLabel: "Remove shots",
  };
  const stopRecording = () => postCorrection({ op: "stop", device }).then(() => "");
  const undoRecording = () => undoChange(batch).then((receipt) => `Removed ${formatCount(receipt.shots, "shot")}.`);
  return html`
    <${Card}
      class="card recording"
      title=${label}
      takesFocus=${state === "running"}
      accessory=${html`
        <${Badge} severity=${severity}>${status}<//>
      `}
    >
      <p class="metric">${formatCount(shots, "shot")}</p>
      <progress
        value=${state === "running" ? getServerTime() - start : end - start}
        max=${end - start}
        aria-label="Elapsed time"
      />
      <div class="fields">
        <${ActionButton} action=${undoRecording} question=${question} disabled=${state === "finished" && !shots}>
          Undo
        <//>
        <${ActionButton} action=${stopRecording} class="primary" disabled=${state !== "running"}>Stop<//>
      </div>
      <p class="muted" role="status">${explanation}</p>
      ${
        state === "finished" &&
        shots > 0 &&
        html`
          <${ConfusableWarning} label=${label} />
        `
      }
    <//>
  `;
}

export function RecordingCards() {
  const { data, error } = useQuery("recordings", { site: siteName.value }, POLL_INTERVAL_MS);
  const recordings = /** @type {Recording[]} */ (data ?? []).filter(
    ({ state }, index) => state !== "finished" || index === 0,
  );
  return recordings.map(
    (recording) => html`
      <${RecordingCard}
        key=${recording.batch}
        recording=${recording}
        isOutdated=${Boolean(error) || isDisconnected.value}
      />
    `,
  );
}
