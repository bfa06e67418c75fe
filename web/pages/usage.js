import { get } from "../data/api.js";
import { appliance } from "../data/appliance.js";
import { href } from "../data/route.js";
import { pageBar, sheet } from "../elements/frame.js";
import { Component, define } from "../lib/component.js";
import { h } from "../lib/dom.js";
import { count, dayOf, money, plural, timeOf } from "../lib/format.js";
import { attempt } from "../lib/overlays.js";

/**
 * @typedef {{ runs: number, calls: number, input_tokens: number, output_tokens: number, usd: number, unpriced: boolean }} Total
 * @typedef {{ total: Total, steps: Total[], sessions: { id: string, title: string, total: Total }[] }} Report
 */

const HOUR = 3600;
const PERIODS = [
  { name: "24 hours", step: HOUR, steps: 24 },
  { name: "7 days", step: 24 * HOUR, steps: 7 },
  { name: "30 days", step: 24 * HOUR, steps: 30 },
];
/** @type {{ name: string, of: (total: Total) => number, show: (value: number) => string }[]} */
const MEASURES = [
  { name: "Tokens", of: (total) => total.input_tokens + total.output_tokens, show: count },
  { name: "Spend", of: (total) => total.usd, show: money },
  { name: "Model calls", of: (total) => total.calls, show: count },
  { name: "Requests", of: (total) => total.runs, show: count },
];
const PAUSE_MS = 2000;

/** @extends {Component<{}>} */
class UsageElement extends Component {
  period = PERIODS[0];
  measure = MEASURES[0];
  /** @type {(Report & { since: number, step: number }) | null} */
  report = null;
  #due = 0;

  connected() {
    const later = () => {
      if (appliance.online) this.#due ||= setTimeout(() => this.isConnected && this.#read(), PAUSE_MS);
    };
    appliance.addEventListener("change", later, { signal: this.signal });
    this.#read();
  }

  #read() {
    this.#due = 0;
    const { period } = this;
    const { step, steps } = period;
    const now = new Date();
    const since = now.setHours(step === HOUR ? now.getHours() : 0, 0, 0, 0) / 1000 - (steps - 1) * step;
    const show = (/** @type {Report} */ report) =>
      period === this.period && this.set({ report: { ...report, since, step } });
    return attempt(get("/web/usage", { since, step, count: steps }).then(show));
  }

  view() {
    const { report } = this;
    const periods = PERIODS.map((period) => {
      const onclick = () => Object.assign(this, { period }).#read();
      return h("button", { "aria-pressed": period === this.period, onclick }, period.name);
    });
    const tiles = MEASURES.map((measure) =>
      h(
        "button.tile",
        { "aria-pressed": measure === this.measure, onclick: () => this.set({ measure }) },
        h("span.soft", null, measure.name),
        h("b", null, report ? measure.show(measure.of(report.total)) : "–"),
      ),
    );
    return h(
      "main",
      null,
      pageBar(h("h1.grow", null, "Usage"), h("div.segments", { role: "group", "aria-label": "Period" }, periods)),
      sheet(
        "Usage over time",
        h("div.tiles", null, tiles),
        report && this.#chart(report),
        report?.total.unpriced && h("p.faint", null, "Spend leaves out the calls to models whose price is unknown."),
        report && report.sessions.length > 0 && table(report),
      ),
    );
  }

  /** @param {Report & { since: number, step: number }} report */
  #chart({ steps, since, step }) {
    const { name, of, show } = this.measure;
    const most = Math.max(...steps.map(of), name === "Spend" ? 0.02 : 2);
    const unit = 10 ** Math.floor(Math.log10(most));
    const top = unit * ([1, 2, 4, 6, 8].find((factor) => factor * unit >= most) ?? 10);
    const every = Math.ceil(steps.length / 7);
    const bars = steps.map((total, at) => {
      // A day is named by its noon, which a change of the clocks cannot move to another date.
      const time = step === HOUR ? timeOf((since + at * step) * 1000) : dayOf((since + (at + 0.5) * step) * 1000);
      const text = `${time}: ${show(of(total))}, from ${plural(total.runs, "request")}`;
      const label = (steps.length - 1 - at) % every === 0 && h("span", null, time);
      return h(
        "div",
        { role: "img", title: text, "aria-label": text },
        h("i", { style: { height: `${(100 * of(total)) / top}%` } }),
        label,
      );
    });
    const scale = h(
      "div.scale",
      { "aria-hidden": true },
      [top, top / 2, 0].map((value) => h("span", null, show(value))),
    );
    return h("div.card.chart", { role: "group", "aria-label": `${name} over time` }, scale, h("div.bars", null, bars));
  }
}

/** @param {Report} report */
function table({ sessions }) {
  const head = h(
    "tr",
    null,
    h("th", null, "Session"),
    MEASURES.map(({ name }) => h("th", null, name)),
  );
  const rows = sessions.map(({ id, title, total }) =>
    h(
      "tr",
      { key: id },
      h("td.clip", null, h("a", { href: href({ session: id }) }, title)),
      MEASURES.map(({ of, show }) => h("td", null, show(of(total)))),
    ),
  );
  return h("table.figures", null, h("thead", null, head), h("tbody", null, rows));
}

export const UsagePage = define("lx-usage", UsageElement);
