import { at, newId, send } from "../data/api.js";
import { appliance } from "../data/appliance.js";
import { route } from "../data/route.js";
import { Component, define } from "../lib/component.js";
import { changed, h, submitted } from "../lib/dom.js";
import { baseName, bytes, firstLine, sentence } from "../lib/format.js";
import { icon, iconButton } from "../lib/icons.js";
import { attempt, causeOf, openDialog, toast } from "../lib/overlays.js";
import { FolderPicker } from "./folder-picker.js";
import { meters } from "./meters.js";

/** @import { Wait } from "../data/records.js" */
/** @import { Session } from "../data/session.js" */

const MODES = { read: "Read only", ask: "Ask first", auto: "Auto" };
const MOST_ATTACHED = 32 * 1024 * 1024;

/**
 * `place` names where a half-typed message is kept.
 * @extends {Component<{ session: Session, task?: string, place: string }>}
 */
class ComposerElement extends Component {
  /** @type {File[]} */
  files = [];
  agent = "";
  permission = "";
  /**
   * Empty for a home of the session's own.
   * @type {string | undefined}
   */
  folder;
  /** Requests go out in the order in which they were typed. */
  #sending = Promise.resolve();
  /**
   * A request that may or may not have arrived. It is sent again as it was, so it runs once.
   * @type {{ text: string, id: string, when: string } | null}
   */
  #unsure = null;
  /**
   * The question that was open when the person began to type, and that Enter therefore answers.
   * @type {Wait | undefined}
   */
  #answering;

  connected() {
    this.watch(this.props.session, appliance);
    this.#unsure = JSON.parse(sessionStorage.getItem(`${this.#key}.unsure`) ?? "null");
    this.draw();
    this.#type(sessionStorage.getItem(this.#key) ?? "");
    if (matchMedia("(pointer: fine)").matches && !document.activeElement?.closest("lx-session-list")) this.#box.focus();
    const options = { signal: this.signal };
    document.addEventListener(
      "dragover",
      (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault(),
      options,
    );
    document.addEventListener("drop", (event) => this.#takeFiles(event, event.dataTransfer), options);
    this.addEventListener(
      "paste",
      (event) => event.clipboardData?.getData("text/plain") || this.#takeFiles(event, event.clipboardData),
      options,
    );
  }

  get #key() {
    return `lingxi.draft.${this.props.place}`;
  }

  get #box() {
    return /** @type {HTMLTextAreaElement} */ (this.querySelector("textarea"));
  }

