import { at, request } from "../data/api.js";
import { Component, define } from "../lib/component.js";
import { h } from "../lib/dom.js";
import { baseName, bytes } from "../lib/format.js";
import { icon, iconButton } from "../lib/icons.js";
import { attempt, openDialog } from "../lib/overlays.js";

/** @import { Artifact } from "../data/records.js" */

// The types that the server sends as images. SVG can hold script, so it is only a download.
const IMAGE = /\.(png|jpe?g|gif|webp)$/i;
const LARGEST_PREVIEW = 20e6;

/** @extends {Component<{ artifact: Artifact }>} */
class ArtifactElement extends Component {
  image = "";

  async connected() {
    const { path, size } = this.props.artifact;
    if (IMAGE.test(path) && size <= LARGEST_PREVIEW) this.set({ image: await this.#fetch().catch(() => "") });
  }

  view() {
    const { path, size } = this.props.artifact;
    const picture = () => h("img", { src: this.image, alt: path, onerror: () => this.set({ image: "" }) });
    return [
      this.image && h("button.thumbnail", { onclick: () => openDialog(path, picture) }, picture()),
      h(
        "div.artifact-name",
        null,
        icon("file"),
        h("span.clip.grow", { title: path }, baseName(path)),
        h("span.faint.figure", null, bytes(size)),
        iconButton("download", `Download ${baseName(path)}`, () => attempt(this.#download())),
      ),
    ];
  }

  /** A link could not carry the token. */
  async #fetch() {
    const { signal } = this;
    const url = URL.createObjectURL(await (await request(at`/artifacts/${this.props.artifact.id}`, { signal })).blob());
    signal.addEventListener("abort", () => URL.revokeObjectURL(url));
    return url;
  }

  async #download() {
    const link = { href: this.image || (await this.#fetch()), download: baseName(this.props.artifact.path) };
    Object.assign(document.createElement("a"), link).click();
  }
}

export const ArtifactCard = define("lx-artifact", ArtifactElement);
