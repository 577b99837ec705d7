// The alerts screen: the open alerts, and the rules that raise them.

import { ActionButton } from "../../components/actions.js";
import { Badge, Card, ItemList, Row } from "../../components/cards.js";
import { html } from "../../components/html.js";
import { Link } from "../../components/link.js";
import { formatCount, formatDuration, formatTime, joinParts } from "../../format.js";
import { getDeviceName } from "../../state/devices.js";
import { postCorrection } from "../../state/mutations.js";
import { isDisconnected } from "../../state/session.js";
import { configuration, openAlerts } from "../../state/site.js";
import { CONDITIONS, RuleForm } from "./rule_form.js";

/** @param {Alert} alert */
const describeAlert = ({ device, zone, count, ts }) =>
  joinParts(
    device && getDeviceName(device),
    zone,
    count != null && formatCount(count, "device"),
    `since ${formatTime(ts)}`,
  );

/** @param {Alert} alert */
const renderAlertRow = (alert) => html`
  <${Row} key=${alert.id} title=${alert.rule} detail=${describeAlert(alert)}>
    ${
      alert.device &&
      html`
        <${Link} screen="live" parameters=${{ device: alert.device }}>Show<//>
      `
    }
    <${Badge} severity="danger">Firing<//>
  <//>
`;

/** @param {Rule} rule */
function renderRuleRow({ name, when, zone, seconds, count, device, kind, tag }) {
  const limit = seconds ? formatDuration(seconds) : count != null && formatCount(count, "device");
  const filters = [device && getDeviceName(device), kind && `kind ${kind}`, tag && `tag ${tag}`];
  const question = {
    title: "Remove this rule?",
    text: `The open alerts of “${name}” are then resolved.`,
    confirmLabel: "Remove",
  };
  const removeRule = () => postCorrection({ op: "remove", rules: [name] }).then(() => `Removed “${name}”.`);
  return html`
    <${Row} key=${name} title=${name} detail=${joinParts(CONDITIONS[when].text, zone, limit, ...filters)}>
      <${ActionButton} action=${removeRule} question=${question} aria-label="Remove ${name}">Remove<//>
    <//>
  `;
}

export const AlertsScreen = () => html`
  <div class="column">
    <${Card} title="Open alerts">
      <${ItemList}
        items=${openAlerts.value}
        renderItem=${renderAlertRow}
        emptyText=${isDisconnected.value ? "Disconnected: no data." : "No alert is open."}
      />
    <//>
    <${Card} title="Rules">
      <${ItemList}
        items=${Object.values(configuration.value.rules)}
        renderItem=${renderRuleRow}
        emptyText="This site has no rule."
      />
    <//>
    <${RuleForm} />
  </div>
`;
