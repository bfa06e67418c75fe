/** One look for each state, wherever it is shown. */

import { h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { icon } from "../lib/icons.js";

/** @import { Run } from "../data/records.js" */
/** @import { State } from "../data/state.js" */
/** @import { IconName } from "../lib/icons.js" */

/** @type {[IconName, string][]} */
const LOOKS = [
  ["done", "completed succeeded satisfied passed pass delivered answered"],
  ["failed", "failed fail"],
  ["stopped", "cancelled denied blocked void expired"],
  ["attention", "needs_you unknown partial inconclusive"],
  ["running", "running busy"],
  ["paused", "waiting"],
];
const ICONS = new Map(LOOKS.flatMap(([name, states]) => states.split(" ").map((state) => [state, name])));

/** @param {string} state */
export const lookOf = (state) => ICONS.get(state) ?? "idle";

/** @param {string} state */
export const statusIcon = (state) => icon(lookOf(state), sentence(state));

/**
 * @param {string} state
 * @param {string} [text]
 */
export const statusLabel = (state, text = sentence(state)) => h("span.status", null, icon(lookOf(state)), text);

/**
 * A run also waits for its team, which needs nobody.
 * @param {State} state
 * @param {Run} run
 */
export function stateOf(state, run) {
  const asks = run.status === "waiting" && state.of("waits", run.id).some((wait) => wait.status === "open");
  return asks ? "needs_you" : run.status;
}
