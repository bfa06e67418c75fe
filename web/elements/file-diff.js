import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { Fold } from "./fold.js";
import { RichText } from "./rich-text.js";

/** @import { FileChange } from "../data/records.js" */

/** @param {FileChange[]} files */
export function lineCounts(files) {
  const sum = (/** @type {"added" | "removed"} */ side) => files.reduce((total, file) => total + file[side], 0);
  const [added, removed] = [sum("added"), sum("removed")];
  return h("span.counts", null, added > 0 && h("ins", null, `+${added}`), removed > 0 && h("del", null, `−${removed}`));
}

/**
 * @param {FileChange} file
 * @param {boolean} open
 */
export function fileDiff(file, open) {
  const remark = [file.status !== "modified" && file.status, file.note].filter(Boolean).join(", ");
  return Fold({
    key: file.path,
    class: "file",
    open,
    summary: [icon("file"), h("code.clip", null, file.path), h("span.faint.grow", null, remark), lineCounts([file])],
    body: () => [
      file.diff
        ? RichText({ kind: "diff", text: file.diff, language: file.path })
        : h("p.faint", null, "No text to show."),
      file.truncated && h("p.faint", null, "The rest is too long to show."),
    ],
  });
}
