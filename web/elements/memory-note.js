/** One document of memory: its text, its history with diffs, and what a person can do to it. */

import { get, send } from "../data/api.js";
import { marksOf, memoryHref, scopeTitle } from "../data/memory.js";
import { href, route } from "../data/route.js";
import { Component, define } from "../lib/component.js";
import { h, submitted } from "../lib/dom.js";
import { when } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { attempt, causeOf, openDialog } from "../lib/overlays.js";
import { Fold } from "./fold.js";
import { blank, pageBar, sheet } from "./frame.js";
import { RichText } from "./rich-text.js";

/** @import { Note, Scope } from "../data/memory.js" */

const VERSIONS = 200;

/** @extends {Component<{ scope: Scope, path: string }>} */
class NoteElement extends Component {
  /** @type {Note | null} */
  note = null;
  /** @type {Note[]} */
  versions = [];
  problem = "";

  get #address() {
    return { scope: this.props.scope.name, path: this.props.path };
  }

  connected() {
    // A save ends in a move to the document, also if it is already on show.
    const moved = () => route.place.path === this.props.path && this.#read();
    route.addEventListener("change", moved, { signal: this.signal });
    this.#read();
  }

  async #read() {
    try {
      const history = get("/memory/history", { ...this.#address, limit: VERSIONS });
      const [note, versions] = await Promise.all([get("/memory/document", this.#address), history]);
      this.set({ note, versions, problem: "" });
    } catch (error) {
      this.set({ note: null, problem: causeOf(error) });
    }
  }

  view() {
    const { note, problem } = this;
    const { scope, path } = this.props;
    return [
      pageBar(
        h("a.crumb", { href: memoryHref({ scope: scope.name }) }, icon("back"), h("span.clip", null, "Memory")),
        h("h1.grow.clip", null, path),
        note &&
          scope.writable && [
            h("button.button", { onclick: () => editNote(scope.name, note) }, "Edit"),
            h("button.button", { onclick: () => this.#forget() }, "Forget"),
          ],
      ),
      sheet(
        "Document",
        problem && blank("attention", "It cannot be shown", problem),
        note && [
          h(
            "div.section-head",
            null,
            h("span.faint.clip", null, `${scopeTitle(scope)} · version ${note.version}`),
            marksOf(note).map((mark) => h("span.tag", null, mark)),
          ),
          h("div.card", null, RichText({ kind: "markdown", text: note.body ?? "" })),
          h(
            "section",
            null,
            h("h2", null, "History"),
            this.versions.map((version) => this.#version(version, note)),
          ),
        ],
      ),
    ];
  }

  /**
   * @param {Note} note
   * @param {Note} latest
   */
  #version(note, latest) {
    const { version, origin } = note;
    const author = origin.run_id ? `An agent, for ${origin.principal_id}` : origin.principal_id;
    const remarks = [author, origin.restored_from && `restored version ${origin.restored_from}`, ...marksOf(note)];
    const restore = async () => {
      await attempt(send("/memory/restore", { ...this.#address, version, expected_version: latest.version }));
      this.#read();
    };
    const restorable = this.props.scope.writable && version < latest.version;
    return Fold({
      key: String(version),
      class: "file",
      open: version === latest.version && version > 1,
      summary: [
        h("b.figure", null, `Version ${version}`),
        h("span.faint.grow.clip", null, remarks.filter(Boolean).join(" · ")),
        h("span.faint.figure", null, when(note.written_at)),
      ],
      body: () => [
        VersionDiff({ ...this.#address, version }),
        (restorable || origin.session_id) &&
          h(
            "div.actions.version-actions",
            null,
            origin.session_id && h("a.link", { href: href({ session: origin.session_id }) }, "Open its session"),
            restorable && h("button.button", { onclick: restore }, "Restore this text"),
          ),
      ],
    });
  }

  #forget() {
    const { scope, path } = this.#address;
    openDialog("Forget this document?", (close) => {
      const forget = async () => {
        if (!(await attempt(send("/memory/forget", { scope, path })))) return;
        close();
        route.go({ page: "memory", scope });
      };
      return [
        h(
          "p.soft",
          null,
          `“${path}” will be erased for good, with its history and the copies that memory left in sessions.`,
        ),
        h(
          "p.soft",
          null,
          "A message or a command that quoted it stays until you delete its session. Backups keep it too.",
        ),
        buttons(close, h("button.button.danger", { onclick: forget }, "Forget")),
      ];
    });
  }
}

/** @extends {Component<{ scope: string, path: string, version: number }>} */
class VersionDiffElement extends Component {
  /** @type {string | null} */
  diff = null;

  connected() {
    const { scope, path, version } = this.props;
    attempt(get("/memory/diff", { scope, path, new: version }).then(({ diff }) => this.set({ diff })));
  }

  view() {
    if (this.diff) return RichText({ kind: "diff", text: this.diff });
    return this.diff === "" && h("p.faint.version-actions", null, "Only its settings changed.");
  }
}

/**
 * @param {string} scope
 * @param {Note} [note] none for a new one
 */
export function editNote(scope, note) {
  const day = note?.expires_at ? new Date(note.expires_at).toLocaleDateString("sv") : "";
  openDialog(note ? `Edit ${note.path}` : "New document", (close) => {
    const save = async (/** @type {Record<string, string>} */ { path, body, core, locked, expires }) => {
      const expiry = expires ? new Date(`${expires}T23:59:59`).toISOString() : "never";
      const saved = await send("/memory/document", {
        scope,
        path: note?.path ?? path,
        body: body.replaceAll("\r\n", "\n"),
        core: Boolean(core),
        locked: Boolean(locked),
        expires_at: expires === day ? note?.expires_at : expiry,
        expected_version: note?.version ?? 0,
      });
      close();
      route.go({ page: "memory", scope, path: saved.path });
    };
    const option = (/** @type {"core" | "locked"} */ name, /** @type {string} */ label) =>
      h("label.option", null, h("input", { type: "checkbox", name, checked: note?.[name] }), label);
    return h(
      "form.stack.note-form",
      { onsubmit: submitted((fields) => attempt(save(fields))) },
      !note &&
        h("label.field", null, "Path", h("input", { name: "path", required: true, placeholder: "people/ana.md" })),
      h(
        "label.field",
        null,
        "Text",
        h("textarea", { name: "body", required: true, rows: 12, defaultValue: note?.body ?? "" }),
      ),
      option("core", "Core: put it in every prompt"),
      option("locked", "Locked: agents cannot change it"),
      h("label.option", null, "Agents use it until", h("input", { type: "date", name: "expires", defaultValue: day })),
      buttons(close, h("button.button.primary", null, "Save")),
    );
  });
}

/**
 * @param {() => void} close
 * @param {import("../lib/dom.js").Described} confirm
 */
const buttons = (close, confirm) =>
  h("div.actions", null, h("button.button", { type: "button", onclick: close }, "Cancel"), confirm);

const VersionDiff = define("lx-version-diff", VersionDiffElement);
export const MemoryNote = define("lx-memory-note", NoteElement);
