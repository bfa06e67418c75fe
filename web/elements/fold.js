import { Component, define } from "../lib/component.js";
import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";

/** @import { Child } from "../lib/dom.js" */

/**
 * A line that opens. Its body costs nothing while it is closed. `open` holds until the person chooses.
 * @extends {Component<{ summary: Child, body: () => Child, open?: boolean, class?: string }>}
 */
class FoldElement extends Component {
  /** @type {boolean | undefined} */
  chosen;

  view() {
    const open = this.chosen ?? Boolean(this.props.open);
    const onclick = (/** @type {Event} */ event) => {
      event.preventDefault();
      this.set({ chosen: !open });
    };
    // The browser opens it by itself to show what a search found.
    const ontoggle = () => this.querySelector("details")?.open === open || this.set({ chosen: !open });
    return h(
      "details",
      { open, ontoggle, class: this.props.class },
      h("summary", { onclick }, this.props.summary, icon("chevron")),
      open && h("div.fold-body", null, this.props.body()),
    );
  }
}

export const Fold = define("lx-fold", FoldElement);
