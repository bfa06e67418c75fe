/** A session that the page follows. */

import { Source } from "../lib/component.js";
import { at, get, withQuery } from "./api.js";
import { appliance } from "./appliance.js";
import { State } from "./state.js";
import { subscribe } from "./stream.js";

/** @import { Frame, Run, Wait } from "./records.js" */

export class Session extends Source {
  state = new State();
  /** Changes with every piece of a draft, which only the element that shows it needs to hear of. */
  typing = new Source();
  online = true;
  #stream = new AbortController();
  /** @type {Promise<void> | null} */
  #paging = null;

  /**
   * @param {string} id
   * @param {boolean} isNew it does not exist until its first request
   */
  constructor(id, isNew) {
    super();
    this.id = id;
    this.isNew = isNew;
  }

  get record() {
    return this.state.get("session", this.id);
  }

  /** The request in progress, or else the last one. */
  get latest() {
    return this.state.get("runs", this.record?.active_run) ?? this.state.of("runs", "", 1).at(0);
  }

  /** @param {AbortSignal} signal */
  follow(signal) {
    signal.addEventListener("abort", () => this.#stream.abort());
    // A hidden tab gives its connection back, and catches up when it is shown.
    document.addEventListener("visibilitychange", () => this.#connect(), { signal });
    appliance.addEventListener("change", () => appliance.sessions.has(this.id) && this.created(), { signal });
    this.#connect();
  }

  created() {
    if (!this.isNew) return;
    this.isNew = false;
    this.#connect();
    this.notify();
  }

  loadEarlier() {
    const { state } = this;
    this.#paging ??= get(at`/sessions/${this.id}`, { before: state.before })
      .then((page) => state.merge(page))
      .then(() => this.notify())
      .finally(() => {
        this.#paging = null;
      });
    return this.#paging;
  }

  /** The latest requests that have tasks. */
  leaders() {
    return this.state.of("runs", "", 100).filter((run) => this.state.of("runs", run.id, 1).length);
  }

  /**
   * @param {string} [task] only those of its team
   * @returns {Wait[]}
   */
  openWaits(task) {
    const own = this.state.get("runs", task);
    const team = own && new Set(this.state.team(own).map((run) => run.id));
    return this.state.all("waits").filter((wait) => wait.status === "open" && (team?.has(wait.run_id) ?? true));
  }

  /**
   * The one that text begun now in the composer answers.
   * @param {string} [task] the one in view
   */
  question(task) {
    return this.openWaits(task).find((wait) => wait.kind === "input");
  }

  /** The runs that rewinds have taken out of the conversation. An undone rewind's stretch is no longer skipped. */
  rewound() {
    const rewinds = this.state.of("changes", "");
    const skipped = new Set(rewinds.at(-1)?.skipped?.map(String));
    const inForce = rewinds.filter((change) => skipped.has(String(change.skipped?.at(-1))));
    return new Set(inForce.flatMap((change) => change.rewind?.runs ?? []));
  }

  /** @param {Run} run */
  nameOf(run) {
    return run.title ?? this.state.get("messages", `${run.id}.0`)?.text.slice(0, 200) ?? run.id;
  }

  async #connect() {
    this.#stream.abort();
    this.#stream = new AbortController();
    if (this.isNew || (document.hidden && this.state.seq !== null)) return;
    const missing = await subscribe({
      path: () => withQuery("/events", { session: this.id, after: this.state.seq }),
      isHardened: () => appliance.settings?.hardened ?? true,
      receive: (frame) => this.#receive(frame),
      report: (online) => {
        this.online = online;
        this.notify();
      },
      signal: this.#stream.signal,
    });
    if (missing) this.#forget();
  }

  /** @param {Frame} frame */
  #receive(frame) {
    if (frame.kind === "draft") {
      this.state.extend(frame);
      this.typing.notify();
    } else if (frame.patch?.session?.[this.id] === null) {
      this.#forget();
    } else if (frame.state) {
      this.state = new State();
      this.state.merge(frame);
      this.notify();
    } else if (frame.patch) {
      if (!this.state.apply(frame)) this.#connect();
      this.notify();
      this.typing.notify();
    }
  }

  #forget() {
    this.#stream.abort();
    Object.assign(this, { state: new State(), isNew: true, online: true });
    appliance.sessions.delete(this.id);
    this.notify();
  }
}