  view() {
    const { session } = this.props;
    const active = session.record?.active_run;
    if (!this.#box?.value) this.#answering = session.question(this.props.task);
    const question = this.#answering;
    const disabled = !this.#box?.value.trim();
    const placeholder = question
      ? `Answer: ${firstLine(question.prompt).replace(/[*`]/g, "")}`
      : active
        ? "Queue a follow-up, or steer…"
        : "Ask for anything…";
    const stop = () => attempt(send(at`/runs/${active ?? ""}/cancel`));
    const picker = () => /** @type {HTMLElement} */ (this.querySelector("[type=file]")).click();
    return [
      h(
        "form.composer",
        { onsubmit: submitted(({ when }) => this.#submit(when)) },
        this.files.length > 0 &&
          h(
            "div.attached",
            null,
            this.files.map((file) => this.#chip(file)),
          ),
        h("textarea", {
          "aria-label": "Message",
          rows: 1,
          placeholder,
          oninput: changed((text) => this.#type(text)),
          onkeydown: (/** @type {KeyboardEvent} */ event) => this.#press(event),
        }),
        h(
          "div.composer-bar",
          null,
          h("input", {
            type: "file",
            multiple: true,
            hidden: true,
            onchange: (/** @type {any} */ event) => this.#takeFiles(event, event.target),
          }),
          iconButton("clip", "Attach files", picker),
          this.#choices(),
          h("span.grow"),
          active &&
            h(
              "button.button",
              { type: "button", "aria-label": "Stop", onclick: stop },
              icon("stop"),
              h("span.desk-only", null, "Stop"),
            ),
          active && !question
            ? [
                h(
                  "button.button",
                  { name: "when", value: "steer", disabled, title: "Tell the run now (Ctrl+Enter)" },
                  "Steer",
                ),
                h(
                  "button.button.primary",
                  { name: "when", value: "queue", disabled, title: "Run it next (Enter)" },
                  "Queue",
                ),
              ]
            : h("button.icon-button.primary", { disabled, "aria-label": "Send", title: "Send (Enter)" }, icon("up")),
        ),
      ),
      meters(session),
    ];
  }

  /** What the next request asks for: the person's choice, or else what the last one did. */
  get #terms() {
    const { latest } = this.props.session;
    const offered = appliance.settings?.agents.find(({ id }) => id === latest?.agent_id);
    return { agent_id: this.agent || offered?.id, permission: this.permission || latest?.permission };
  }

  #choices() {
    const { session } = this.props;
    const { agents = [], workspace, operator } = appliance.settings ?? {};
    const { agent_id = "default", permission } = this.#terms;
    const folder = session.isNew ? (this.folder ?? workspace) : session.record?.workspace;
    const usual = agents.find(({ id }) => id === agent_id)?.[folder ? "permission_in_folder" : "permission_in_home"];
    return [
      session.isNew &&
        operator &&
        h(
          "button.pill",
          { type: "button", title: folder, onclick: () => this.#pickFolder() },
          icon("folder"),
          h("span.clip", null, folder ? baseName(folder) : "Choose folder"),
        ),
      h(
        "select.pill",
        { "aria-label": "Agent", title: "Agent", value: agent_id, onchange: changed((agent) => this.set({ agent })) },
        agents.map(({ id }) => h("option", { value: id }, id === "default" ? "Default agent" : sentence(id))),
      ),
      h(
        "select.pill",
        {
          "aria-label": "Permission",
          title: "Permission",
          value: permission ?? usual,
          onchange: changed((mode) => this.set({ permission: mode })),
        },
        Object.entries(MODES).map(([value, name]) => h("option", { value }, name)),
      ),
    ];
  }

  #pickFolder() {
    const usual = appliance.settings?.workspace;
    openDialog("Work in a folder", (close) => {
      const choose = (/** @type {string} */ folder) => {
        close();
        this.set({ folder });
        this.#box.focus();
      };
      return FolderPicker({ start: this.folder || usual || "", choose });
    });
  }

  /** @param {File} file */
  #chip(file) {
    const remove = () => this.set({ files: this.files.filter((other) => other !== file) });
    const size = h("span.faint", null, bytes(file.size));
    return h(
      "span.chip",
      null,
      icon("file"),
      h("span.clip", null, file.name),
      size,
      iconButton("close", `Remove ${file.name}`, remove),
    );
  }

  /**
   * @param {Event} event
   * @param {DataTransfer | HTMLInputElement | null} source
   */
  #takeFiles(event, source) {
    if (!source?.files?.length) return;
    event.preventDefault();
    const files = [...this.files, ...source.files];
    if (source instanceof HTMLInputElement) source.value = "";
    if (files.reduce((size, file) => size + file.size, 0) > MOST_ATTACHED)
      toast("Attachments may have 32 MB together.");
    else this.set({ files });
  }

  /** @param {string} text */
  #type(text) {
    const box = this.#box;
    if (box.value !== text) box.value = text;
    box.style.height = "auto";
    box.style.height = `${box.scrollHeight}px`;
    this.draw();
    keep(this.#key, text);
  }

  /** @param {{ text: string, id: string, when: string } | null} request */
  #doubt(request) {
    this.#unsure = request;
    keep(`${this.#key}.unsure`, JSON.stringify(request));
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    // Safari ends a composition before the key that ended it, and marks that key with 229.
    if (event.isComposing || event.keyCode === 229) return;
    if (event.key === "Escape") this.#box.blur();
    if (event.key !== "Enter" || event.shiftKey) return;
    event.preventDefault();
    this.#submit(event.ctrlKey || event.metaKey ? "steer" : "queue");
  }

  #submit(asked = "queue") {
    const { session } = this.props;
    const { files } = this;
    const text = this.#box.value;
    const question = this.#answering;
    if (!text.trim()) return;
    // A button that was pressed is about to be disabled, and would take the focus with it.
    this.#box.focus();
    this.files = question ? files : [];
    this.#type("");
    const { id, when } = text === this.#unsure?.text ? this.#unsure : { id: newId(), when: asked };
    const deliver = () =>
      question ? send(at`/waits/${question.id}`, { answer: text }) : this.#request(id, text, files, when);
    this.#sending = this.#sending.then(deliver).then(
      () => {
        this.#doubt(null);
        session.created();
        session.dispatchEvent(new Event("sent"));
        if (!this.isConnected || question) return;
        // What has been typed since then moves with the session to its address.
        sessionStorage.removeItem(this.#key);
        route.go({ session: session.id });
        this.#type(this.#box.value);
      },
      (error) => {
        toast(causeOf(error));
        this.#doubt(error.status >= 400 && error.status < 500 ? null : { text, id, when });
        this.files = [...new Set([...files, ...this.files])];
        this.#type([text, this.#box.value].filter(Boolean).join("\n"));
      },
    );
  }

  /**
   * @param {string} id
   * @param {string} text
   * @param {File[]} files
   * @param {string} on_busy
   */
  async #request(id, text, files, on_busy) {
    const { session } = this.props;
    const steering = on_busy === "steer" && session.record?.active_run;
    const attachments = files.length ? await Promise.all(files.map(encode)) : undefined;
    const terms = steering ? {} : { ...this.#terms, workspace: this.folder };
    return send("/runs", { id, session_id: session.id, text, attachments, on_busy, ...terms });
  }
}

/**
 * @param {string} key
 * @param {string} text
 */
function keep(key, text) {
  try {
    sessionStorage.setItem(key, text);
  } catch {
    // Too long to survive a reload. The element still has it.
  }
}

/** @param {File} file */
function encode(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, data: String(reader.result).replace(/^data:(.*,)?/, "") });
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. A folder cannot be attached.`));
    reader.readAsDataURL(file);
  });
}

export const Composer = define("lx-composer", ComposerElement);
