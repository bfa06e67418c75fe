/** The order in which a conversation is shown. Only its end is walked, however long it is. */

import { isOpen } from "./state.js";

/** @import { Message, Run, ToolCall } from "./records.js" */
/** @import { State } from "./state.js" */

/**
 * A `reply` without a message is the one being written, under the id that its message will have.
 * @typedef {{ id: string, run: Run } & (
 *   | { kind: "request" | "note", message: Message }
 *   | { kind: "reply", message?: Message }
 *   | { kind: "call", call: ToolCall }
 *   | { kind: "ending" }
 * )} Entry
 */

/** @param {Message | ToolCall} record */
export const turnOf = (record) => Number.parseInt(record.id.slice(record.run_id.length + 1), 10) || 0;

/**
 * The last `limit` entries, and whether the state has earlier ones.
 * @param {State} state
 * @param {Run[]} runs
 * @param {number} limit
 */
export function transcript(state, runs, limit) {
  /** @type {Entry[]} */
  let entries = [];
  for (let at = runs.length - 1; at >= 0 && entries.length <= limit; at--) {
    entries = [...entriesOf(state, runs[at], limit + 1), ...entries];
  }
  return { entries: entries.slice(-limit), more: entries.length > limit };
}

/**
 * @param {State} state
 * @param {Run} run
 * @param {number} wanted
 */
function entriesOf(state, run, wanted) {
  const messages = state.of("messages", run.id, 2 * wanted);
  const calls = state.of("tool_calls", run.id, wanted);
  const replies = messages.filter((message) => message.role === "assistant");
  /** @type {Entry[]} */
  const entries = [];
  let placed = 0;
  const placeCallsUpTo = (/** @type {number} */ turn) => {
    for (; placed < calls.length && turnOf(calls[placed]) <= turn; placed++) {
      entries.push({ kind: "call", id: calls[placed].id, run, call: calls[placed] });
    }
  };
  let answered = false;
  for (const message of messages) {
    const { id, role } = message;
    if (role === "assistant") {
      answered = true;
      placeCallsUpTo(turnOf(message) - 1);
      if (message.text.trim()) entries.push({ kind: "reply", id, run, message });
      placeCallsUpTo(turnOf(message));
    } else if (role === "user" && !message.from) entries.push({ kind: "request", id, run, message });
    // The notes that go with every request are in the run's details.
    else if (answered || !isContext(message)) entries.push({ kind: "note", id, run, message });
  }
  placeCallsUpTo(Infinity);
  if (run.status === "running" && !calls.some(isOpen)) {
    const turn = Math.max(0, ...[...replies.slice(-1), ...calls.slice(-1)].map(turnOf));
    entries.push({ kind: "reply", id: `${run.id}.${turn + 1}`, run });
  }
  entries.push({ kind: "ending", id: run.id, run });
  return entries;
}

/** @param {Message} message */
export const isContext = (message) => message.role === "system" && !message.keeps;
