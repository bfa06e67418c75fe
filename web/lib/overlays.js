/** What lies above the page: dialogs, and the message of an action that failed. */

import { h, render } from "./dom.js";
import { icon, iconButton } from "./icons.js";

/** @import { Child } from "./dom.js" */

const TOAST_MS = 10_000;

/**
 * @param {string} title
 * @param {(close: () => void) => Child} content
 */
export function openDialog(title, content) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  const close = () => dialog.close();
  dialog.ariaLabel = title;
  dialog.onclose = () => dialog.remove();
  render(dialog, [h("h2", null, title), content(close), iconButton("close", "Close", close)]);
  dialog.showModal();
  dialog.querySelector("input")?.select();
}

/** @param {unknown} error */
export const causeOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} message */
export function toast(message) {
  document.querySelector(".toast")?.remove();
  const element = Object.assign(document.createElement("div"), { className: "toast", role: "alert" });
  render(element, [icon("attention"), h("p", null, message), iconButton("close", "Dismiss", () => element.remove())]);
  (document.querySelector("dialog[open]") ?? document.body).append(element);
  setTimeout(() => element.remove(), TOAST_MS);
}

/**
 * Whether it worked. If not, the person has been told why.
 * @param {Promise<unknown>} action
 */
export async function attempt(action) {
  try {
    await action;
    return true;
  } catch (error) {
    toast(causeOf(error));
    return false;
  }
}
