import { at, send } from "../data/api.js";
import { Component, define, Source } from "../lib/component.js";
import { h, submitted } from "../lib/dom.js";
import { dayOf, timeOf } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { attempt } from "../lib/overlays.js";
import { argumentList } from "./arguments.js";
import { Fold } from "./fold.js";
import { RichText } from "./rich-text.js";

/** @import { Wait } from "../data/records.js" */
/** @import { Child } from "../lib/dom.js" */

const TITLES = { approval: "Approval", input: "Question", reconciliation: "Outcome unknown", budget: "Budget" };
const UNITS = { calls: "model calls", tokens: "tokens", usd: "US dollars", seconds: "seconds" };
const NOTICING_MS = 600;

/** When a card goes, another may slide under the pointer, and must not take a click that was meant for the first. */
class Shift extends Source {
  recent = false;
  #timer = 0;

  begin() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#turn(false), NOTICING_MS);
    this.#turn(true);
  }

  /** @param {boolean} recent */
  #turn(recent) {
    if (recent === this.recent) return;
    this.recent = recent;
    this.notify();
  }
}

const shift = new Shift();

/**
 * A wait, with what it takes to answer it. `besideComposer` leaves a question's free text to the composer.
 * @extends {Component<{ wait: Wait, origin?: Child, besideComposer?: boolean }>}
 */
class WaitElement extends Component {
  sending = false;

  connected() {
    // At once, since a click may come before the next frame.
    shift.addEventListener("change", () => this.draw(), { signal: this.signal });
    this.signal.addEventListener("abort", () => shift.begin());
  }

  view() {
    const { wait, origin } = this.props;
    const due = wait.deadline && Date.parse(wait.deadline);
    const controls = {
      approval: () => this.#approval(),
      input: () => this.#question(),
      reconciliation: () => this.#reconciliation(),
      budget: () => this.#budget(),
    };
    return h(
      "div.wait",
      { role: "group", "aria-label": TITLES[wait.kind] },
      h(
        "div.wait-head",
        null,
        icon(wait.kind === "input" ? "question" : "attention"),
        h("b", null, TITLES[wait.kind]),
        h("span.clip.grow", null, origin),
        due && h("span.faint", null, `until ${dayOf(due)}, ${timeOf(due)}`),
      ),
      RichText({ kind: "markdown", text: wait.prompt }),
      wait.kind !== "input" && preview(wait),
      h("fieldset", { disabled: this.sending }, controls[wait.kind]()),
    );
  }

  /** @param {object} answer */
  async #answer(answer) {
    this.set({ sending: true });
    if (await attempt(send(at`/waits/${this.props.wait.id}`, answer))) {
      // The card is about to go, and the focus with it.
      if (matchMedia("(pointer: fine)").matches) document.querySelector("textarea")?.focus();
    } else this.set({ sending: false });
  }

  #approval() {
    const { rememberable } = this.props.wait;
    const what = ` (${granted(this.props.wait)})`;
    const onsubmit = submitted(({ decision, reason, remember }) =>
      this.#answer({ decision, ...(decision === "deny" ? reason && { reason } : remember && { remember }) }),
    );
    return h(
      "form.actions",
      { onsubmit },
      // Enter in the field presses the first button, and a reason goes with a denial.
      h("input.grow", {
        name: "reason",
        placeholder: "Why not? (optional)",
        "aria-label": "Reason",
        autocomplete: "off",
      }),
      rememberable &&
        h(
          "select",
          { name: "remember", "aria-label": "Remember" },
          h("option", { value: "" }, "Just once"),
          h("option", { value: "session" }, `For this session${what}`),
          h("option", { value: "workspace" }, `For this folder${what}`),
        ),
      h("button.button", { name: "decision", value: "deny" }, "Deny"),
      h("button.button.primary", { name: "decision", value: "approve", disabled: shift.recent }, "Approve"),
    );
  }

  #question() {
    const { wait, besideComposer } = this.props;
    const choice = (/** @type {string} */ answer) =>
      h(
        "button.button.choice",
        { type: "button", disabled: shift.recent, onclick: () => this.#answer({ answer }) },
        answer,
      );
    return h(
      "form.actions.start",
      { onsubmit: submitted(({ answer }) => this.#answer({ answer })) },
      wait.choices.map(choice),
      besideComposer
        ? h(
            "span.faint",
            null,
            wait.choices.length ? "or type your own in the box below" : "Type your answer in the box below.",
          )
        : [
            h("input.grow", {
              name: "answer",
              required: true,
              placeholder: "Your answer",
              "aria-label": "Your answer",
            }),
            h("button.button.primary", null, "Answer"),
          ],
    );
  }

  #reconciliation() {
    return h(
      "div.actions",
      null,
      h("span.faint.grow", null, "Check before you answer: if it did not, it may be run again."),
      h(
        "button.button",
        { disabled: shift.recent, onclick: () => this.#answer({ happened: false }) },
        "It did not happen",
      ),
      h("button.button", { disabled: shift.recent, onclick: () => this.#answer({ happened: true }) }, "It happened"),
    );
  }

  #budget() {
    const { shortfall, run_id } = this.props.wait;
    if (!shortfall) return null;
    const { limit, allowed, needed } = shortfall;
    const roomy = Math.max(2 * allowed, 1.5 * needed);
    const suggested = limit === "usd" ? Math.ceil(roomy * 100) / 100 : Math.ceil(roomy);
    const step = limit === "calls" || limit === "tokens" ? 1 : "any";
    return h(
      "form.actions",
      { onsubmit: submitted(({ total }) => this.#answer({ budget: { [limit]: Number(total) } })) },
      h(
        "label.inline.grow",
        null,
        "New total",
        h("input", { name: "total", type: "number", min: needed, step, required: true, defaultValue: suggested }),
        UNITS[limit],
      ),
      h("button.button", { type: "button", onclick: () => attempt(send(at`/runs/${run_id}/cancel`)) }, "End the run"),
      h("button.button.primary", { disabled: shift.recent }, "Raise budget"),
    );
  }
}

/**
 * What a remembered approval would allow.
 * @param {Wait} wait
 */
function granted({ tool, grants }) {
  const describe = (/** @type {string} */ grant) => {
    if (tool === "fetch") return `fetching from ${grant}`;
    if (tool === "git") return `git ${grant}${grant.includes(" ") || grant === "push" ? "" : " …"}`;
    return grant.endsWith(" $") ? `exactly ${grant.slice(0, -2)}` : `${grant} …`;
  };
  return grants.map(describe).join(", ") || `every call of ${tool}`;
}

/** @param {Wait} wait */
function preview({ preview: text, arguments: given }) {
  if (!text) return given && argumentList(given);
  const path = typeof given?.path === "string" ? given.path : "";
  const isDiff = path && /^--- .*\n\+\+\+ .*\n@@ /.test(text);
  const language = given?.command || given?.args ? "bash" : given?.code ? "python" : "";
  // The preview may not show everything that is being approved.
  const more = given && Object.values(given).some((value) => value !== text);
  return [
    h(
      "div.preview",
      { tabindex: 0 },
      isDiff && h("div.preview-name", null, icon("file"), h("code", null, path)),
      RichText(isDiff ? { kind: "diff", text, language: path } : { kind: "code", text, language }),
    ),
    more && Fold({ class: "line", summary: h("span.faint", null, "Arguments"), body: () => argumentList(given) }),
  ];
}

export const WaitCard = define("lx-wait", WaitElement);
