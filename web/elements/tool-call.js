import { isOpen } from "../data/state.js";
import { Component, define } from "../lib/component.js";
import { h } from "../lib/dom.js";
import { duration } from "../lib/format.js";
import { argumentList, gist } from "./arguments.js";
import { fileDiff, lineCounts } from "./file-diff.js";
import { Fold } from "./fold.js";
import { statusIcon } from "./status.js";

/** @import { Change, ToolCall } from "../data/records.js" */
/** @import { Session } from "../data/session.js" */

/** @extends {Component<{ session: Session, call: ToolCall, change?: Change }>} */
class ToolCallElement extends Component {
  #following = true;

  connected() {
    const follow = () => isOpen(this.props.call) && this.redraw();
    this.props.session.typing.addEventListener("change", follow, { signal: this.signal });
  }

  view() {
    const { session, call, change } = this.props;
    const live = session.state.drafts.get(call.id)?.text;
    const failed = call.status === "succeeded" && call.exit_code;
    const remark = failed
      ? `exit ${call.exit_code}`
      : ["denied", "cancelled", "unknown"].includes(call.status) && call.status;
    const answer = call.name === "ask" && call.status === "succeeded" && call.output;
    return [
      Fold({
        class: "line",
        open: Boolean(live),
        summary: [
          statusIcon(failed ? "failed" : call.status),
          h("b", null, call.name),
          call.check && h("span.tag", null, "check"),
          h("span.clip.grow.gist", null, gist(call.arguments)),
          remark && h("span.tag", null, remark),
          change && lineCounts(change.files),
          call.duration_ms != null && h("span.faint.figure", null, duration(call.duration_ms)),
        ],
        body: () => this.#details(live ?? call.output),
      }),
      answer && h("div.request", null, h("p", null, answer)),
    ];
  }

  drawn() {
    const output = this.querySelector(".output.live");
    if (output && this.#following) output.scrollTop = output.scrollHeight;
  }

  /** @param {string | undefined} output */
  #details(output) {
    const { call, change } = this.props;
    const onscroll = (/** @type {{ target: Element }} */ { target }) => {
      this.#following = target.scrollHeight - target.scrollTop - target.clientHeight < 30;
    };
    const verdict = call.permission && `${call.permission.allowed ? "Allowed" : "Refused"}: ${call.permission.basis}`;
    return [
      argumentList(call.arguments),
      output && h("pre.output", { tabindex: 0, class: isOpen(call) && "live", onscroll }, output),
      change?.files.map((file) => fileDiff(file, false)),
      verdict && h("p.faint", null, verdict, call.effect && ` · effect: ${call.effect}`),
    ];
  }
}

export const ToolCallView = define("lx-tool-call", ToolCallElement);
