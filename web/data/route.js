/** Where the person is. It lives in the address's fragment, which a reload keeps and no server sees. */

import { Source } from "../lib/component.js";
import { login, withQuery } from "./api.js";

/** @typedef {{ page?: string, session?: string, task?: string, tab?: string, scope?: string, path?: string }} Place */

/** @param {Place} place */
export const href = (place) => `#${withQuery("", place).slice(1)}`;

class Route extends Source {
  /** @type {Place} */
  place = {};

  constructor() {
    super();
    addEventListener("hashchange", () => this.#read());
    this.#read();
  }

  /** @param {Place} place */
  go(place) {
    location.hash = href(place);
    this.#read();
  }

  #read() {
    const { token, ...place } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
    if (token !== undefined) {
      // A token may have a plus sign, and never has a space.
      login.use(token.replaceAll(" ", "+"));
      history.replaceState(null, "", Object.keys(place).length ? href(place) : location.pathname);
    }
    this.place = place;
    this.notify();
  }
}

export const route = new Route();
