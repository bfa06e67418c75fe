import { at, get, send } from "../data/api.js";
import { blank, pageBar, sheet } from "../elements/frame.js";
import { editKey } from "../elements/key-dialogs.js";
import { meter, SPENT } from "../elements/meters.js";
import { Component, define } from "../lib/component.js";
import { h } from "../lib/dom.js";
import { count, money, sentence, when } from "../lib/format.js";
import { iconButton } from "../lib/icons.js";
import { attempt, causeOf, openDialog } from "../lib/overlays.js";

/** @import { Limit } from "../data/records.js" */
/** @import { Key, Used } from "../elements/key-dialogs.js" */

/** @typedef {{ key_id: string, key_name: string, model: string, day: string, usage: Used }} Spend */

const DAYS = 30;
const REFRESH_MS = 5000;
const SINCE = { total: "in all", daily: "today", monthly: "this month" };
/** @type {{ name: string, of: (spend: Spend) => string, show?: (spend: Spend) => string }[]} */
const GROUPINGS = [
  { name: "Key", of: (spend) => spend.key_id, show: (spend) => spend.key_name },
  { name: "Model", of: (spend) => spend.model },
  { name: "Day", of: (spend) => spend.day },
];

/** @extends {Component<{}>} */
class GatewayElement extends Component {
  /** @type {{ keys: Key[], spend: Spend[] } | null} */
  found = null;
  problem = "";
  grouping = GROUPINGS[0];
  onlyKey = "";

  connected() {
    // The gateway's calls are in no session, so no event tells of them.
    const timer = setInterval(() => document.hidden || this.#read(), REFRESH_MS);
    this.signal.addEventListener("abort", () => clearInterval(timer));
    this.#read();
  }

  async #read() {
    const state = await Promise.all([get("/keys"), get("/spend", { days: DAYS })]).then(
      ([keys, spend]) => ({ found: { keys, spend }, problem: "" }),
      (error) => ({ problem: causeOf(error) }),
    );
    this.set(state);
  }

