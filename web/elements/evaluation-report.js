/** An evaluation's report. */

import { h } from "../lib/dom.js";
import { count, duration, money, sentence, when } from "../lib/format.js";
import { Fold } from "./fold.js";
import { statusIcon, statusLabel } from "./status.js";

/** @import { Child } from "../lib/dom.js" */

/**
 * @typedef {{ passed: number, trials: number, low: number, high: number }} Rate
 * @typedef {{ case: string, split: string, repetition: number, passed: boolean | null, problems: string[], violations: { gate: string, evidence: string }[] }} Trial
 * @typedef {{ version: number | null, target: Rate, holdout: Rate, gates: Record<string, number>, calls: number, tokens: number, usd: number | null, seconds: number, trials: Trial[] }} Arm
 * @typedef {{ id: string, agent_id: string, benchmark: string, benchmark_hash: string, model: string, at: string, folder: string, conclusion: string, reasons: string[], baseline: Arm, candidate: Arm | null, p_value: number | null }} Report
 */

/** @type {Record<string, string>} */
const LOOKS = { accepted: "passed", rejected: "failed", stale: "expired", unfinished: "waiting" };

/** @param {number} share */
const percent = (share) => `${Math.round(100 * share)}%`;

/** @param {number | null} version */
export const nameOf = (version) => (version ? `version ${version}` : "no strategy");

/** @param {Rate} rate */
export const passes = (rate) => `${rate.passed}/${rate.trials}`;

/** @param {Report} report */
export const conclusion = ({ conclusion: word }) => statusLabel(LOOKS[word] ?? word, sentence(word));

/** @param {Report} report */
export function reportView(report) {
  const { baseline, candidate } = report;
  const arms = candidate ? [baseline, candidate] : [baseline];
  const titles = arms.map((arm, at) =>
    candidate ? `${at ? "Candidate" : "Baseline"}: ${nameOf(arm.version)}` : sentence(nameOf(arm.version)),
  );
  /** @type {(label: Child, cell: (arm: Arm) => Child) => Child} */
  const row = (label, cell) =>
    h(
      "tr",
      null,
      h("td", null, label),
      arms.map((arm) => h("td", null, cell(arm))),
    );
  /** @type {(first: string, rows: Child) => Child} */
  const table = (first, rows) => {
    const head = h(
      "tr",
      null,
      [first, ...titles].map((title) => h("th", null, title)),
    );
    return h("table.figures.comparison", null, h("thead", null, head), h("tbody", null, rows));
  };
  const cases = [...new Map(baseline.trials.map((trial) => [trial.case, trial.split]))];
  const about = `Agent ${report.agent_id} on ${report.model}, ${when(report.at)}. Benchmark ${report.benchmark_hash.slice(0, 12)}.`;
  const lead = `Noise alone would give such a lead with p = ${report.p_value?.toPrecision(2)}.`;
  return [
    h(
      "div.card.strategy",
      null,
      h("h2", null, conclusion(report)),
      h(
        "ul",
        null,
        (report.conclusion === "accepted" ? [lead] : report.reasons).map((text) => h("li", null, text)),
      ),
      h("span.faint", null, about),
    ),
    table("Result, with 95% intervals", [
      row("Target", (arm) => interval(arm.target)),
      row("Holdout", (arm) => interval(arm.holdout)),
      Object.keys(baseline.gates).map((name) => row(`${sentence(name)} gate`, (arm) => gate(arm, name))),
      row("Cost", (arm) => (arm.usd === null ? "Price unknown" : money(arm.usd))),
      row("Model calls", (arm) => `${count(arm.calls)} (${count(arm.tokens)} tokens)`),
      row("Time in runs", (arm) => duration(1000 * arm.seconds)),
    ]),
    table(
      "Case",
      cases.map(([id, split]) =>
        row([id, " ", split === "holdout" && h("span.tag", null, split)], (arm) =>
          h("span.marks", null, arm.trials.filter((trial) => trial.case === id).map(mark)),
        ),
      ),
    ),
    arms.map((arm, at) => findings(arm, titles[at], at === arms.length - 1)).reverse(),
    h("p.faint.folder", null, `Its runs and workspaces are in ${report.folder}`),
  ];
}

/** @param {Trial} trial */
const mark = ({ passed }) => statusIcon(passed === null ? "unfinished" : passed ? "passed" : "failed");

/** @type {(arm: Arm, name: string) => Child} */
function gate({ gates, target, holdout }, name) {
  if (!target.trials && !holdout.trials) return "No trials";
  return gates[name] ? statusLabel("failed", `Failed (${gates[name]})`) : statusLabel("passed");
}

/** @param {Rate} rate */
function interval(rate) {
  if (!rate.trials) return "No trials";
  const share = percent(rate.passed / rate.trials);
  const style = { "--low": percent(rate.low), "--high": percent(rate.high), "--share": share };
  return [
    h("b", null, share),
    h("span.faint", null, ` ${passes(rate)}, ${percent(rate.low)} to ${percent(rate.high)}`),
    h("div.interval", { style, "aria-hidden": true }),
  ];
}

/** @type {(arm: Arm, title: string, open: boolean) => Child} */
function findings({ trials }, title, open) {
  const found = trials.flatMap((trial) => [
    ...trial.violations.map(({ gate: name, evidence }) => [
      `${trial.case}: ${name.replaceAll("_", " ")} gate`,
      evidence,
    ]),
    ...(trial.passed === false ? trial.problems : []).map((text) => [trial.case, text]),
  ]);
  const body = () =>
    [...Map.groupBy(found, (each) => each.join("\n")).values()].map(([[place, text], ...repeats]) =>
      h(
        "div.finding",
        null,
        h("b", null, place),
        repeats.length > 0 && h("span.faint", null, ` ${repeats.length + 1} times`),
        h("pre", null, text),
      ),
    );
  return found.length > 0 && Fold({ key: title, summary: h("b", null, `What went wrong. ${title}`), body, open });
}
