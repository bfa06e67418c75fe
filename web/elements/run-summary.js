/** Under a run: its status, its outcome and its delivery, which are three separate things. */

import { at, send } from "../data/api.js";
import { hasEnded } from "../data/state.js";
import { isContext } from "../data/transcript.js";
import { Component, define } from "../lib/component.js";
import { h } from "../lib/dom.js";
import { count, duration, money, plural, sentence, timeOf } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { attempt } from "../lib/overlays.js";
import { ArtifactCard } from "./artifacts.js";
import { Fold } from "./fold.js";
import { Note } from "./message.js";
import { confirmRewind } from "./rewind.js";
import { statusIcon, statusLabel } from "./status.js";

/** @import { Artifact, Outcome, Run, Usage } from "../data/records.js" */
/** @import { Session } from "../data/session.js" */

const VERIFICATIONS = {
  passed: "verified",
  failed: "a check failed",
  inconclusive: "inconclusive",
  not_run: "unchecked",
};

/**
 * @typedef {{ session: Session, run: Run, state: string, usage?: Usage, artifacts: Artifact[], rewound: boolean }} Props
 * @extends {Component<Props>}
 */
class RunSummaryElement extends Component {
  view() {
    const { run, state, artifacts, rewound } = this.props;
    const { outcome, error, deferred, delivery } = run;
    if (run.status === "running") return null;
    if (!hasEnded(run)) {
      const until = deferred && `Trying again at ${timeOf(Date.parse(deferred.until))}: ${deferred.reason}`;
      const why = until || run.blocked || { queued: "Queued", waiting: "Waiting for its tasks" }[state];
      const cancel = state === "queued" && action("Cancel", at`/runs/${run.id}/cancel`);
      return why && h("p.run-pending", null, statusLabel(state, sentence(why)), cancel);
    }
    const part = (/** @type {string} */ name, /** @type {string} */ value, /** @type {string | undefined} */ text) =>
      h("span.part", null, h("span.faint", null, name), " ", statusLabel(value, text));
    return [
      artifacts.length > 0 &&
        h(
          "div.artifacts",
          null,
          artifacts.map((artifact) => ArtifactCard({ key: artifact.id, artifact })),
        ),
      error &&
        h(
          "div.problem",
          null,
          icon("failed"),
          h("p.grow", null, error.message),
          !run.parent && action("Retry", at`/runs/${run.id}/retry`),
        ),
      Fold({
        class: "line states",
        open: Boolean(outcome?.gaps.length),
        summary: [
          part("Status", run.status, undefined),
          outcome && part("Outcome", outcome.goal, `${sentence(outcome.goal)}, ${VERIFICATIONS[outcome.verification]}`),
          !run.parent && part("Delivery", delivery, undefined),
          rewound && h("span.tag", null, "rewound"),
        ],
        body: () => this.#details(),
      }),
    ];
  }

  #details() {
    const { session, run, usage, rewound } = this.props;
    const context = session.state.of("messages", run.id).slice(0, 6).filter(isContext);
    const rewind = () => confirmRewind(session, { run_id: run.id });
    return [
      run.outcome && evidence(run.outcome),
      context.map((message) => Note({ key: message.id, session, message })),
      h(
        "div.actions",
        null,
        h("span.faint.grow", null, usage && spent(usage)),
        run.delivery === "failed" && action("Deliver again", at`/runs/${run.id}/deliveries/retry`),
        !run.parent && !rewound && h("button.button", { onclick: rewind }, icon("rewind"), "Rewind"),
      ),
    ];
  }
}

/**
 * @param {string} label
 * @param {string} path
 */
const action = (label, path) => h("button.button", { onclick: () => attempt(send(path)) }, label);

/** @param {Usage} usage */
function spent({ calls, tokens, usd, seconds, estimated }) {
  const cost = usd === null ? "price unknown" : money(usd);
  const figures = [plural(calls, "model call"), `${count(tokens)} tokens`, cost, duration(seconds * 1000)];
  return figures.join(" · ") + (estimated ? " · partly estimated" : "");
}

/** @param {Outcome} outcome */
function evidence({ gaps, checks }) {
  const results = checks.map(({ name, passed, evidence: text }) =>
    h(
      "li",
      null,
      statusIcon(passed === null ? "inconclusive" : passed ? "passed" : "failed"),
      h("div", null, h("b", null, name), text && h("pre", null, text)),
    ),
  );
  const others = gaps.filter((gap) => !checks.some((check) => gap.endsWith(`: ${check.name}`)));
  const items = [...others.map((gap) => h("li", null, icon("attention"), h("div", null, gap))), ...results];
  return items.length ? h("ul.checks", null, items) : h("p.faint", null, "There was nothing for the runtime to check.");
}

export const RunSummary = define("lx-run-summary", RunSummaryElement);
