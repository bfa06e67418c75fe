import { at, get, send } from "../data/api.js";
import { href, route } from "../data/route.js";
import { conclusion, nameOf, passes, reportView } from "../elements/evaluation-report.js";
import { blank, pageBar, sheet } from "../elements/frame.js";
import { statusLabel } from "../elements/status.js";
import { Component, define } from "../lib/component.js";
import { h, submitted } from "../lib/dom.js";
import { when } from "../lib/format.js";
import { attempt, causeOf, openDialog } from "../lib/overlays.js";

/** @import { Report } from "../elements/evaluation-report.js" */

/**
 * @typedef {{ version: number, text: string, author: string, created_at: string }} Strategy
 * @typedef {{ number: number, version: number | null, previous: number | null, by: string, at: string, evaluation_id: string | null }} Activation
 * @typedef {{ agent_id: string, active: number | null, strategies: Strategy[], history: Activation[] }} Lineage
 */

const PAGE = { page: "strategies" };

/** @extends {Component<{}>} */
class StrategiesElement extends Component {
  /** @type {{ lineages: Lineage[], reports: Report[], report: Report | null } | null} */
  found = null;
  problem = "";

  connected() {
    // Evaluations run in a terminal, so look again when the person comes back from one.
    addEventListener("focus", () => this.#read(), { signal: this.signal });
    route.addEventListener("change", () => route.place.page === PAGE.page && this.#read(), { signal: this.signal });
    this.#read();
  }

  async #read() {
    const { tab } = route.place;
    const reads = [get("/strategies"), get("/evaluations"), tab ? get(at`/evaluations/${tab}`) : null];
    const state = await Promise.all(reads).then(
      ([lineages, reports, report]) => ({ found: { lineages, reports, report }, problem: "" }),
      (error) => ({ found: null, problem: causeOf(error) }),
    );
    if (tab === route.place.tab) this.set(state);
  }

  view() {
    const { found, problem } = this;
    if (found?.report) {
      const bar = pageBar(
        h("h1.grow.clip", null, h("a.soft", { href: href(PAGE) }, "Strategies"), " / ", found.report.benchmark),
      );
      return h("main", null, bar, sheet("Report", reportView(found.report)));
    }
    const add = found && h("button.button", { onclick: () => attempt(this.#add()) }, "Add a candidate");
    const advice =
      "A strategy joins an agent's instructions once it has beaten the current one on a benchmark. To get one: lingxi-appliance eval --help";
    return h(
      "main",
      null,
      pageBar(h("h1.grow", null, "Strategies"), add),
      sheet(
        "Strategies and evaluations",
        problem && h("p.problem", { role: "alert" }, problem),
        found && !found.lineages.length && !found.reports.length && blank("flask", "No strategies yet", advice),
        found?.lineages.map((lineage) => this.#lineage(lineage)),
        found &&
          found.reports.length > 0 &&
          h("section", null, h("h2", null, "Evaluations"), found.reports.map(reportRow)),
      ),
    );
  }

  /** @param {Lineage} lineage */
  #lineage({ agent_id, active, strategies, history }) {
    const rollBack = () =>
      attempt(send("/strategies/rollback", { agent_id, version: active })).then(() => this.#read());
    const confirm = () =>
      openDialog(`Roll back version ${active}?`, (close) => [
        h("p", null, "New runs get the strategy that it replaced. Only another evaluation can activate it again."),
        h("div.actions", null, h("button.button.danger", { onclick: () => rollBack().then(close) }, "Roll back")),
      ]);
    const agentFlag = agent_id === "default" ? "" : ` --agent ${agent_id}`;
    const cards = strategies
      .toReversed()
      .map(({ version, text, author, created_at }) =>
        h(
          "div.card.strategy",
          { key: version },
          h(
            "div.section-head",
            null,
            h("b", null, `Version ${version}`),
            version === active ? statusLabel("passed", "Active") : h("span.tag", null, "Inactive"),
            h("span.faint.grow.clip", null, `${author}, ${when(created_at)}`),
            version === active && h("button.button", { onclick: confirm }, "Roll back"),
          ),
          h("p", { tabindex: 0 }, text),
          version !== active &&
            h("code.faint", null, `lingxi-appliance strategies evaluate${agentFlag} ${version} BENCHMARK`),
        ),
      );
    return h(
      "section",
      { key: agent_id },
      h("h2", null, `Agent ${agent_id}`),
      cards,
      history.length > 0 && [h("h3", null, "History"), h("ol", null, history.toReversed().map(change))],
    );
  }

  async #add() {
    /** @type {string[]} */
    const agents = await get("/agents");
    openDialog("Add a candidate", (close) => {
      const onsubmit = submitted((fields) =>
        attempt(
          send("/strategies", fields)
            .then(() => this.#read())
            .then(close),
        ),
      );
      const options = agents.map((name) => h("option", { selected: name === "default" }, name));
      return h(
        "form.stack",
        { onsubmit },
        h("label.field", null, "Strategy", h("textarea.strategy-text", { name: "text", rows: 8, required: true })),
        h("label.field", null, "Agent", h("select", { name: "agent_id" }, options)),
        h(
          "div.actions",
          null,
          h("span.faint.grow", null, "It is inactive until an evaluation accepts it."),
          h("button.button.primary", null, "Add"),
        ),
      );
    });
  }
}

/** @param {Activation} activation */
function change({ number, version, previous, by, at: time, evaluation_id }) {
  const how = evaluation_id
    ? h("a.link", { href: href({ ...PAGE, tab: evaluation_id }) }, "accepted")
    : `rolled back by ${by}`;
  return h("li.soft", { key: number }, `${when(time)}: from ${nameOf(previous)} to ${nameOf(version)}, `, how);
}

/** @param {Report} report */
function reportRow(report) {
  const { baseline, candidate } = report;
  const arms = candidate ? [baseline, candidate] : [baseline];
  const figures = /** @type {const} */ (["target", "holdout"]).map((split) =>
    h("span.figure", null, `${split} ${arms.map((arm) => passes(arm[split])).join(" → ")}`),
  );
  return h(
    "a.row.report-row",
    { key: report.id, href: href({ ...PAGE, tab: report.id }) },
    conclusion(report),
    h("span.grow.clip", null, `${report.benchmark}: ${report.agent_id}, ${nameOf((candidate ?? baseline).version)}`),
    figures,
    h("time.faint.figure", null, when(report.at)),
  );
}

export const StrategiesPage = define("lx-strategies", StrategiesElement);
