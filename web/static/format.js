// Formatting of numbers, times and names for display.

/** @type {[string, number][]} */
const SECONDS_BY_UNIT = [
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
];
const timeFormat = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const dateTimeFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const compareNames = new Intl.Collator(undefined, { numeric: true }).compare;

/**
 * Return the key under which the server treats two names as equal.
 * @param {string} name
 */
export const foldName = (name) => name.normalize("NFD").toLowerCase();

/**
 * @param {number} count
 * @param {string} noun
 */
export const formatCount = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string | null} floor */
export const formatFloor = (floor) => (floor ? (/^-?\d+$/.test(floor) ? `Floor ${floor}` : floor) : "Unnamed floor");

/** @param {number} seconds */
export function formatDuration(seconds) {
  const [unit, unitSeconds] = SECONDS_BY_UNIT.find(([, length]) => seconds >= 2 * length) ?? ["s", 1];
  return `${Math.round(Math.max(seconds, 0) / unitSeconds)} ${unit}`;
}

/**
 * Format Unix seconds, with the date unless it is today.
 * @param {number} ts
 */
export function formatTime(ts) {
  const date = new Date(1000 * ts);
  return (date.toDateString() === new Date().toDateString() ? timeFormat : dateTimeFormat).format(date);
}

/** @param {Position} position */
export const formatPosition = ({ x, y, floor }) =>
  joinParts(x != null && y != null && `x ${x.toFixed(1)}, y ${y.toFixed(1)}`, floor && formatFloor(floor));

/**
 * Join the non-empty `parts` of a description.
 * @param {(string | number | false | null | undefined)[]} parts
 */
export const joinParts = (...parts) => parts.filter(Boolean).join(" · ");

/** @param {string} text */
export const capitalizeText = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {unknown} error */
export const formatError = (error) => (error instanceof Error ? error.message : String(error));
