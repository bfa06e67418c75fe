import { login } from "../data/api.js";
import { appliance } from "../data/appliance.js";
import { href, route } from "../data/route.js";
import { Component, define } from "../lib/component.js";
import { h, visible } from "../lib/dom.js";
import { icon, iconButton } from "../lib/icons.js";
import { switchTheme } from "../lib/theme.js";
import { PAGES } from "../pages/index.js";
import { SessionPage } from "../pages/session.js";
import { SignIn } from "../pages/sign-in.js";
import { SessionList } from "./session-list.js";

/**
 * The frame around every page.
 * @extends {Component<{}>}
 */
class AppElement extends Component {
  menuOpen = false;

  connected() {
    const options = { signal: this.signal };
    this.watch(appliance, login);
    // Not at the next frame: keys typed after a move belong to the new place, and a hidden tab has no frames.
    route.addEventListener("change", () => this.set({ menuOpen: false }), options);
    for (const source of [appliance, route]) source.addEventListener("change", showTitle, options);
    document.addEventListener("menu", () => this.#openMenu(), options);
    document.addEventListener("keydown", (event) => this.#shortcut(event), options);
  }

  view() {
    if (!login.token || login.refused) return SignIn({});
    const { page: name, session, task, tab } = route.place;
    const page = PAGES.find((each) => each.name === name);
    const offline = !appliance.online && h("p.offline", null, icon("running"), "Connection lost. Reconnecting…");
    const close = () => this.set({ menuOpen: false });
    return [
      appliance.settings && [
        this.#sidebar(),
        this.menuOpen && h("div.scrim.phone-only", { onclick: close }),
        page ? page.view({}) : SessionPage({ id: session, task, tab }),
      ],
      h("div", { role: "status" }, offline),
    ];
  }

  #sidebar() {
    const { page, session } = route.place;
    const waiting = appliance.waits.size;
    const { model, needs_model } = appliance.settings ?? {};
    const link = (/** @type {string | undefined} */ name, /** @type {import("../lib/dom.js").Child[]} */ ...children) =>
      h("a.row", { href: href({ page: name }), "aria-current": page === name && !session ? "page" : null }, children);
    const onclick = (/** @type {{ target: Element }} */ { target }) =>
      target.closest("a") && this.set({ menuOpen: false });
    return h(
      "nav.sidebar",
      { class: this.menuOpen && "open", "aria-label": "Main", onclick },
      h("div.brand", null, h("img", { src: "web/icon.svg", alt: "" }), "Lingxi"),
      link(undefined, icon("plus"), "New session"),
      PAGES.map(({ name, title, symbol }) =>
        link(
          name,
          icon(symbol),
          h("span.grow", null, title),
          name === "inbox" && waiting > 0 && h("span.badge", null, waiting),
        ),
      ),
      SessionList({}),
      h(
        "div.sidebar-foot",
        null,
        h("span.dot", { class: appliance.online && !needs_model && "on" }),
        h("span.faint.clip.grow", null, model ?? (needs_model ? "No model yet" : "Connected")),
        iconButton("theme", "Switch theme", switchTheme),
        iconButton("leave", "Sign out", signOut),
      ),
    );
  }

  #openMenu() {
    this.set({ menuOpen: true });
    this.querySelector("a")?.focus();
  }

  /** @param {KeyboardEvent} event */
  #shortcut(event) {
    const target = /** @type {HTMLElement} */ (event.target);
    const modified = event.ctrlKey || event.metaKey;
    const key =
      modified && event.key === "k"
        ? "/"
        : modified || event.altKey || target.matches("input, textarea, select")
          ? ""
          : event.key;
    /** @type {Record<string, () => unknown>} */
    const actions = {
      "/": () => {
        this.set({ menuOpen: true });
        /** @type {HTMLElement | null} */ (this.querySelector("[type=search]"))?.focus();
      },
      n: () => route.go({}),
      c: () => this.querySelector("textarea")?.focus(),
      ...Object.fromEntries(PAGES.map(({ name, key: letter }) => [letter, () => route.go({ page: name })])),
    };
    if (event.key === "Escape") this.set({ menuOpen: false });
    if (!actions[key] || target.closest("dialog")) return;
    event.preventDefault();
    actions[key]();
  }
}

function signOut() {
  login.use("");
  sessionStorage.clear();
  location.reload();
}

function showTitle() {
  const { page, session } = route.place;
  const place = PAGES.find(({ name }) => name === page)?.title ?? appliance.sessions.get(session ?? "")?.title;
  const waiting = appliance.waits.size;
  document.title = visible([waiting && `(${waiting}) Needs you`, place, "Lingxi"].filter(Boolean).join(" · "));
}

export const App = define("lx-app", AppElement);
