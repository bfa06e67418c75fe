/** Memory's records, and how they are worded. */

import { href } from "./route.js";

/**
 * @typedef {{ name: string, writable: boolean, shared: boolean, documents: number }} Scope
 * @typedef {{ principal_id: string, run_id: string?, session_id: string?, restored_from: number? }} Origin
 * @typedef {{ scope: string, path: string, version: number, written_at: string, origin: Origin, tokens: number,
 *   core: boolean, locked: boolean, expires_at: string?, body: string? }} Note
 */

/** @param {{ scope?: string, path?: string }} address */
export const memoryHref = ({ scope, path }) => href({ page: "memory", scope, path });

/** @param {Scope} scope */
export function scopeTitle({ name, shared }) {
  if (name === "tenant") return "Everyone";
  return shared ? name.charAt(0).toUpperCase() + name.slice(1).replace(":", " ") : "Yours";
}

/** @param {Note} note */
export function marksOf({ core, locked, expires_at }) {
  const expiry = expires_at && new Date(expires_at);
  const until = expiry && (expiry < new Date() ? "Expired" : `Until ${expiry.toLocaleDateString()}`);
  return [core && "Core", locked && "Locked", until].filter((mark) => typeof mark === "string");
}
