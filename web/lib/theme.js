/** Light or dark: the system's, unless the person has chosen the other. */

const KEY = "lingxi.theme";

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(KEY) ?? "";
}

export function switchTheme() {
  if (localStorage.getItem(KEY)) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark");
  applyTheme();
}
