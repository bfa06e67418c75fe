/** Calls to the server, and the token that they carry. */

import { Source } from "../lib/component.js";

export const API = "api/v1";
const TOKEN_KEY = "lingxi.token";

export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status 0 if the server did not answer
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

class Login extends Source {
  /** The server did not accept the token. */
  refused = false;

  get token() {
    return localStorage.getItem(TOKEN_KEY) ?? "";
  }

  /** @param {string} token empty to sign out */
  use(token) {
    if (token) localStorage.setItem(TOKEN_KEY, token);
    else localStorage.removeItem(TOKEN_KEY);
    // A header cannot hold anything else.
    this.refused = !/^[!-~]*$/.test(token);
    this.notify();
  }
}

export const login = new Login();

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
export async function request(path, options) {
  const headers = { "x-lingxiao-token": login.token, ...(options?.body ? { "content-type": "application/json" } : {}) };
  const response = await fetch(API + path, { ...options, headers }).catch(() => {
    throw new ApiError("The appliance cannot be reached. Try again when it is back.", 0);
  });
  if (response.ok) return response;
  if (response.status === 401 && !login.refused && headers["x-lingxiao-token"] === login.token) {
    login.refused = true;
    login.notify();
  }
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `the server answered ${response.status}`;
  throw new ApiError(message.charAt(0).toUpperCase() + message.slice(1), response.status);
}

/**
 * @param {string} path
 * @param {Record<string, string | number | null | undefined>} fields
 */
export function withQuery(path, fields) {
  const given = Object.entries(fields).flatMap(([name, value]) => (value == null ? [] : [[name, String(value)]]));
  return given.length ? `${path}${path.includes("?") ? "&" : "?"}${new URLSearchParams(given)}` : path;
}

/**
 * @param {string} path
 * @param {Parameters<typeof withQuery>[1]} [query]
 */
export const get = async (path, query = {}) => (await request(withQuery(path, query))).json();

/**
 * @param {string} path
 * @param {object} [body]
 */
export const send = async (path, body = {}, method = "POST") =>
  (await request(path, { method, body: JSON.stringify(body) })).json();

/**
 * A template tag for a path with ids in it.
 * @param {TemplateStringsArray} parts
 * @param {...string} ids
 */
export const at = (parts, ...ids) => String.raw(parts, ...ids.map(encodeURIComponent));

export function newId() {
  // randomUUID exists only under TLS and on loopback.
  return Array.from(crypto.getRandomValues(new Uint8Array(10)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
