import { h } from "../lib/dom.js";
import { firstLine } from "../lib/format.js";
import { RichText } from "./rich-text.js";

/** @import { ToolCall } from "../data/records.js" */

/** @type {Map<string, string>} */
const LANGUAGES = new Map([
  ["command", "bash"],
  ["code", "python"],
]);

/**
 * A call's arguments on one line.
 * @param {ToolCall["arguments"]} given
 */
export function gist(given) {
  if (typeof given === "string") return firstLine(given);
  const main = given.path ?? given.command ?? given.text ?? Object.values(given)[0] ?? "";
  const words = [main].flat().map((/** @type {any} */ item) => item?.title ?? item);
  const texts = words.map((word) => (typeof word === "string" ? word : JSON.stringify(word)));
  return firstLine(texts.join(given.args ? " " : ", "));
}

/** @param {ToolCall["arguments"]} given */
export function argumentList(given) {
  if (typeof given === "string") return h("pre.output", { tabindex: 0 }, given);
  const rows = Object.entries(given).map(([name, value]) => {
    const isText = typeof value === "string";
    const text = isText ? value : JSON.stringify(value, null, 2);
    const language = isText ? (LANGUAGES.get(name) ?? String(given.path ?? "")) : "json";
    const isBlock = text.includes("\n") || text.length > 200;
    const shown = isBlock ? RichText({ kind: "code", text, language }) : h("code", null, text);
    return [h("dt", null, name), h("dd", null, shown)];
  });
  return rows.length > 0 && h("dl.fields", null, rows);
}
