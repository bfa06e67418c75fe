import { at, get, send } from "../data/api.js";
import { appliance } from "../data/appliance.js";
import { href, route } from "../data/route.js";
import { Component, define } from "../lib/component.js";
import { changed, h, submitted } from "../lib/dom.js";
import { when } from "../lib/format.js";
import { icon, iconButton } from "../lib/icons.js";
import { attempt, openDialog } from "../lib/overlays.js";
import { statusIcon } from "./status.js";

/** @import { SessionSummary } from "../data/records.js" */

const PAGE = 100;
const MOST = 1000;

/**
 * The latest sessions are live. A search, and older ones, are asked for.
 * @extends {Component<{}>}
 */
class SessionListElement extends Component {
  search = "";
  limit = PAGE;
  /** @type {SessionSummary[] | null} */
  found = null;

  connected() {
    this.watch(appliance, route);
    this.addEventListener("keydown", (event) => this.#step(event), { signal: this.signal });
  }

  view() {
    const live = this.search && this.found ? [] : appliance.sessions.values();
    const current = [...(this.found ?? []), ...live].map((each) => appliance.sessions.get(each.id) ?? each);
    const sessions = [...new Map(current.map((each) => [each.id, each])).values()];
    sessions.sort((one, other) => other.updated_at.localeCompare(one.updated_at));
    const asking = new Set([...appliance.waits.values()].map((wait) => wait.session_id));
    const more = sessions.length >= this.limit && this.limit < MOST;
    const oninput = changed((search) => this.#find({ search: search.trim(), limit: PAGE }));
    return [
      h(
        "label.search",
        null,
        icon("search"),
        h("input", { type: "search", placeholder: "Search", "aria-label": "Search sessions", oninput }),
        h("kbd", { "aria-hidden": true }, "/"),
      ),
      h(
        "ul",
        { "aria-label": "Sessions" },
        sessions.map((session) => this.#row(session, asking.has(session.id))),
        more &&
          h(
            "li.remark",
            null,
            h("button.link", { onclick: () => this.#find({ limit: this.limit + PAGE }) }, "Show older"),
          ),
        appliance.loaded &&
          !sessions.length &&
          h("li.remark.faint", null, this.search ? "No session matches." : "No sessions yet."),
      ),
    ];
  }

  /**
   * @param {SessionSummary} session
   * @param {boolean} asks
   */
  #row(session, asks) {
    const { id, title, status } = session;
    const current = id === route.place.session;
    return h(
      "li",
      { key: id },
      h(
        "a.row",
        { href: href({ session: id }), "aria-current": current ? "page" : null, title },
        h("span.clip.grow", null, title || id),
        asks
          ? h("span.badge", null, "Needs you")
          : status === "idle"
            ? h("span.faint.figure", null, when(session.updated_at))
            : statusIcon("running"),
      ),
      // Tab goes from session to session. The open one has these too.
      h(
        "span.row-actions",
        null,
        iconButton("pencil", "Rename", () => this.#rename(session), { tabindex: current ? 0 : -1 }),
        iconButton("trash", "Delete", () => this.#delete(session), { tabindex: current ? 0 : -1 }),
      ),
    );
  }

  /** @param {{ search?: string, limit?: number }} query */
  async #find(query) {
    const { search, limit } = Object.assign(this, query);
    if (!search && limit === PAGE) return this.set({ found: null });
    const show = (/** @type {SessionSummary[]} */ found) => search === this.search && this.set({ found });
    await attempt(get("/sessions", { search, limit }).then(show));
  }

  /** @param {SessionSummary} session */
  #rename({ id, title }) {
    openDialog("Rename session", (close) => {
      const save = async (/** @type {object} */ fields) =>
        (await this.#change(send(at`/sessions/${id}/rename`, fields))) && close();
      return h(
        "form.stack",
        { onsubmit: submitted(save) },
        h("input", {
          name: "title",
          "aria-label": "Title",
          required: true,
          defaultValue: title,
          autocomplete: "off",
        }),
        h(
          "div.actions",
          null,
          h("button.button", { type: "button", onclick: close }, "Cancel"),
          h("button.button.primary", null, "Save"),
        ),
      );
    });
  }

  /** @param {SessionSummary} session */
  #delete({ id, title }) {
    openDialog("Delete this session?", (close) => {
      const remove = async () => {
        if (!(await this.#change(send(at`/sessions/${id}`, {}, "DELETE")))) return;
        close();
        if (route.place.session === id) route.go({});
      };
      return [
        h(
          "p.soft",
          null,
          `“${title}” will be stopped, and its conversation deleted for good. A folder that you chose for it is left as it is.`,
        ),
        h(
          "div.actions",
          null,
          h("button.button", { onclick: close }, "Cancel"),
          h("button.button.danger", { onclick: remove }, "Delete"),
        ),
      ];
    });
  }

  /** @param {Promise<unknown>} request */
  #change(request) {
    return attempt(request.then(() => this.#find({})));
  }

  /** @param {KeyboardEvent} event */
  #step(event) {
    const direction = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!direction) return;
    event.preventDefault();
    const stops = [.../** @type {NodeListOf<HTMLElement>} */ (this.querySelectorAll("input, a"))];
    stops[stops.indexOf(/** @type {HTMLElement} */ (event.target)) + direction]?.focus();
  }
}

export const SessionList = define("lx-session-list", SessionListElement);
