// Forms and their fields.

import { useEffect, useId, useRef, useState } from "preact/hooks";
import { isReadOnly } from "../state/session.js";
import { runAction } from "./actions.js";
import { html } from "./html.js";

const MAX_NAME_LENGTH = 200;
const MAX_SUGGESTIONS = 100;

/**
 * Return the trimmed `text`, or undefined if it is empty.
 * @param {string} text
 */
export const parseText = (text) => text.trim() || undefined;

/** @param {string} text */
export const parseNumber = (text) => (text.trim() ? Number(text) : undefined);

/**
 * Format an optional value for a field.
 * @param {string | number | null | undefined} value
 */
export const toFieldText = (value) => `${value ?? ""}`;

/**
 * The text of a form's fields. `bindField` returns the properties of one `Field` or `Select`.
 * @template {Record<string, string>} Values
 * @param {Values} initialValues
 */
export function useFields(initialValues) {
  const [values, setValues] = useState(initialValues);
  /** @param {Partial<Values>} changes */
  const updateValues = (changes) => setValues((previous) => ({ ...previous, ...changes }));
  /** @param {keyof Values} name */
  const bindField = (name) => ({
    name,
    value: values[name],
    /** @param {string} value */
    onValue: (value) => setValues((previous) => ({ ...previous, [name]: value })),
  });
  return { values, updateValues, bindField };
}

/** @typedef {{label: string, onValue: (value: string) => void}} FieldProps */

/** @param {FieldProps & {type?: string, suggestions?: string[]}} props */
export function Field({ label, onValue, type = "text", suggestions, ...attributes }) {
  const listId = useId();
  const defaults = type === "number" ? { step: "any" } : { maxlength: MAX_NAME_LENGTH, autocapitalize: "off" };
  /** @param {{currentTarget: HTMLInputElement}} event */
  const handleInput = (event) => onValue(event.currentTarget.value);
  return html`
    <label>
      ${label}
      <input type=${type} list=${suggestions && listId} onInput=${handleInput} ...${defaults} ...${attributes} />
    </label>
    ${
      suggestions &&
      html`
        <datalist id=${listId}>
          ${suggestions.slice(0, MAX_SUGGESTIONS).map(
            (value) => html`
              <option value=${value} />
            `,
          )}
        </datalist>
      `
    }
  `;
}

/** @param {FieldProps & {options: [value: string, text: string][]}} props */
export function Select({ label, onValue, options, ...attributes }) {
  /** @param {{currentTarget: HTMLSelectElement}} event */
  const handleChange = (event) => onValue(event.currentTarget.value);
  return html`
    <label>
      <span>${label}</span>
      <select aria-label=${label} onChange=${handleChange} ...${attributes}>
        ${options.map(
          ([value, text]) => html`
            <option key=${value} value=${value}>${text}</option>
          `,
        )}
      </select>
    </label>
  `;
}

/**
 * The fields `x` and `y`.
 * @param {{bindField: (name: "x" | "y") => object}} props
 */
export const CoordinateFields = ({ bindField }) => html`
  <${Field} label="x (m)" type="number" ...${bindField("x")} />
  <${Field} label="y (m)" type="number" ...${bindField("y")} />
`;

/**
 * An error of `action` is shown beside the submit button, and scrolled into view. Unless `isMutation` is false, the
 * form needs the right to teach.
 * @param {{
 *   action: import("./actions.js").Action,
 *   submitLabel: string,
 *   onCancel?: () => void,
 *   isMutation?: boolean,
 *   children: Children,
 * }} props
 */
export function Form({ action, submitLabel, onCancel, isMutation = true, children }) {
  const [[isBusy, setBusy], [error, setError]] = [useState(false), useState("")];
  const errorRef = useRef(/** @type {HTMLElement | null} */ (null));
  useEffect(() => errorRef.current?.scrollIntoView({ block: "nearest" }), [error]);
  /** @param {SubmitEvent} event */
  async function handleSubmit(event) {
    event.preventDefault();
    if (isBusy) return;
    setBusy(true);
    setError("");
    await runAction(action, setError);
    setBusy(false);
  }
  const isDisabled = isMutation && isReadOnly.value;
  return html`
    <form autocomplete="off" onSubmit=${handleSubmit}>
      <fieldset disabled=${isDisabled}>${children}</fieldset>
      ${
        error &&
        html`
          <p ref=${errorRef} class="message danger" role="alert">${error}</p>
        `
      }
      <div class="fields">
        ${
          onCancel &&
          html`
            <button type="button" onClick=${onCancel}>Cancel</button>
          `
        }
        <button class="primary" disabled=${isDisabled} aria-busy=${isBusy}>${submitLabel}</button>
      </div>
    </form>
  `;
}
