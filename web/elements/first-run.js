import { send } from "../data/api.js";
import { appliance } from "../data/appliance.js";
import { route } from "../data/route.js";
import { Component, define } from "../lib/component.js";
import { h, submitted } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { attempt, causeOf } from "../lib/overlays.js";

const SERVICES = [
  { title: "Anthropic", provider: "anthropic", model: "claude-sonnet-4-5" },
  { title: "OpenAI", provider: "openai", model: "gpt-5" },
  { title: "Local server", provider: "openai", model: "", local: true },
];

function demoButton() {
  const start = () => attempt(send("/web/demo").then(({ session_id }) => route.go({ session: session_id })));
  return h("button.button", { type: "button", onclick: start }, icon("play"), "Watch the demo");
}

/** @extends {Component<{}>} */
class ModelFormElement extends Component {
  service = SERVICES[0];
  testing = false;
  problem = "";

  view() {
    const { title, model, local } = this.service;
    const choices = SERVICES.map((service) =>
      h(
        "button",
        { type: "button", "aria-pressed": service === this.service, onclick: () => this.set({ service, problem: "" }) },
        service.title,
      ),
    );
    const field = (/** @type {string} */ label, /** @type {object} */ attributes) =>
      h(
        "label.field",
        { key: title + label },
        label,
        h("input", { autocomplete: "off", spellcheck: "false", required: true, ...attributes }),
      );
    return h(
      "form.stack.narrow",
      { onsubmit: submitted((fields) => this.#save(fields)) },
      h("h2.display", null, "Connect a model"),
      h("p.soft", null, "It is tried once, and then saved on the appliance's machine, where only you can read it."),
      h("div.segments", { role: "group", "aria-label": "Provider" }, choices),
      local &&
        field("Address of an OpenAI-compatible server", {
          name: "base_url",
          type: "url",
          placeholder: "http://localhost:11434/v1",
        }),
      field(local ? "API key, if it needs one" : "API key", { name: "api_key", type: "password", required: !local }),
      field("Model", { name: "name", defaultValue: model, placeholder: local && "qwen3" }),
      this.problem && h("p.problem", { role: "alert" }, this.problem),
      h("button.button.primary", { disabled: this.testing }, this.testing ? "Trying it…" : "Test and save"),
      appliance.settings?.has_demo && [h("p.divider", null, "or, without a model"), demoButton()],
    );
  }

  /** @param {Record<string, string>} fields */
  async #save(fields) {
    const given = Object.entries(fields).map(([name, value]) => [name, value.trim() || undefined]);
    this.set({ testing: true, problem: "" });
    try {
      await send("/web/model", { provider: this.service.provider, ...Object.fromEntries(given) });
      await appliance.readSettings();
    } catch (error) {
      this.set({ testing: false, problem: causeOf(error) });
    }
  }
}

export const ModelForm = define("lx-model-form", ModelFormElement);
