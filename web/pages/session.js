import { newId } from "../data/api.js";
import { appliance } from "../data/appliance.js";
import { href } from "../data/route.js";
import { Session } from "../data/session.js";
import { Composer } from "../elements/composer.js";
import { Conversation } from "../elements/conversation.js";
import { ModelForm } from "../elements/first-run.js";
import { pageBar, sheet } from "../elements/frame.js";
import { artifactsPanel, changesPanel, mailPanel, recordsOf, reviewPanel } from "../elements/panels.js";
import { stateOf, statusLabel } from "../elements/status.js";
import { TeamPane } from "../elements/team-pane.js";
import { Timeline } from "../elements/timeline.js";
import { Component, define } from "../lib/component.js";
import { h } from "../lib/dom.js";
import { baseName, sentence } from "../lib/format.js";
import { icon, iconButton } from "../lib/icons.js";
import { attempt } from "../lib/overlays.js";

/** @import { Run } from "../data/records.js" */
/** @import { Child } from "../lib/dom.js" */

/**
 * @typedef {object} Tab
 * @property {string} name
 * @property {(session: Session, task: Run | undefined) => Child} panel
 * @property {"changes" | "artifacts" | "reviews"} [counts]
 * @property {boolean} [ofTasks]
 */

/** @type {Tab[]} */
const TABS = [
  { name: "messages", panel: mailPanel, ofTasks: true },
  { name: "changes", panel: changesPanel, counts: "changes" },
  { name: "review", panel: reviewPanel, counts: "reviews", ofTasks: true },
  { name: "artifacts", panel: artifactsPanel, counts: "artifacts" },
  { name: "timeline", panel: (session, task) => Timeline({ key: task?.id, session, task: task?.id }) },
];
// Below this, the tasks lie over the conversation instead of beside it.
const roomy = matchMedia("(min-width: 1100px)");

/**
 * One session, or without an id a new one.
 * @extends {Component<{ id?: string, task?: string, tab?: string }>}
 */
class SessionPageElement extends Component {
  /** @type {boolean | undefined} */
  teamShown;
  #session = new Session("", true);
  /** @type {string | undefined | null} */
  #opened = null;
  #task = "";
  #following = new AbortController();

  connected() {
    this.watch(appliance);
    roomy.addEventListener("change", () => this.set({ teamShown: undefined }), { signal: this.signal });
    const dismiss = (/** @type {KeyboardEvent} */ { key }) =>
      key === "Escape" && !roomy.matches && this.set({ teamShown: false });
    document.addEventListener("keydown", dismiss, { signal: this.signal });
  }

  /** A new session keeps its elements when it gets its address, so that typing goes on undisturbed. */
  #open() {
    const { id, task = "" } = this.props;
    if (id !== this.#opened && id !== this.#session.id) {
      this.#following.abort();
      this.#following = new AbortController();
      const signal = AbortSignal.any([this.signal, this.#following.signal]);
      this.#session = new Session(id ?? newId(), !id);
      this.#session.addEventListener("change", () => this.redraw(), { signal });
      this.#session.follow(signal);
      this.teamShown = undefined;
    }
    if (task !== this.#task && !roomy.matches) this.teamShown = false;
    [this.#opened, this.#task] = [id, task];
    return this.#session;
  }

  view() {
    const session = this.#open();
    const task = session.state.get("runs", this.props.task);
    const { needs_model, operator } = appliance.settings ?? {};
    const setUp = session.isNew && needs_model && operator;
    const teamShown = !session.isNew && (this.teamShown ?? (roomy.matches && session.leaders().length > 0));
    const close = () => this.set({ teamShown: false });
    return [
      h(
        "main",
        { key: session.id, class: session.isNew && "fresh" },
        this.#bar(task, teamShown),
        session.isNew
          ? h("div.welcome", null, setUp ? ModelForm({}) : h("h2.display", null, "What shall we work on?"))
          : this.#body(task),
        !session.isNew &&
          needs_model &&
          h(
            "p.notice",
            null,
            "No model is set, so your own requests wait. ",
            h("a.link", { href: "#" }, "Connect a model"),
          ),
        !setUp && Composer({ session, task: task?.id, place: this.props.id ?? "" }),
      ),
      teamShown && [
        h("div.scrim.over-team", { onclick: close }),
        TeamPane({ key: session.id, session, task: task?.id, close }),
      ],
    ];
  }

  /**
   * @param {Run | undefined} task
   * @param {boolean} teamShown
   */
  #bar(task, teamShown) {
    const session = this.#session;
    if (session.isNew) return pageBar(h("h1", null, "New session"));
    const { title = "", workspace, status = "idle" } = session.record ?? appliance.sessions.get(session.id) ?? {};
    const state = task
      ? stateOf(session.state, task)
      : session.openWaits().length
        ? "needs_you"
        : status !== "idle" && "running";
    return pageBar(
      task && [
        h(
          "a.crumb.clip",
          { href: href({ session: session.id }), "aria-label": `Back to ${title}` },
          icon("back"),
          h("span.clip.desk-only", null, title),
        ),
        h("span.faint.desk-only", null, "/"),
      ],
      h("h1.clip", null, task?.title ?? (title || "Session")),
      workspace && !task && h("span.chip.desk-only", { title: workspace }, icon("folder"), baseName(workspace)),
      h("span.grow"),
      h(
        "span",
        { role: "status" },
        !session.online && appliance.online ? statusLabel("running", "Reconnecting…") : state && statusLabel(state),
      ),
      !teamShown && iconButton("panel", "Show tasks", () => this.set({ teamShown: true })),
    );
  }

  /** @param {Run | undefined} task */
  #body(task) {
    const session = this.#session;
    const tabs = TABS.filter(({ ofTasks }) => task || !ofTasks);
    const current = tabs.find(({ name }) => name === this.props.tab);
    const link = (/** @type {Tab | undefined} */ tab) => {
      const size = tab?.counts && recordsOf(session, tab.counts, task).length;
      const place = { session: session.id, task: task?.id, tab: tab?.name };
      const name = sentence(tab?.name ?? "conversation");
      return h(
        "a",
        { key: name, href: href(place), "aria-current": tab === current ? "page" : null },
        name,
        size ? h("span.faint", null, size) : null,
      );
    };
    const earlier = session.state.before !== null && current?.name !== "timeline";
    return [
      h("nav.tabs", { "aria-label": "Views" }, [undefined, ...tabs].map(link)),
      current
        ? sheet(
            sentence(current.name),
            current.panel(session, task),
            earlier && h("button.link.earlier", { onclick: () => attempt(session.loadEarlier()) }, "Look further back"),
          )
        : Conversation({ key: task?.id ?? "", session, task: task?.id }),
    ];
  }
}

export const SessionPage = define("lx-session-page", SessionPageElement);
