/** Custom elements that draw themselves from their props and from the sources that they watch. */

import { render } from "./dom.js";

/** @import { Child, Described } from "./dom.js" */

/** State that components can watch. */
export class Source extends EventTarget {
  notify() {
    this.dispatchEvent(new Event("change"));
  }
}

/** @type {Set<Component<any>>} */
const stale = new Set();

function drawStale() {
  for (const component of stale) component.draw();
}

/** @template {object} Props */
export class Component extends HTMLElement {
  props = /** @type {Props} */ ({});
  #connection = new AbortController();

  /** Ends when the element leaves the page. */
  get signal() {
    return this.#connection.signal;
  }

  /** The place to `watch` sources and add listeners. */
  connected() {}

  /** @returns {Child} */
  view() {
    return null;
  }

  drawn() {}

  connectedCallback() {
    this.#connection = new AbortController();
    this.connected();
    this.draw();
  }

  disconnectedCallback() {
    this.#connection.abort();
  }

  /** @param {...Source} sources */
  watch(...sources) {
    for (const source of sources) source.addEventListener("change", () => this.redraw(), { signal: this.signal });
  }

  /**
   * @param {Element} element
   * @param {() => void} react
   */
  watchSize(element, react) {
    const observer = new ResizeObserver(react);
    observer.observe(element);
    this.signal.addEventListener("abort", () => observer.disconnect());
  }

  /**
   * Records are replaced, never altered, so the same props mean the same picture.
   * @param {Props} props
   */
  receive(props) {
    const names = /** @type {(keyof Props)[]} */ (Object.keys({ ...this.props, ...props }));
    if (names.every((name) => same(props[name], this.props[name]))) return;
    this.props = props;
    this.draw();
  }

  /** At the next frame, once however often it is asked for. */
  redraw() {
    if (!stale.size) requestAnimationFrame(drawStale);
    stale.add(this);
  }

  draw() {
    stale.delete(this);
    if (!this.isConnected) return;
    render(this, this.view());
    this.drawn();
  }

  /** @param {Partial<this> | Record<string, unknown>} state */
  set(state) {
    Object.assign(this, state);
    this.draw();
  }
}

/**
 * @param {unknown} one
 * @param {unknown} other
 */
function same(one, other) {
  if (!Array.isArray(one) || !Array.isArray(other)) return one === other;
  return one.length === other.length && one.every((item, at) => item === other[at]);
}

/**
 * Registers the element, and returns the function that describes one.
 * @template {object} Props
 * @param {string} tag
 * @param {new () => Component<Props>} type
 * @returns {(props: Props & { key?: string }) => Described}
 */
export function define(tag, type) {
  customElements.define(tag, type);
  return (props) => ({ tag, attributes: { key: props.key }, children: [], props });
}
