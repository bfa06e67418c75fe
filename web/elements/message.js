/** The entries of a conversation that are messages. */

import { Component, define } from "../lib/component.js";
import { h } from "../lib/dom.js";
import { bytes, firstLine } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { Fold } from "./fold.js";
import { RichText } from "./rich-text.js";

/** @import { Message, Run } from "../data/records.js" */
/** @import { Session } from "../data/session.js" */

const LONGEST_REQUEST = 2000;

/** @extends {Component<{ message: Message }>} */
class RequestElement extends Component {
  whole = false;

  view() {
    const { text, attachments, version } = this.props.message;
    const cut = !this.whole && text.length > LONGEST_REQUEST;
    return h(
      "div.request",
      null,
      version && h("span.faint", null, "Steered"),
      h("p", null, cut ? `${text.slice(0, LONGEST_REQUEST)}…` : text),
      cut && h("button.link", { onclick: () => this.set({ whole: true }) }, "Show all"),
      attachments?.map(({ name, size }) =>
        h("span.chip", null, icon("file"), name, h("span.faint", null, bytes(size))),
      ),
    );
  }
}

/**
 * A reply, from its first word to its record.
 * @extends {Component<{ session: Session, run: Run, message?: Message }>}
 */
class ReplyElement extends Component {
  connected() {
    const follow = () => this.props.message || this.redraw();
    this.props.session.typing.addEventListener("change", follow, { signal: this.signal });
  }

  view() {
    const { session, run, message } = this.props;
    const text = message?.text ?? session.state.drafts.get(run.id)?.text;
    if (text) {
      const cutOff = message?.truncated && h("p.faint", null, "The model's output limit cut this reply.");
      return [RichText({ kind: "markdown", text, growing: !message }), cutOff];
    }
    const [error] = session.state.of("errors", run.id, 1);
    const retrying = error && error.attempt === session.state.get("usage", run.id)?.calls;
    return h("p.thinking", null, retrying ? `Trying again after: ${error.message}` : "Thinking…");
  }
}

/**
 * Mail within a team, and what the runtime told the model.
 * @extends {Component<{ session: Session, message: Message, open?: boolean }>}
 */
class NoteElement extends Component {
  view() {
    const { session, message, open } = this.props;
    const sender = session.state.get("runs", message.from);
    const name = message.from ? (sender?.title ?? "Leader") : message.keeps ? "Summary of earlier turns" : "Note";
    const point = /^Summary: (.*)/m.exec(message.text)?.[1] ?? message.text.replace(/^Message from .*\n/, "");
    return Fold({
      class: "line",
      open,
      summary: [
        icon(message.from ? "mail" : "note"),
        h("b.clip", null, name),
        h("span.clip.grow.soft", null, firstLine(point).replaceAll("`", "")),
      ],
      body: () => RichText({ kind: "markdown", text: message.text }),
    });
  }
}

export const Request = define("lx-request", RequestElement);
export const Reply = define("lx-reply", ReplyElement);
export const Note = define("lx-note", NoteElement);
