import { laneThrough, layOut, MARGIN, sourcesOf } from "../data/layout.js";
import { href } from "../data/route.js";
import { Component, define } from "../lib/component.js";
import { h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { lookOf, stateOf, statusIcon } from "./status.js";

/** @import { Box, Layout } from "../data/layout.js" */
/** @import { Run } from "../data/records.js" */
/** @import { Session } from "../data/session.js" */

const BAND_PADDING = 5;
const MOST_TRACED = 12;

/**
 * A stage with more tasks than fit side by side is one band, and a task's own edges show when it is pointed at.
 * @extends {Component<{ session: Session, team: Run[], selected?: string }>}
 */
class TaskGraphElement extends Component {
  pointed = "";

  connected() {
    this.watchSize(this, () => this.redraw());
  }

  view() {
    const { team, selected } = this.props;
    const width = this.clientWidth;
    if (!width) return null;
    const layout = layOut(team, width, this.clientHeight);
    const focus = layout.boxes.get(this.pointed || selected || "")?.run;
    const neighbours = team.filter(
      (run) => focus && (sourcesOf(run).includes(focus.id) || sourcesOf(focus).includes(run.id)),
    );
    const near = new Set(neighbours.map((run) => run.id));
    const bands = layout.bands
      .filter((band) => band.wraps)
      .map(({ y, height }) =>
        h("rect", {
          x: MARGIN - BAND_PADDING,
          y: y - BAND_PADDING,
          width: width - 2 * MARGIN + 2 * BAND_PADDING,
          height: height + 2 * BAND_PADDING,
          rx: 8,
        }),
      );
    const onkeydown = (/** @type {KeyboardEvent} */ event) => step(event);
    return h(
      "div.graph",
      {
        class: layout.scale.name,
        style: { height: `${layout.height}px`, "--node-height": `${layout.scale.height}px` },
        onkeydown,
      },
      h(
        "svg",
        { width, height: layout.height, "aria-hidden": true },
        bands,
        edges(layout, width, near.size <= MOST_TRACED ? focus : undefined),
      ),
      [...layout.boxes.values()].map((box) => this.#node(box, layout, near.has(box.run.id))),
    );
  }

  /**
   * @param {Box} box
   * @param {Layout} layout
   * @param {boolean} near
   */
  #node({ run, x, y, width }, { scale }, near) {
    const { session, selected } = this.props;
    // A reviewer completes whatever its verdict, and the verdict is what matters.
    const review = session.state.of("reviews", run.parent ?? "").find(({ reviewer }) => reviewer === run.id);
    const state = review?.verdict ?? stateOf(session.state, run);
    const title = review ? "Review" : (run.title ?? "Leader");
    const point = (/** @type {string} */ pointed) => () => this.set({ pointed });
    const current = run.id === selected;
    return h(
      "a.node",
      {
        key: run.id,
        href: href({ session: session.id, task: run.parent && run.id }),
        class: `is-${lookOf(state)}${near ? " near" : ""}`,
        style: { left: `${x}px`, top: `${y}px`, width: `${width}px` },
        title: `${title}: ${sentence(state).toLowerCase()}`,
        "aria-current": current || null,
        // One stop for Tab, and the arrow keys within.
        tabindex: current || (!selected && !run.parent) ? 0 : -1,
        onpointerenter: point(run.id),
        onpointerleave: point(""),
        onfocus: point(run.id),
        onblur: point(""),
      },
      statusIcon(state),
      h("b.clip", null, scale.name === "dense" ? (run.task_id ?? title) : title),
      scale.name === "full" && h("span.clip", null, sentence(state), run.role && !review && ` · ${run.role}`),
    );
  }
}

/**
 * @param {Layout} layout
 * @param {number} width
 * @param {Run | undefined} focus
 */
function edges({ boxes, bands, scale }, width, focus) {
  /** @type {Map<string, boolean>} */
  const paths = new Map();
  for (const to of boxes.values()) {
    for (const from of sourcesOf(to.run).flatMap((id) => boxes.get(id) ?? [])) {
      const traced = from.run === focus || to.run === focus;
      const [upper, lower] = [bands[from.layer], bands[to.layer]];
      const [x1, y1] =
        upper.wraps && !traced
          ? [width / 2, upper.y + upper.height + BAND_PADDING]
          : [from.x + from.width / 2, from.y + scale.height];
      const [x2, y2] = lower.wraps && !traced ? [width / 2, lower.y - BAND_PADDING] : [to.x + to.width / 2, to.y];
      let [x, y, path] = [x1, y1, `M${x1} ${y1}`];
      const stops = bands.slice(from.layer + 1, to.layer).map((band) => [laneThrough(band, (x1 + x2) / 2), band.y]);
      // Straight down past each stage, and across only in the gaps between them.
      for (const [nextX, nextY] of [...stops, [x2, y2]]) {
        const turn = Math.max(y, nextY - scale.drop);
        const middle = (turn + nextY) / 2;
        path += `V${turn}C${x} ${middle} ${nextX} ${middle} ${nextX} ${nextY}`;
        [x, y] = [nextX, nextY];
      }
      paths.set(path, traced);
    }
  }
  return [...paths].map(([d, traced]) => h("path", { d, class: traced && "traced" }));
}

/** @param {KeyboardEvent} event */
function step(event) {
  const node = /** @type {HTMLAnchorElement} */ (event.target);
  const direction = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
  if (!direction) return;
  event.preventDefault();
  const nodes = [.../** @type {HTMLElement} */ (event.currentTarget).querySelectorAll("a")];
  const vertical = event.key === "ArrowDown" || event.key === "ArrowUp";
  const distance = (/** @type {HTMLElement} */ other) =>
    100 * Math.abs(other.offsetTop - node.offsetTop) + Math.abs(other.offsetLeft - node.offsetLeft);
  const beyond = nodes.filter((other) => (other.offsetTop - node.offsetTop) * direction > 0);
  const next = vertical
    ? beyond.sort((one, other) => distance(one) - distance(other))[0]
    : nodes[nodes.indexOf(node) + direction];
  next?.focus();
}

export const TaskGraph = define("lx-task-graph", TaskGraphElement);
