/** Describing elements, and bringing the page in line with a description. Text is never parsed as markup. */

/**
 * @typedef {Record<string, any>} Attributes
 * @typedef {{ tag: string, attributes: Attributes, children: Child[], props?: object }} Described
 * @typedef {Described | string | number | false | null | undefined | Children} Child
 * @typedef {Child[]} Children
 * @typedef {{ node: Element | Text, was: Described | string }} Placed
 */

const SVG = "http://www.w3.org/2000/svg";
// Terminal escapes, a return that would pass for a new line, and the marks that make text read in another order than it runs.
const HIDDEN = /[^\P{Cc}\t\n\r]|\r(?!\n|$)|[\u202a-\u202e\u2066-\u2069]/gu;

/** @type {WeakMap<Element, Map<string, Placed>>} */
const placed = new WeakMap();

/**
 * `h("a.button.quiet", { href }, "Open")`. A `key` keeps an element, with its focus and state, across changes.
 * @param {string} selector
 * @param {Attributes | null} [attributes]
 * @param {...Child} children
 * @returns {Described}
 */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  if (attributes?.class) classes.push(attributes.class);
  return { tag, attributes: { ...attributes, class: classes.join(" ") || null }, children };
}

/** @param {string} text */
export function visible(text) {
  return text.replace(HIDDEN, (character) => {
    const code = character.charCodeAt(0);
    return code < 32 ? String.fromCharCode(0x2400 + code) : `<U+${code.toString(16).toUpperCase().padStart(4, "0")}>`;
  });
}

/**
 * @param {Element} parent
 * @param {Child} children
 */
export function render(parent, children) {
  const before = placed.get(parent);
  /** @type {Map<string, Described | string>} */
  const wanted = new Map();
  gather(children, "", wanted);
  if (!before && !wanted.size) return;
  for (const [key, { node }] of before ?? []) if (!wanted.has(key)) node.remove();
  /** @type {Map<string, Placed>} */
  const after = new Map();
  let next = parent.firstChild;
  for (const [key, description] of wanted) {
    const old = before?.get(key);
    const node = old?.node ?? create(description, parent);
    if (description !== old?.was) update(node, description, old?.was);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    after.set(key, { node, was: description });
  }
  placed.set(parent, after);
}

/**
 * Without a key, a child is known by its place, in which absent ones count too.
 * @param {Child} child
 * @param {string} place
 * @param {Map<string, Described | string>} found
 */
function gather(child, place, found) {
  if (Array.isArray(child)) for (const [at, each] of child.entries()) gather(each, `${place}.${at}`, found);
  else if (typeof child === "number") found.set(place, String(child));
  else if (typeof child === "string") child && found.set(place, child);
  else if (child) found.set(`${child.tag} ${child.attributes.key ?? place}`, child);
}

/**
 * @param {Described | string} description
 * @param {Element} parent
 */
function create(description, parent) {
  if (typeof description === "string") return new Text();
  const { tag } = description;
  return tag === "svg" || parent.namespaceURI === SVG
    ? document.createElementNS(SVG, tag)
    : document.createElement(tag);
}

/**
 * @param {any} node
 * @param {Described | string} description
 * @param {Described | string | undefined} was
 */
function update(node, description, was) {
  if (typeof description === "string") {
    node.data = visible(description);
    return;
  }
  if (description.props) {
    node.receive(description.props);
    return;
  }
  const old = typeof was === "object" ? was.attributes : {};
  // First, because a <select> can take a value only once it has the option.
  render(node, description.children);
  for (const name of Object.keys({ ...old, ...description.attributes })) {
    const value = description.attributes[name];
    if (name === "value") node.value === value || Object.assign(node, { value });
    else if (value !== old[name] && name !== "key") set(node, name, value);
  }
}

/**
 * @param {any} node
 * @param {string} name
 * @param {any} value
 */
function set(node, name, value) {
  if (name.startsWith("on") || name === "defaultValue") node[name] = value;
  // The policy forbids the attribute, and allows this.
  else if (name === "style") for (const property in value) node.style.setProperty(property, value[property]);
  else if (value == null || (value === false && !name.startsWith("aria-"))) node.removeAttribute(name);
  else node.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : value);
}

/**
 * A submit handler that gets the form's fields.
 * @param {(fields: Record<string, string>) => unknown} handle
 */
export function submitted(handle) {
  return (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    const data = new FormData(/** @type {HTMLFormElement} */ (event.currentTarget), event.submitter);
    handle(Object.fromEntries([...data].map(([name, value]) => [name, String(value)])));
  };
}

/**
 * An input or change handler that gets the field's value.
 * @param {(value: string) => unknown} handle
 */
export function changed(handle) {
  return (/** @type {Event} */ event) => handle(/** @type {HTMLInputElement} */ (event.currentTarget).value);
}
