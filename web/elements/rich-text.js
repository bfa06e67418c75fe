import { appliance } from "../data/appliance.js";
import { Blocks } from "../data/blocks.js";
import { MOST_RENDERED, rendered } from "../data/renderer.js";
import { Component, define } from "../lib/component.js";
import { visible } from "../lib/dom.js";
import { attempt } from "../lib/overlays.js";

/** @import { Piece } from "../data/renderer.js" */

// An unfinished block is rendered again as it grows. Past this size it waits as plain text, so the cost stays linear.
const LONGEST_OPEN_BLOCK = 3000;
const DRAFT_PAUSE_MS = 50;

/**
 * Markdown, code or a diff. It is plain text until the server has rendered it.
 * @extends {Component<Piece & { growing?: boolean }>}
 */
class RichTextElement extends Component {
  #blocks = new Blocks();
  /** What is on the page, and how much of it will not be rendered again. */
  #shown = { text: "", kept: 0, final: false };
  #tail = document.createElement("div");
  #busy = false;

  connected() {
    this.addEventListener("click", (event) => copyCode(/** @type {Element} */ (event.target)), { signal: this.signal });
    const retry = () => appliance.online && !this.#shown.final && this.drawn();
    appliance.addEventListener("change", retry, { signal: this.signal });
  }

  async drawn() {
    if (this.#busy) return;
    const { kind, text, growing } = this.props;
    this.className = kind;
    if (text === this.#shown.text && (growing || this.#shown.final)) return;
    if (!this.firstChild) this.#showPlain(text);
    if (text.length > MOST_RENDERED) return this.#showPlain(text);
    this.#busy = true;
    const worked = await (growing ? this.#grow(text) : this.#finish(text));
    this.#busy = false;
    if (worked) this.drawn();
    else this.#showPlain(this.props.text);
  }

  /** @param {string} text */
  #showPlain(text) {
    this.#blocks = new Blocks();
    this.#shown = { text: "", kept: 0, final: false };
    this.#tail.replaceChildren(plain(text, this.props.kind !== "markdown"));
    this.replaceChildren(this.#tail);
  }

  /** @param {string} text */
  async #finish(text) {
    const { kind, language } = this.props;
    const nodes = await rendered({ kind, text, language });
    if (!nodes) return false;
    this.replaceChildren(nodes);
    this.#shown = { text, kept: 0, final: true };
    return true;
  }

  /** @param {string} text */
  async #grow(text) {
    if (this.#shown.final || !text.startsWith(this.#shown.text)) this.#showPlain(text);
    this.#blocks.scan(text);
    const { complete, fence } = this.#blocks;
    const [closed, open] = [text.slice(this.#shown.kept, complete), text.slice(complete)];
    const long = open.length > LONGEST_OPEN_BLOCK;
    const [head, tail] = await Promise.all([
      closed ? rendered({ kind: "markdown", text: closed }) : new DocumentFragment(),
      long ? null : rendered({ kind: "markdown", text: open }),
    ]);
    if (!head || !(tail || long)) return false;
    this.#tail.before(head);
    const waiting = !closed && long && this.#shown.text && this.#tail.querySelector(":scope > .plain");
    if (waiting) waiting.append(visible(text.slice(this.#shown.text.length)));
    else this.#tail.replaceChildren(tail ?? plain(open, Boolean(fence)));
    this.#shown = { text, kept: complete, final: false };
    await new Promise((resolve) => setTimeout(resolve, DRAFT_PAUSE_MS));
    return true;
  }
}

/**
 * @param {string} text
 * @param {boolean} isCode
 */
function plain(text, isCode) {
  return Object.assign(document.createElement(isCode ? "pre" : "p"), {
    className: "plain",
    textContent: visible(text),
  });
}

/** @param {Element} button */
function copyCode(button) {
  if (!button.matches("[data-copy]")) return;
  copy(button, button.closest(".code-block")?.querySelector("code")?.textContent ?? "");
}

/**
 * @param {Element} button
 * @param {string} text
 */
export async function copy(button, text) {
  const copying =
    navigator.clipboard?.writeText(text) ?? Promise.reject(new Error("Copying needs HTTPS or localhost."));
  if (!(await attempt(copying))) return;
  button.textContent = "Copied";
  setTimeout(() => button.replaceChildren("Copy"), 1500);
}

export const RichText = define("lx-text", RichTextElement);
