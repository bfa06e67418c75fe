/** Issuing and changing a key of the gateway, and showing its secret the one time that it can be. */

import { at, send } from "../data/api.js";
import { h, submitted } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { attempt, openDialog } from "../lib/overlays.js";
import { copy } from "./rich-text.js";

/** @import { Limit } from "../data/records.js" */

/**
 * @typedef {{ calls: number, tokens: number, seconds: number, usd: number | null, priced_usd: number, estimated: boolean }} Used
 * @typedef {object} Key
 * @property {string} id
 * @property {string} name
 * @property {string} hint
 * @property {"active" | "expired" | "revoked"} status
 * @property {string[] | null} models
 * @property {number | null} rpm
 * @property {number | null} tpm
 * @property {Record<Limit, number | null> | null} budget
 * @property {"total" | "daily" | "monthly"} period
 * @property {string | null} expires_at
 * @property {string | null} last_used_at
 * @property {Used} usage
 */

const DAY = 86_400;
const PERIODS = ["total", "daily", "monthly"];

/**
 * @param {Key | null} key null for a new one
 * @param {() => unknown} done
 */
export function editKey(key, done) {
  openDialog(key ? `Change ${key.name}` : "New key", (close) => {
    const save = async (/** @type {Record<string, string>} */ fields) => {
      const saved = await send(key ? at`/keys/${key.id}` : "/keys", termsOf(fields, key));
      close();
      if (!key) showSecret(saved.name, saved.key);
      await done();
    };
    const periods = PERIODS.map((value) => h("option", { value, selected: value === key?.period }, sentence(value)));
    const models = key?.models?.join(", ");
    return h(
      "form.stack",
      { onsubmit: submitted((fields) => attempt(save(fields))) },
      field("Name", { name: "name", defaultValue: key?.name ?? "", required: true, maxlength: 200 }),
      field("Models, between commas", {
        name: "models",
        defaultValue: models ?? "",
        placeholder: "All",
        required: !!models,
      }),
      h(
        "div.pairs",
        null,
        amount("Budget in dollars", "usd", key?.budget?.usd, { min: 0, step: "any" }),
        amount("Budget in tokens", "tokens", key?.budget?.tokens),
        h("label.field", null, "Budget period", h("select", { name: "period" }, periods)),
        amount("Expires in days", "days", null, { placeholder: key ? "Unchanged" : "Never" }),
        amount("Requests per minute", "rpm", key?.rpm, { required: !!key?.rpm }),
        amount("Tokens per minute", "tpm", key?.tpm, { required: !!key?.tpm }),
      ),
      h("div.actions", null, h("button.button.primary", null, key ? "Save" : "Create key")),
    );
  });
}

/**
 * @param {Record<string, string>} fields
 * @param {Key | null} key
 */
function termsOf(fields, key) {
  const number = (/** @type {string} */ name) => (fields[name] ? Number(fields[name]) : null);
  const models = fields.models.split(",").flatMap((name) => name.trim() || []);
  const [usd, tokens, days] = ["usd", "tokens", "days"].map(number);
  const hasBudget = key?.budget || usd !== null || tokens !== null;
  return {
    name: fields.name,
    models: models.length ? models : null,
    rpm: number("rpm"),
    tpm: number("tpm"),
    budget: hasBudget ? { ...key?.budget, usd, tokens } : null,
    period: fields.period,
    expires_in: days && days * DAY,
  };
}

/**
 * @param {string} label
 * @param {object} attributes
 */
function field(label, attributes) {
  return h("label.field", null, label, h("input", { autocomplete: "off", ...attributes }));
}

/**
 * @param {string} label
 * @param {string} name
 * @param {number | null | undefined} value
 * @param {object} [more]
 */
function amount(label, name, value, more) {
  return field(label, { name, type: "number", min: 1, defaultValue: value ?? "", placeholder: "No limit", ...more });
}

/**
 * @param {string} name
 * @param {string} secret
 */
function showSecret(name, secret) {
  const base = (/** @type {string} */ path) => new URL(`llm/${path}`, document.baseURI).href;
  const shown = [
    ["Key", secret],
    ["OpenAI base URL", base("openai/v1")],
    ["Anthropic base URL", base("anthropic")],
  ];
  openDialog(`The key for ${name}`, (close) => [
    h("p.soft", null, "Copy it now. It cannot be shown again."),
    shown.map(([label, value]) =>
      h(
        "div.copyable",
        null,
        field(label, { value, readonly: true }),
        h(
          "button.button",
          { onclick: (/** @type {{ target: Element }} */ event) => copy(event.target, value) },
          "Copy",
        ),
      ),
    ),
    h("div.actions", null, h("button.button.primary", { onclick: close }, "Done")),
  ]);
}
