/** What pages have in common. */

import { h } from "../lib/dom.js";
import { icon, iconButton } from "../lib/icons.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { IconName } from "../lib/icons.js" */

/** @param {...Child} children */
export function pageBar(...children) {
  const openMenu = () => document.dispatchEvent(new Event("menu"));
  return h("header.bar", null, iconButton("menu", "Menu", openMenu, { class: "phone-only" }), children);
}

/**
 * @param {string} name
 * @param {...Child} children
 */
export function sheet(name, ...children) {
  return h(
    "div.scroller",
    { key: name, tabindex: 0, role: "region", "aria-label": name },
    h("div.column.sheet", null, children),
  );
}

/**
 * What a view shows while it has nothing.
 * @param {IconName} name
 * @param {string} title
 * @param {string} text
 */
export function blank(name, title, text) {
  return h("div.blank", null, icon(name), h("h2", null, title), h("p", null, text));
}
