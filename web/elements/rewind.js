import { at, get, send } from "../data/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { attempt, openDialog } from "../lib/overlays.js";

/** @import { Rewind } from "../data/records.js" */
/** @import { Session } from "../data/session.js" */

/**
 * Shows what a rewind would do, and does exactly that if the person agrees.
 * @param {Session} session
 * @param {{ run_id: string } | { undo: string }} point
 */
export function confirmRewind(session, point) {
  const path = at`/sessions/${session.id}/rewind`;
  const undoing = "undo" in point;
  const ask = (/** @type {Rewind} */ { id, runs, restore, delete: deleted, kept }) =>
    openDialog(undoing ? "Undo the rewind?" : "Rewind to before this request?", (close) => {
      const leaving = runs.filter((run) => !session.state.get("runs", run)?.parent).length;
      const carryOut = async () => (await attempt(send(path, { ...point, id }))) && close();
      return [
        h("p.soft", null, leaving > 0 && `The model will forget ${plural(leaving, "request")}. `, "You can undo this."),
        list("Restored", restore),
        list("Deleted", deleted),
        list(
          "Cannot be taken back",
          kept.map(({ what, reason }) => `${what}: ${reason}`),
        ),
        h(
          "div.actions",
          null,
          h("button.button", { onclick: close }, "Cancel"),
          h("button.button.primary", { onclick: carryOut }, undoing ? "Undo" : "Rewind"),
        ),
      ];
    });
  return attempt(get(path, point).then(ask));
}

/**
 * @param {string} title
 * @param {string[]} items
 */
function list(title, items) {
  const rows = items.map((item) => h("li", null, h("code", null, item)));
  return rows.length > 0 && h("div", null, h("h3", null, title), h("ul.paths", null, rows));
}
