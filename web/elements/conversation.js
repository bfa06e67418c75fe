import { href } from "../data/route.js";
import { hasEnded } from "../data/state.js";
import { transcript } from "../data/transcript.js";
import { Component, define } from "../lib/component.js";
import { h } from "../lib/dom.js";
import { iconButton } from "../lib/icons.js";
import { attempt } from "../lib/overlays.js";
import { Note, Reply, Request } from "./message.js";
import { RunSummary } from "./run-summary.js";
import { stateOf } from "./status.js";
import { ToolCallView } from "./tool-call.js";
import { WaitCard } from "./wait-card.js";

/** @import { Wait } from "../data/records.js" */
/** @import { Session } from "../data/session.js" */
/** @import { Entry } from "../data/transcript.js" */

// Only the end of a conversation is on the page. Scrolling up brings more, and coming back drops it again.
const WINDOW = 80;
const NEAR_END = 40;
const NEAR_START = 600;
const MOST_WAITS = 20;

/**
 * The session's conversation, or one task's.
 * @extends {Component<{ session: Session, task?: string }>}
 */
class ConversationElement extends Component {
  pinned = true;
  #limit = WINDOW;
  /** The first entry shown, which stays while the person reads. */
  #first = "";
  #more = false;
  #top = 0;

  connected() {
    this.watch(this.props.session);
    this.props.session.addEventListener("sent", () => this.#pin(), { signal: this.signal });
    this.draw();
    for (const element of [this.#scroller, ...this.#scroller.children]) this.watchSize(element, () => this.#settle());
  }

  get #scroller() {
    return /** @type {HTMLElement} */ (this.firstElementChild);
  }

  view() {
    const { session, task } = this.props;
    const entries = this.#entries();
    const rewound = session.rewound();
    const waits = session.openWaits(task);
    const shown = new Set(entries.map((entry) => entry.id));
    const inPlace = (/** @type {Wait} */ wait) => shown.has(wait.action_id ?? "");
    const rows = entries.map((entry) => [
      h(
        "div.entry",
        {
          key: `${entry.kind} ${entry.id}`,
          class: `${entry.kind}-entry${rewound.has(entry.run.id) ? " rewound" : ""}`,
        },
        this.#entry(entry, rewound),
      ),
      entry.kind === "call" && waits.filter((wait) => wait.action_id === entry.id).map((wait) => this.#wait(wait)),
    ]);
    const elsewhere = waits.filter((wait) => !inPlace(wait)).slice(0, MOST_WAITS);
    const earlier =
      this.#hasEarlier && h("button.link.earlier", { onclick: () => this.#showEarlier() }, "Show earlier");
    // Opening a fold is reading, and must not pull the page away from under it.
    const onclick = (/** @type {{ target: Element }} */ { target }) => target.closest("summary") && this.#read();
    return [
      h(
        "div.scroller",
        { tabindex: 0, role: "region", "aria-label": "Conversation", onscroll: () => this.#scrolled(), onclick },
        h(
          "div.column",
          null,
          earlier,
          rows,
          elsewhere.map((wait) => this.#wait(wait)),
        ),
      ),
      !this.pinned && iconButton("down", "Jump to the latest", () => this.#pin(), { class: "jump" }),
    ];
  }

  drawn() {
    this.#settle();
  }

  #entries() {
    const { session, task } = this.props;
    const { state } = session;
    const runs = task ? [state.get("runs", task) ?? []].flat() : state.of("runs", "", this.#limit + WINDOW);
    const { entries, more } = transcript(state, runs, this.pinned ? this.#limit : this.#limit + WINDOW);
    const held = this.pinned ? -1 : entries.findIndex((entry) => entry.id + entry.kind === this.#first);
    const shown = held < 0 ? entries : entries.slice(held);
    this.#first = shown.length ? shown[0].id + shown[0].kind : "";
    this.#limit = Math.max(WINDOW, shown.length);
    this.#more = more || held > 0;
    return shown;
  }

  get #hasEarlier() {
    const { session, task } = this.props;
    const { state } = session;
    const isWhole = task && (state.get("messages", `${task}.1`) || !state.get("usage", task)?.calls);
    return this.#more || (state.before !== null && !isWhole);
  }

  /**
   * @param {Entry} entry
   * @param {Set<string>} rewound
   */
  #entry(entry, rewound) {
    const { session } = this.props;
    const { state } = session;
    const { run } = entry;
    switch (entry.kind) {
      case "request":
        return Request({ message: entry.message });
      case "note":
        return Note({ session, message: entry.message });
      case "reply":
        return Reply({ session, run, message: entry.message });
      case "call":
        return ToolCallView({ session, call: entry.call, change: state.get("changes", entry.id) });
      default: {
        const made = hasEnded(run) ? state.team(run).flatMap((member) => state.of("artifacts", member.id)) : [];
        const artifacts = [...new Map(made.map((artifact) => [artifact.path, artifact])).values()].slice(-12);
        const usage = state.get("usage", run.id);
        return RunSummary({ session, run, state: stateOf(state, run), usage, artifacts, rewound: rewound.has(run.id) });
      }
    }
  }

  /** @param {Wait} wait */
  #wait(wait) {
    const { session, task } = this.props;
    const run = session.state.get("runs", wait.run_id);
    const origin =
      run?.parent && run.id !== task && h("a", { href: href({ session: session.id, task: run.id }) }, run.title);
    return WaitCard({ key: wait.id, wait, origin, besideComposer: wait === session.question(task) });
  }

  #settle() {
    const scroller = this.#scroller;
    if (this.pinned) scroller.scrollTop = scroller.scrollHeight;
    this.#top = scroller.scrollTop;
    if (this.#hasEarlier && !this.#more && scroller.scrollHeight <= scroller.clientHeight) this.#showEarlier();
  }

  #scrolled() {
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    const atEnd = scrollHeight - scrollTop - clientHeight < NEAR_END;
    const up = scrollTop < this.#top;
    this.#top = scrollTop;
    if (atEnd && !up && !this.pinned) this.#pin();
    else if (up && !atEnd && this.pinned) this.set({ pinned: false });
    if (up && !atEnd && scrollTop < NEAR_START && this.#hasEarlier) this.#showEarlier();
  }

  #read() {
    const { scrollHeight, clientHeight } = this.#scroller;
    if (scrollHeight > clientHeight) this.set({ pinned: false });
  }

  #pin() {
    this.#limit = WINDOW;
    this.set({ pinned: true });
  }

  async #showEarlier() {
    if (!this.#more && !(await attempt(this.props.session.loadEarlier()))) return;
    const scroller = this.#scroller;
    const anchor = scroller.querySelector(".entry");
    const before = anchor?.getBoundingClientRect().top ?? 0;
    this.#first = "";
    this.draw();
    if (anchor && !this.pinned) scroller.scrollTop += anchor.getBoundingClientRect().top - before;
    this.#top = scroller.scrollTop;
  }
}

export const Conversation = define("lx-conversation", ConversationElement);
