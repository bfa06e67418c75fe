import { get } from "../data/api.js";
import { Component, define } from "../lib/component.js";
import { h, submitted } from "../lib/dom.js";
import { icon, iconButton } from "../lib/icons.js";
import { causeOf } from "../lib/overlays.js";

/** @extends {Component<{ start: string, choose: (path: string) => void }>} */
class FolderPickerElement extends Component {
  /** @type {{ path: string, parent: string | null, folders: string[] }} */
  folder = { path: "", parent: null, folders: [] };
  problem = "";

  connected() {
    this.#open(this.props.start || "~");
  }

  view() {
    const { choose } = this.props;
    const { path, parent, folders } = this.folder;
    const use = async () => (await this.#open(this.#field.value)) && choose(this.folder.path);
    const row = (/** @type {string} */ name) =>
      h(
        "li",
        { key: `${path}/${name}` },
        h("button", { onclick: () => this.#open(`${path}/${name}`) }, icon("folder"), name),
      );
    return [
      h(
        "form.actions",
        { onsubmit: submitted((fields) => this.#open(fields.path)) },
        iconButton("up", "Parent folder", () => parent && this.#open(parent)),
        h("input.grow", {
          name: "path",
          "aria-label": "Path",
          autocomplete: "off",
          spellcheck: "false",
          autofocus: true,
        }),
      ),
      this.problem && h("p.problem", { role: "alert" }, this.problem),
      h("ul.folders", null, folders.map(row), path && !folders.length && h("li.faint", null, "No folders inside.")),
      h(
        "div.actions",
        null,
        h("button.button", { onclick: () => choose("") }, "No folder"),
        h("button.button.primary", { onclick: use }, "Use this folder"),
      ),
    ];
  }

  get #field() {
    return /** @type {HTMLInputElement} */ (this.querySelector("input"));
  }

  /** @param {string} path */
  async #open(path) {
    const typed = this.querySelector("input")?.value ?? "";
    try {
      this.set({ folder: await get("/web/folders", { path }), problem: "" });
      if (this.#field.value === typed) this.#field.value = this.folder.path;
      if (!this.contains(document.activeElement))
        /** @type {HTMLElement} */ (this.querySelector("li button") ?? this.#field).focus();
    } catch (error) {
      this.set({ problem: causeOf(error) });
    }
    return !this.problem;
  }
}

export const FolderPicker = define("lx-folder-picker", FolderPickerElement);
