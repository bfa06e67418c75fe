/** How full the model's context is, and how much of the run's budget is spent. */

import { appliance } from "../data/appliance.js";
import { h } from "../lib/dom.js";
import { count, duration, money } from "../lib/format.js";

/** @import { Limit, Run } from "../data/records.js" */
/** @import { Session } from "../data/session.js" */

/** @type {Record<Limit, (used: number, allowed: number) => string>} */
export const SPENT = {
  usd: (used, allowed) => `${money(used)} of ${money(allowed)}`,
  tokens: (used, allowed) => `${count(used)} of ${count(allowed)} tokens`,
  calls: (used, allowed) => `${used} of ${count(allowed)} calls`,
  seconds: (used, allowed) => `${duration(used * 1000)} of ${duration(allowed * 1000)}`,
};
// Money is what people watch, until another limit comes close.
const CLOSE = 0.5;

/** @param {Session} session */
export function meters(session) {
  const run = session.latest;
  return run && h("div.meters", null, context(session), spend(session, run));
}

/** @param {Session} session */
function context({ state }) {
  const recent = state.of("runs", "", 5).flatMap((run) => state.of("messages", run.id, 1100));
  const reply = recent.findLast((message) => message.tokens);
  if (!reply?.tokens) return null;
  const [used, size] = [reply.tokens.input + reply.tokens.output, reply.context_window];
  if (!size) return meter(null, `Context ${count(used)} tokens`, "The size of this model's context is unknown.");
  return meter(used / size, `Context ${Math.ceil((100 * used) / size)}%`, `${count(used)} of ${count(size)} tokens`);
}

/**
 * @param {Session} session
 * @param {Run} run
 */
function spend({ state }, run) {
  const usage = state.get("usage", run.id);
  const agents = appliance.settings?.agents ?? [];
  const agent = agents.find(({ id }) => id === run.agent_id) ?? agents.find(({ id }) => id === "default");
  const waits = state.team(run).flatMap((member) => state.of("waits", member.id));
  const raises = waits.map((wait) => (wait.shortfall?.daily ? null : wait.answer?.budget));
  const limits = /** @type {Limit[]} */ (Object.keys(SPENT)).flatMap((limit) => {
    const allowed = [agent?.budget, run.budget, ...raises].map((budget) => budget?.[limit]).findLast((n) => n != null);
    const used = usage?.[limit];
    return allowed == null || used == null ? [] : [{ share: used / allowed || 0, text: SPENT[limit](used, allowed) }];
  });
  const [closest] = limits.toSorted((one, other) => other.share - one.share);
  const shown = closest?.share >= CLOSE ? closest : limits.at(0);
  return shown && meter(shown.share, shown.text, `This run's budget:\n${limits.map(({ text }) => text).join("\n")}`);
}

/**
 * @param {number | null} share
 * @param {string} text
 * @param {string} title
 */
export function meter(share, text, title) {
  const ring =
    share !== null && h("span.ring", { class: share > 0.85 && "full", style: { "--share": Math.min(share, 1) } });
  return h("span.meter", { title }, ring, text);
}
