/** One session's state: frames in, records out. A record is replaced when it changes, never altered. */

/** @import { Frame, Patch, Records, Run } from "./records.js" */

/** @typedef {{ text: string, end: number, attempt?: number }} Draft `end` counts code points, as the server does */

const OUTPUT_KEPT = 64_000;
/**
 * What a record has from its first event on. A patch without it is for one that the snapshot left out.
 * @type {Record<string, string>}
 */
const BIRTHMARKS = { runs: "delivery version status", messages: "role", tool_calls: "name", waits: "kind" };

/** @param {Run} run */
export const hasEnded = (run) => ["completed", "failed", "cancelled"].includes(run.status);

/** @param {{ status: string }} call */
export const isOpen = (call) => call.status === "pending" || call.status === "running";

export class State {
  /** @type {number | null} */
  seq = null;
  /**
   * What to ask for to get older records.
   * @type {number | null}
   */
  before = null;
  /**
   * Replies by run, and the output of tool calls by their id.
   * @type {Map<string, Draft>}
   */
  drafts = new Map();
  /** @type {Map<string, Map<string, any>>} */
  #records = new Map();
  /**
   * Ids by collection and owner.
   * @type {Map<string, string[]>}
   */
  #owned = new Map();
  /** @type {Map<string, object>} */
  #fragments = new Map();
  /**
   * By run: the last attempt whose result is journaled. A draft from another process may come after it.
   * @type {Map<string, number>}
   */
  #settled = new Map();

  /**
   * @template {keyof Records} Name
   * @param {Name} collection
   * @param {string | null | undefined} id
   * @returns {Records[Name] | undefined}
   */
  get(collection, id) {
    return this.#records.get(collection)?.get(id ?? "");
  }

  /**
   * Oldest first.
   * @template {keyof Records} Name
   * @param {Name} collection
   * @returns {Records[Name][]}
   */
  all(collection) {
    return [...this.#collection(collection).values()];
  }

  /**
   * The `last` records of a run. Those of `runs` are its tasks, and the owner "" has the session's requests.
   * @template {keyof Records} Name
   * @param {Name} collection
   * @param {string} owner
   * @returns {Records[Name][]}
   */
  of(collection, owner, last = Infinity) {
    const records = this.#collection(collection);
    return (this.#owned.get(`${collection} ${owner}`) ?? []).slice(-last).map((id) => records.get(id));
  }

  /**
   * A run, its tasks, and theirs.
   * @param {Run} run
   * @returns {Run[]}
   */
  team(run) {
    return [run, ...this.of("runs", run.id).flatMap((task) => this.team(task))];
  }

  /**
   * @param {Run} run
   * @returns {Run}
   */
  rootOf(run) {
    const parent = this.get("runs", run.parent);
    return parent ? this.rootOf(parent) : run;
  }

  /**
   * A snapshot, or a page of older records. Those that are known already are left to the events.
   * @param {Frame} frame
   */
  merge({ state, seq, before }) {
    for (const [name, page] of Object.entries(state ?? {})) this.#interleave(name, page);
    this.#owned.clear();
    for (const [name, records] of this.#records) for (const record of records.values()) this.#index(name, record);
    this.seq ??= seq ?? 0;
    this.before = before ?? null;
  }

  /**
   * Returns false if an event was skipped, so that the stream must resume from `seq`.
   * @param {Frame} event
   */
  apply({ seq = 0, run_id, patch = {} }) {
    const expected = (this.seq ?? 0) + 1;
    if (seq !== expected) return seq < expected;
    this.seq = seq;
    for (const [name, changes] of Object.entries(patch)) {
      for (const [id, fields] of Object.entries(changes)) this.#change(name, id, fields);
    }
    this.#endDrafts(run_id, patch);
    return true;
  }

  /** @param {Frame} frame */
  extend({ run_id, tool_call, attempt, offset, text }) {
    const [call, run] = [this.get("tool_calls", tool_call), this.get("runs", run_id)];
    const settled = (attempt ?? Infinity) <= (this.#settled.get(run_id) ?? 0);
    if (!run || hasEnded(run) || settled || (tool_call && !(call && isOpen(call)))) return;
    const id = tool_call ?? run_id;
    const last = this.drafts.get(id);
    const known = last && last.attempt === attempt ? last : { text: "", end: 0 };
    const added = [...text];
    const end = offset + added.length;
    // After a gap, a reply stands still until the server sends it whole. Output only loses its start.
    if (end <= known.end || (offset > known.end && !tool_call)) return;
    const whole = offset > known.end ? text : known.text + added.slice(known.end - offset).join("");
    this.drafts.set(id, { text: tool_call ? whole.slice(-OUTPUT_KEPT) : whole, end, attempt });
  }

  /** @param {string} name */
  #collection(name) {
    if (!this.#records.has(name)) this.#records.set(name, new Map());
    return /** @type {Map<string, any>} */ (this.#records.get(name));
  }

  /**
   * @param {string} name
   * @param {string} id
   * @param {object | null} fields
   */
  #change(name, id, fields) {
    const records = this.#collection(name);
    const old = records.get(id);
    if (!fields) {
      const ids = old && this.#siblings(name, old);
      ids?.splice(ids.indexOf(id), 1);
      records.delete(id);
    } else if (old || (BIRTHMARKS[name]?.split(" ") ?? []).every((mark) => mark in fields)) {
      records.set(id, { ...old, ...fields, id });
      if (!old) this.#index(name, records.get(id));
    } else {
      this.#fragments.set(`${name} ${id}`, { ...this.#fragments.get(`${name} ${id}`), ...fields });
    }
  }

  /**
   * @param {string} name
   * @param {any} record
   */
  #siblings(name, record) {
    const key = `${name} ${record.run_id ?? record.parent ?? ""}`;
    if (!this.#owned.has(key)) this.#owned.set(key, []);
    return /** @type {string[]} */ (this.#owned.get(key));
  }

  /**
   * @param {string} name
   * @param {any} record
   */
  #index(name, record) {
    this.#siblings(name, record).push(record.id);
  }

  /**
   * Each new record goes after the known one that precedes it in the page, and else first.
   * @param {string} name
   * @param {Patch[string]} page
   */
  #interleave(name, page) {
    const known = this.#collection(name);
    /** @type {Map<string, [string, object][]>} */
    const following = new Map([["", []]]);
    let anchor = "";
    for (const [id, fields] of Object.entries(page)) {
      if (known.has(id)) {
        anchor = id;
        following.set(id, []);
      } else following.get(anchor)?.push([id, { ...fields, ...this.#fragments.get(`${name} ${id}`), id }]);
    }
    const rest = [...known].flatMap((entry) => [entry, ...(following.get(entry[0]) ?? [])]);
    this.#records.set(name, new Map([...(following.get("") ?? []), ...rest]));
  }

  /**
   * @param {string} runId
   * @param {Patch} patch
   */
  #endDrafts(runId, patch) {
    // A run's own event books its attempt, whether that gave a message, failed or was interrupted.
    const calls = patch.usage?.[runId] && this.get("usage", runId)?.calls;
    if (calls) this.#settled.set(runId, calls);
    if (calls && (this.drafts.get(runId)?.attempt ?? 0) <= calls) this.drafts.delete(runId);
    for (const id in patch.runs) if (this.get("runs", id)?.status !== "running") this.drafts.delete(id);
    for (const id in patch.tool_calls)
      if (!isOpen(this.get("tool_calls", id) ?? { status: "" })) this.drafts.delete(id);
  }
}
