import { get } from "../data/api.js";
import { marksOf, memoryHref, scopeTitle } from "../data/memory.js";
import { route } from "../data/route.js";
import { blank, pageBar, sheet } from "../elements/frame.js";
import { editNote, MemoryNote } from "../elements/memory-note.js";
import { Component, define } from "../lib/component.js";
import { changed, h } from "../lib/dom.js";
import { when } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { attempt } from "../lib/overlays.js";

/** @import { Note, Scope } from "../data/memory.js" */
/** @typedef {{ document: Note, excerpt?: string }} Listed */

const PAGE = 100;
const TYPING_PAUSE_MS = 150;

/** @extends {Component<{}>} */
class MemoryElement extends Component {
  /** @type {Scope[]} */
  scopes = [];
  /** @type {Listed[] | null} */
  listed = null;
  more = false;
  query = "";
  #asked = 0;
  #typing = 0;

  connected() {
    const moved = () => {
      if (route.place.page !== "memory") return;
      this.set({ listed: null });
      attempt(this.#read());
    };
    route.addEventListener("change", moved, { signal: this.signal });
    attempt(this.#read());
  }

  /** @param {Listed[]} [before] the earlier pages */
  async #read(before = []) {
    const asked = ++this.#asked;
    const { scope } = route.place;
    const query = this.query.trim();
    const page = async () =>
      (await get("/memory/documents", { scope, limit: PAGE, offset: before.length })).map(
        (/** @type {Note} */ document) => ({ document }),
      );
    const [scopes, found] = await Promise.all([
      get("/memory/scopes"),
      query ? get("/memory/search", { query, limit: 30 }) : page(),
    ]);
    if (asked === this.#asked) this.set({ scopes, listed: [...before, ...found], more: found.length === PAGE });
  }

  /** @param {string} query */
  #search(query) {
    this.query = query;
    clearTimeout(this.#typing);
    this.#typing = setTimeout(() => attempt(this.#read()), TYPING_PAUSE_MS);
  }

  view() {
    const { scope: name, path } = route.place;
    const scope = name ? this.scopes.find((each) => each.name === name) : this.scopes[0];
    if (scope && path) return h("main", null, MemoryNote({ key: `${scope.name} ${path}`, scope, path }));
    const choose = (/** @type {string} */ chosen) => {
      this.query = "";
      route.go({ page: "memory", scope: chosen });
    };
    const options = this.scopes.map((each) =>
      h("option", { value: each.name }, `${scopeTitle(each)} (${each.documents})`),
    );
    const field = { type: "search", placeholder: "Search as an agent would", "aria-label": "Search memory" };
    return h(
      "main",
      null,
      pageBar(
        h("h1.grow", null, "Memory"),
        scope && h("select", { "aria-label": "Scope", value: scope.name, onchange: changed(choose) }, options),
        scope?.writable && h("button.button", { onclick: () => editNote(scope.name) }, icon("plus"), "New"),
      ),
      sheet(
        "Documents",
        h(
          "label.search",
          null,
          icon("search"),
          h("input", { ...field, value: this.query, oninput: changed((query) => this.#search(query)) }),
        ),
        this.listed && this.#list(this.listed),
        this.more && h("button.button", { onclick: () => attempt(this.#read(this.listed ?? [])) }, "Show more"),
      ),
    );
  }

  /** @param {Listed[]} listed */
  #list(listed) {
    if (!listed.length && this.query.trim())
      return blank("search", "Nothing matches", "Try the words that the note would have.");
    if (!listed.length)
      return blank("note", "Nothing is remembered here", "Ask an agent to remember something, or write it yourself.");
    const rows = listed.map(({ document, excerpt }) => {
      const scope = excerpt && this.scopes.find((each) => each.name === document.scope);
      return h(
        "li",
        { key: `${document.scope} ${document.path}` },
        h(
          "a",
          { href: memoryHref(document) },
          h(
            "span.section-head",
            null,
            h("b.clip", null, document.path),
            marksOf(document).map((mark) => h("span.tag", null, mark)),
            h("span.grow", null),
            scope && h("span.faint.clip", null, scopeTitle(scope)),
            h("span.faint.figure", null, when(document.written_at)),
          ),
          excerpt && h("span.soft.excerpt", null, excerpt),
        ),
      );
    });
    return h("ul.notes", null, rows);
  }
}

export const MemoryPage = define("lx-memory", MemoryElement);
