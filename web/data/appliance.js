/** What every page shows: the settings, the latest sessions and the open waits. */

import { Source } from "../lib/component.js";
import { get, login } from "./api.js";
import { subscribe } from "./stream.js";

/** @import { Patch, SessionSummary, Settings, Wait } from "./records.js" */

const SHARED = "lingxi.overview";
const RETRY_MS = 1000;

class Appliance extends Source {
  /** @type {Settings | null} */
  settings = null;
  /** @type {Map<string, SessionSummary>} */
  sessions = new Map();
  /** @type {Map<string, Wait>} */
  waits = new Map();
  loaded = false;
  online = true;
  #channel = new BroadcastChannel(SHARED);
  #turn = new AbortController();

  connect() {
    this.#channel.onmessage = (event) => this.#hear(event.data);
    login.addEventListener("change", () => this.#start());
    // A phone may freeze a tab in the background, so the one in front does the listening.
    document.addEventListener("visibilitychange", () => document.hidden || this.#start());
    addEventListener("storage", () => this.settings && !login.token && location.reload());
    this.#start();
  }

  async readSettings() {
    this.settings = await get("/web/settings");
    this.notify();
  }

  async #start() {
    this.#turn.abort();
    this.#turn = new AbortController();
    const { signal } = this.#turn;
    if (!login.token || login.refused) return;
    try {
      await this.readSettings();
    } catch {
      this.#hear({ online: false });
      setTimeout(() => signal.aborted || this.#start(), RETRY_MS);
      return;
    }
    if (signal.aborted) return;
    if (navigator.locks) this.#takeTurn(signal, { steal: true });
    else this.#listen(signal);
  }

  /**
   * A browser allows six connections to a server, so one tab listens for all of them.
   * @param {AbortSignal} signal
   * @param {LockOptions} options
   */
  #takeTurn(signal, options) {
    const held = new AbortController();
    navigator.locks
      .request(SHARED, options, () => this.#listen(AbortSignal.any([signal, held.signal])))
      .catch(() => {
        held.abort();
        if (!signal.aborted) this.#takeTurn(signal, { signal });
      });
  }

  /** @param {AbortSignal} signal */
  #listen(signal) {
    const tell = (/** @type {object} */ news) => {
      this.#hear(news);
      if (navigator.locks) this.#channel.postMessage(news);
    };
    const isHardened = () => this.settings?.hardened ?? true;
    const report = (/** @type {boolean} */ online) => tell({ online });
    return subscribe({ path: () => "/web/overview", isHardened, receive: tell, report, signal });
  }

  /** @param {{ online?: boolean, reset?: boolean, patch?: Patch }} news */
  #hear({ online = true, reset, patch }) {
    if (reset) Object.assign(this, { sessions: new Map(), waits: new Map(), loaded: true });
    for (const collection of /** @type {const} */ (["sessions", "waits"])) {
      for (const [id, record] of Object.entries(patch?.[collection] ?? {})) {
        if (record) this[collection].set(id, /** @type {any} */ (record));
        else this[collection].delete(id);
      }
    }
    // A model was chosen, or the server is starting again, perhaps with other settings.
    if (this.settings && (patch?.appliance || !online)) this.readSettings().catch(() => {});
    this.online = online;
    this.notify();
  }
}

export const appliance = new Appliance();
