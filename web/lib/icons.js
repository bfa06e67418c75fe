import { h } from "./dom.js";

const RING = "M8 2.25a5.75 5.75 0 1 0 0 11.5 5.75 5.75 0 0 0 0-11.5Z";

/** Strokes on a grid of 16. */
const PATHS = {
  plus: "M8 3v10M3 8h10",
  close: "m4 4 8 8m0-8-8 8",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9Zm3.3 7.8 3.2 3.2",
  inbox: "M2 9h3.5l1 2h3l1-2H14M2 9l1.7-6h8.6L14 9v4H2Z",
  flask: "M5.5 2.5h5m-4 0v4l-3.3 5.5a1 1 0 0 0 .9 1.5h7.8a1 1 0 0 0 .9-1.5L9.5 6.5v-4M4.5 10h7",
  key: "M5.5 7.5a3 3 0 1 0 0 6 3 3 0 0 0 0-6Zm2.2.8L13 3m-1.8 1.8 2 2M9.5 6.5 11 8",
  chart: "M3 13V9m5 4V3m5 10V6.5",
  menu: "M2.5 4h11m-11 4h11m-11 4h11",
  panel: "M2 3h12v10H2Zm8 0v10",
  widen: "M9.5 2.5h4v4m0-4L9 7M6.5 13.5h-4v-4m0 4L7 9",
  chevron: "m6 4 4 4-4 4",
  back: "m10 4-4 4 4 4",
  up: "M8 13V3M4 7l4-4 4 4",
  down: "M8 3v10M4 9l4 4 4-4",
  stop: "M4.5 4.5h7v7h-7Z",
  clip: "m13 7.5-5 5a3.2 3.2 0 0 1-4.5-4.5l5-5a2.1 2.1 0 0 1 3 3l-5 5A1 1 0 0 1 5 9.5L9.5 5",
  folder: "M2 3.5h4l1.5 2H14v7H2Z",
  file: "M4 2h5l3.5 3.5V14H4Zm5 0v3.5h3.5",
  download: "M8 2.5v8m-3-3 3 3 3-3M3 13.5h10",
  pencil: "m3 13 .7-3L11 2.7 13.3 5 6 12.3Z",
  trash: "M3 4.5h10m-7 0v-2h4v2m-5.5 0 .5 9h6l.5-9",
  rewind: "M5.5 3 2.5 6l3 3m-3-3h7.3a3.5 3.5 0 0 1 0 7H7",
  mail: "M2 4h12v8.5H2Zm0 .5 6 4.5 6-4.5",
  note: "M3 4h10M3 8h10M3 12h6",
  play: "M5 3v10l8-5Z",
  theme: `${RING}M8 2.25v11.5M8 5l4.5 0M8 8h5.5M8 11h4.5`,
  leave: "M6.5 3H3v10h3.5M10 5l3 3-3 3m3-3H6.5",
  done: `${RING}M5.6 8.2l1.7 1.7 3.1-3.6`,
  failed: `${RING}M6 6l4 4m0-4-4 4`,
  stopped: `${RING}M4 12l8-8`,
  attention: `${RING}M8 5v3.4m0 2.4v.1`,
  question: `${RING}M6.4 6.5A1.6 1.6 0 1 1 8 8.2v.5m0 2.2v.1`,
  paused: `${RING}M8 5v3l2 1.3`,
  idle: RING,
  running: "M8 2.25A5.75 5.75 0 1 1 2.25 8",
};

/** @typedef {keyof typeof PATHS} IconName */

/**
 * @param {IconName} name
 * @param {string} [label] for one that says something that no text beside it does
 */
export function icon(name, label) {
  const meaning = label ? { role: "img", "aria-label": label } : { "aria-hidden": true };
  return h(`svg.icon.icon-${name}`, { viewBox: "0 0 16 16", ...meaning }, h("path", { d: PATHS[name] }));
}

/**
 * @param {IconName} name
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {Record<string, unknown>} [more]
 */
export function iconButton(name, label, onclick, more) {
  return h("button.icon-button", { type: "button", "aria-label": label, title: label, onclick, ...more }, icon(name));
}
