// The light or dark theme. It follows the system preference until the user selects one.

import { computed, signal } from "@preact/signals";

const STORAGE_KEY = "fewfix.theme";
const COLOUR_NAMES = ["card", "border", "text", "muted", "accent", "success", "warning", "danger", "selected"];

const darkSchemeQuery = matchMedia("(prefers-color-scheme: dark)");

export const isDarkTheme = signal(false);

/** The resolved colours of the style sheet, for the map and the charts. */
export const colours = computed(() => {
  void isDarkTheme.value;
  const probe = document.head.appendChild(document.createElement("meta"));
  const entries = COLOUR_NAMES.map((name) => {
    probe.style.color = `var(--${name})`; // `light-dark()` is resolved only in a property that uses the variable.
    return [name, getComputedStyle(probe).color];
  });
  probe.remove();
  return /** @type {Record<string, string>} */ (Object.fromEntries(entries));
});

function applyTheme() {
  const theme = localStorage.getItem(STORAGE_KEY) ?? (darkSchemeQuery.matches ? "dark" : "light");
  document.documentElement.dataset.theme = theme;
  isDarkTheme.value = theme === "dark";
}

export function toggleTheme() {
  localStorage.setItem(STORAGE_KEY, isDarkTheme.peek() ? "light" : "dark");
  applyTheme();
}

darkSchemeQuery.addEventListener("change", applyTheme);
applyTheme();
