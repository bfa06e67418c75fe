import { href } from "../data/route.js";
import { hasEnded, isOpen } from "../data/state.js";
import { Component, define } from "../lib/component.js";
import { changed, h } from "../lib/dom.js";
import { count, sentence } from "../lib/format.js";
import { iconButton } from "../lib/icons.js";
import { stateOf, statusIcon } from "./status.js";
import { TaskGraph } from "./task-graph.js";

/** @import { Run } from "../data/records.js" */
/** @import { Session } from "../data/session.js" */

const URGENCY = ["needs_you", "failed", "running", "waiting", "queued", "completed", "cancelled"];
const MOST_AGENTS = 30;

/**
 * The task graph and the agents of one request.
 * @extends {Component<{ session: Session, task?: string, close: () => void }>}
 */
class TeamPaneElement extends Component {
  wide = false;
  chosen = "";

  connected() {
    this.watch(this.props.session);
  }

  view() {
    const { session, task, close } = this.props;
    const { state } = session;
    const leaders = session.leaders();
    const selected = state.get("runs", task);
    const root = selected
      ? state.rootOf(selected)
      : (state.get("runs", this.chosen) ?? leaders.at(-1) ?? session.latest);
    const team = root ? state.team(root) : [];
    const tasks = team.slice(1);
    const done = tasks.filter((run) => run.status === "completed").length;
    const urgency = (/** @type {Run} */ run) => URGENCY.indexOf(stateOf(state, run));
    const agents = team.length > 12 ? team.toSorted((one, other) => urgency(one) - urgency(other)) : team;
    return h(
      "aside",
      { "aria-label": "Tasks and agents", class: this.wide && "wide" },
      h(
        "div.bar",
        null,
        h("h2", null, "Tasks"),
        h("span.faint.grow", null, tasks.length > 0 && `${done} of ${tasks.length} done`),
        iconButton("widen", "Widen the graph", () => this.set({ wide: !this.wide }), {
          class: "desk-only",
          "aria-pressed": this.wide,
        }),
        iconButton("close", "Hide tasks", close),
      ),
      leaders.length > 1 &&
        !selected &&
        h(
          "select",
          { "aria-label": "Request", value: root?.id, onchange: changed((chosen) => this.set({ chosen })) },
          leaders.map((run) => h("option", { key: run.id, value: run.id }, session.nameOf(run))),
        ),
      tasks.length
        ? TaskGraph({ session, team, selected: task })
        : h("p.blank", null, "When the agent hands work to a team, its tasks appear here."),
      h(
        "div.bar",
        null,
        h("h2", null, "Agents"),
        h("span.faint", null, `${team.filter((run) => run.status === "running").length} at work`),
      ),
      h(
        "ul.agents",
        null,
        agents.slice(0, MOST_AGENTS).map((run) => this.#agent(run)),
      ),
    );
  }

  /** @param {Run} run */
  #agent(run) {
    const { session, task } = this.props;
    const state = stateOf(session.state, run);
    const call = session.state.of("tool_calls", run.id, 8).find(isOpen);
    const tokens = session.state.get("usage", run.id)?.tokens;
    const withTeam = !run.parent && session.state.of("runs", run.id, 1).length > 0;
    const activity = state === "running" ? (call?.name ?? "thinking") : sentence(state).toLowerCase();
    return h(
      "li",
      { key: run.id },
      h(
        "a.row",
        { href: href({ session: session.id, task: run.parent && run.id }), "aria-current": run.id === task || null },
        statusIcon(state),
        h("span", null, sentence(run.role ?? "leader")),
        h("span.faint.clip.grow", null, run.task_id),
        h(
          "span.faint.figure",
          null,
          hasEnded(run) && tokens ? `${count(tokens)} tokens${withTeam ? " in all" : ""}` : activity,
        ),
      ),
    );
  }
}

export const TeamPane = define("lx-team-pane", TeamPaneElement);
