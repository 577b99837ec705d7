// The form that adds an alert rule.

import { Card } from "../../components/cards.js";
import { requestConfirmation } from "../../components/dialog.js";
import { Field, Form, parseNumber, parseText, Select, useFields } from "../../components/forms.js";
import { html } from "../../components/html.js";
import { postCorrection } from "../../state/mutations.js";
import { configuration, enrolledDevices, zoneNames } from "../../state/site.js";

/** @type {Record<string, {text: string, fields: string[]}>} */
export const CONDITIONS = {
  enters: { text: "A device enters", fields: ["zone"] },
  leaves: { text: "A device leaves", fields: ["zone"] },
  stays: { text: "A device stays too long", fields: ["zone", "seconds"] },
  missing: { text: "A device is missing", fields: ["seconds"] },
  above: { text: "The count is above", fields: ["zone", "count"] },
  below: { text: "The count is below", fields: ["zone", "count"] },
};

const EMPTY_RULE = { name: "", when: "enters", zone: "", seconds: "", count: "", device: "", kind: "", tag: "" };

/** @param {(entry: EnrolledDevice) => string | string[]} getValues */
const listRegistryValues = (getValues) => [...new Set(enrolledDevices.value.flatMap(getValues))];

export function RuleForm() {
  const { values, updateValues, bindField } = useFields(EMPTY_RULE);
  const { fields } = CONDITIONS[values.when];
  async function saveRule() {
    const name = values.name.trim();
    const question = { title: "Replace a rule?", text: `The rule “${name}” already exists.`, confirmLabel: "Replace" };
    if (Object.hasOwn(configuration.value.rules, name) && !(await requestConfirmation(question))) return "";
    const parameters = { zone: values.zone, seconds: parseNumber(values.seconds), count: parseNumber(values.count) };
    const filters = { device: parseText(values.device), kind: parseText(values.kind), tag: parseText(values.tag) };
    const applicableParameters = Object.fromEntries(
      Object.entries(parameters).filter(([field]) => fields.includes(field)),
    );
    await postCorrection({
      op: "configure",
      rules: [{ name, when: values.when, ...applicableParameters, ...filters }],
    });
    updateValues(EMPTY_RULE);
    return `Saved “${name}”.`;
  }
  const zoneOptions = [
    ["", zoneNames.value.length ? "Select a zone" : "The site has no zone"],
    ...zoneNames.value.map((name) => [name, name]),
  ];
  return html`
    <${Card} title="Add a rule">
      <${Form} action=${saveRule} submitLabel="Save rule">
        <${Field} label="Name" required ...${bindField("name")} />
        <${Select}
          label="When"
          options=${Object.entries(CONDITIONS).map(([when, { text }]) => [when, text])}
          ...${bindField("when")}
        />
        <div class="fields">
          ${
            fields.includes("zone") &&
            html`
              <${Select} label="Zone" required options=${zoneOptions} ...${bindField("zone")} />
            `
          }
          ${
            fields.includes("seconds") &&
            html`
              <${Field} label="Seconds" type="number" min="1" required ...${bindField("seconds")} />
            `
          }
          ${
            fields.includes("count") &&
            html`
              <${Field} label="Count" type="number" min="0" step="1" required ...${bindField("count")} />
            `
          }
        </div>
        <div class="fields">
          <${Field}
            label="Only device"
            suggestions=${listRegistryValues(({ device }) => device)}
            ...${bindField("device")}
          />
          <${Field}
            label="Only kind"
            suggestions=${listRegistryValues(({ kind }) => kind ?? [])}
            ...${bindField("kind")}
          />
          <${Field} label="Only tag" suggestions=${listRegistryValues(({ tags }) => tags)} ...${bindField("tag")} />
        </div>
      <//>
    <//>
  `;
}