  view() {
    const { found, problem } = this;
    const add = found && h("button.button", { onclick: () => editKey(null, () => this.#read()) }, "New key");
    const advice = "With a key, any OpenAI or Anthropic client can use this appliance's models, within limits you set.";
    const keys = found?.keys.toSorted((one, other) => +(one.status === "revoked") - +(other.status === "revoked"));
    const rows = keys?.map((key) => this.#key(key));
    return h(
      "main",
      null,
      pageBar(h("h1.grow", null, "Gateway"), add),
      sheet(
        "Keys and spend",
        problem && h("p.problem", { role: "alert" }, problem),
        rows?.length === 0 && blank("key", "No keys yet", advice),
        !!rows?.length && h("section", null, h("h2", null, "Keys"), h("ul.keys", { "aria-label": "Keys" }, rows)),
        !!found?.spend.length && this.#spend(found),
      ),
    );
  }

  /** @param {Key} key */
  #key(key) {
    const revoke = () => attempt(send(at`/keys/${key.id}`, {}, "DELETE").then(() => this.#read()));
    const confirm = () =>
      openDialog(`Revoke ${key.name}?`, (close) => [
        h("p", null, "Its calls end at once, and it cannot be used again. What it spent stays on record."),
        h("div.actions", null, h("button.button.danger", { onclick: () => revoke().then(close) }, "Revoke")),
      ]);
    const status = key.status !== "active" && h("span.tag", null, sentence(key.status));
    return h(
      "li",
      { key: key.id, class: key.status },
      h(
        "div.grow",
        null,
        h("div.section-head", null, h("b.clip", null, key.name), h("code.faint.figure", null, `…${key.hint}`), status),
        h("p.faint", null, termsOf(key)),
      ),
      h("div.used", null, used(key)),
      h(
        "div.key-actions",
        null,
        key.status !== "revoked" && [
          iconButton("pencil", `Change ${key.name}`, () => editKey(key, () => this.#read())),
          iconButton("trash", `Revoke ${key.name}`, confirm),
        ],
      ),
    );
  }

  /** @param {{ keys: Key[], spend: Spend[] }} found */
  #spend({ keys, spend }) {
    const shown = spend.filter((each) => [each.key_id, ""].includes(this.onlyKey));
    const { name, of, show = of } = this.grouping;
    const groups = [...new Set(shown.map(of))].map((id) => shown.filter((each) => of(each) === id));
    if (name !== "Day") groups.sort((one, other) => sum(other, "priced_usd") - sum(one, "priced_usd"));
    const choices = GROUPINGS.map((grouping) =>
      h("button", { "aria-pressed": grouping === this.grouping, onclick: () => this.set({ grouping }) }, grouping.name),
    );
    const onchange = (/** @type {{ target: HTMLSelectElement }} */ event) => this.set({ onlyKey: event.target.value });
    const options = [{ id: "", name: "All keys" }, ...keys].map((key) => h("option", { value: key.id }, key.name));
    const head = [name, "Spend", "Tokens", "Calls"].map((title) => h("th", null, title));
    const rows = groups.map((group) => figures(show(group[0]), group));
    return h(
      "section",
      null,
      h(
        "div.section-head.spend-head",
        null,
        h("h2.grow", null, `Spend in the last ${DAYS} days`),
        h("select", { "aria-label": "Key", value: this.onlyKey, onchange }, options),
        h("div.segments", { role: "group", "aria-label": "Group by" }, choices),
      ),
      h(
        "table.figures",
        null,
        h("thead", null, h("tr", null, head)),
        h("tbody", null, rows),
        h("tfoot", null, figures("Total", shown)),
      ),
      h(
        "p.faint",
        null,
        "Days are UTC.",
        shown.some(({ usage }) => usage.estimated) && " ~ includes estimates, for calls that reported no usage.",
        shown.some(({ usage }) => usage.usd === null) && " + leaves out models whose price is unknown.",
      ),
    );
  }
}

/** @param {Key} key */
function termsOf({ models, rpm, tpm, expires_at, last_used_at, status }) {
  const terms = [
    models?.join(", ") ?? "All models",
    rpm && `${count(rpm)} requests/min`,
    tpm && `${count(tpm)} tokens/min`,
    status === "active" && expires_at && `expires ${when(expires_at)}`,
    last_used_at ? `used ${when(last_used_at)}` : "never used",
  ];
  return terms.filter(Boolean).join(" · ");
}

/** @param {Key} key */
function used({ budget, period, usage }) {
  const meters = /** @type {Limit[]} */ (Object.keys(SPENT)).flatMap((limit) => {
    const [spent, allowed] = [usage[limit === "usd" ? "priced_usd" : limit], budget?.[limit]];
    if (allowed == null) return [];
    return meter(allowed ? spent / allowed : 1, `${SPENT[limit](spent, allowed)} ${SINCE[period]}`, "Its budget");
  });
  return meters.length ? meters : meter(null, `${money(usage.priced_usd)}, no budget`, "What it has spent");
}

/**
 * @param {Spend[]} group
 * @param {"calls" | "tokens" | "priced_usd"} figure
 */
const sum = (group, figure) => group.reduce((total, { usage }) => total + usage[figure], 0);

/**
 * @param {string} name
 * @param {Spend[]} group
 */
function figures(name, group) {
  const about = group.some(({ usage }) => usage.estimated) ? "~" : "";
  const more = group.some(({ usage }) => usage.usd === null) ? "+" : "";
  return h(
    "tr",
    null,
    h("td.clip", null, name),
    h("td", null, about, money(sum(group, "priced_usd")), more),
    h("td", null, about, count(sum(group, "tokens"))),
    h("td", null, count(sum(group, "calls"))),
  );
}

export const GatewayPage = define("lx-gateway", GatewayElement);
