import { at, get } from "../data/api.js";
import { timeScale } from "../data/time-scale.js";
import { Component, define } from "../lib/component.js";
import { changed, h } from "../lib/dom.js";
import { duration, plural, sentence } from "../lib/format.js";
import { gist } from "./arguments.js";
import { blank } from "./frame.js";

/** @import { Session } from "../data/session.js" */

/**
 * @typedef {{ id: string, run_id: string, kind: string, name: string, status: string, start: number, end: number | null }} Span
 * @typedef {{ spans: Span[], truncated: boolean, now: number }} Report
 */

const PAUSE_MS = 500;
const MOST_ROWS = 400;
const KINDS = { model: "Model", tool: "Tools", wait: "Waiting for you" };

/**
 * A run's model and tool calls against time. Times are not in the state, so it is read again when events arrive.
 * @extends {Component<{ session: Session, task?: string }>}
 */
class TimelineElement extends Component {
  chosen = "";
  /** @type {Report | null} */
  report = null;
  #asked = "";
  #reading = false;

  connected() {
    this.watch(this.props.session);
  }

  get #runId() {
    return this.props.task ?? (this.chosen || this.props.session.latest?.id);
  }

  async drawn() {
    const wanted = `${this.#runId} ${this.props.session.state.seq}`;
    if (this.#reading || wanted === this.#asked || !this.#runId) return;
    [this.#reading, this.#asked] = [true, wanted];
    this.set({ report: await get(at`/web/runs/${this.#runId}/timeline`).catch(() => this.report) });
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    this.#reading = false;
    this.redraw();
  }

  view() {
    const { session, task } = this.props;
    const runs = session.state.of("runs", "", 100).reverse();
    return [
      !task &&
        runs.length > 1 &&
        h(
          "select",
          { "aria-label": "Request", value: this.#runId, onchange: changed((chosen) => this.set({ chosen })) },
          runs.map((run) => h("option", { key: run.id, value: run.id }, session.nameOf(run))),
        ),
      this.report &&
        (this.report.spans.length
          ? this.#chart(this.report)
          : blank("paused", "No calls yet", "Model and tool calls show here, against time.")),
    ];
  }

  /** @param {Report} report */
  #chart({ spans: all, truncated, now }) {
    const { state } = this.props.session;
    const spans = all.slice(-MOST_ROWS).map((span) => ({ ...span, length: (span.end ?? now) - span.start }));
    const { whole, shortened, place } = timeScale(
      spans.map(({ kind, start, length }) => ({ start, end: start + length, works: kind !== "wait" })),
    );
    const row = (/** @type {typeof spans[number]} */ span) => {
      const call = span.kind === "tool" && state.get("tool_calls", span.id);
      const troubled = ["failed", "denied", "unknown"].includes(span.status);
      return h(
        "li",
        { key: span.id },
        h(
          "span.clip",
          null,
          span.kind === "wait" ? sentence(span.name) : span.name,
          " ",
          h("span.faint", null, troubled ? span.status : call && gist(call.arguments)),
        ),
        h(
          "span.track",
          null,
          h("i", {
            class: troubled ? "failed" : span.kind,
            style: { left: `${100 * place(span.start)}%`, right: `${100 - 100 * place(span.start + span.length)}%` },
          }),
        ),
        h("span.faint.figure", null, span.end === null ? "…" : duration(span.length * 1000)),
      );
    };
    const legend = Object.entries(KINDS).map(([kind, name]) => {
      const own = spans.filter((span) => span.kind === kind);
      const total = duration(1000 * own.reduce((sum, span) => sum + span.length, 0));
      return (
        own.length > 0 &&
        h("span", null, h(`i.swatch.${kind}`), name, h("span.faint", null, `${own.length} in ${total}`))
      );
    });
    const groups = [...Map.groupBy(spans, (span) => span.run_id)];
    return [
      h("div.legend", null, legend),
      (truncated || all.length > spans.length) && h("p.faint", null, `The latest ${plural(spans.length, "call")}.`),
      h(
        "div.axis.faint",
        { "aria-hidden": true },
        h("span"),
        h(
          "span.ticks",
          null,
          h("span", null, "0"),
          h("span", null, duration(whole * 1000), shortened && ", idle time shortened"),
        ),
      ),
      groups.map(([id, own]) =>
        h(
          "section",
          { key: id },
          groups.length > 1 && h("h2.clip", null, state.get("runs", id)?.title ?? "Leader"),
          h("ol.spans", null, own.map(row)),
        ),
      ),
    ];
  }
}

export const Timeline = define("lx-timeline", TimelineElement);
