/** Markdown, code and diffs become HTML on the server. This is the only way by which markup enters the page. */

import { visible } from "../lib/dom.js";
import { send } from "./api.js";

/** @typedef {{ kind: "markdown" | "code" | "diff", text: string, language?: string }} Piece */

const BATCH_PIECES = 40;
const BATCH_CHARACTERS = 300_000;
export const MOST_RENDERED = 1_000_000;

/** @type {{ createHTML(html: string): string } | undefined} */
const policy = /** @type {any} */ (window).trustedTypes?.createPolicy("rendered", { createHTML: String });

/** @type {{ piece: Piece, done: (html: string | undefined) => void }[]} */
const waiting = [];

/**
 * Null if the server is away.
 * @param {Piece} piece
 * @returns {Promise<DocumentFragment | null>}
 */
export async function rendered({ text, ...rest }) {
  if (!waiting.length) queueMicrotask(flush);
  const html = await new Promise((done) => {
    waiting.push({ piece: { ...rest, text: visible(text).toWellFormed() }, done });
  });
  if (html === undefined) return null;
  const template = document.createElement("template");
  template.innerHTML = policy?.createHTML(html) ?? html;
  return template.content;
}

/** The latest first: they are the ones in view. */
function flush() {
  while (waiting.length) {
    const batch = waiting.splice(-1);
    let size = batch[0].piece.text.length;
    while (waiting.length && batch.length < BATCH_PIECES && size < BATCH_CHARACTERS) {
      batch.push(...waiting.splice(-1));
      size += batch[batch.length - 1].piece.text.length;
    }
    send("/web/render", { pieces: batch.map(({ piece }) => piece) })
      .catch(() => [])
      .then((results) => {
        for (const [at, { done }] of batch.entries()) done(results[at]);
      });
  }
}
