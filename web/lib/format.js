const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const day = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const clock = new Intl.DateTimeFormat(undefined, { hour: "numeric", minute: "2-digit" });

/** @param {number} number */
export const count = (number) => compact.format(number);

/**
 * @param {number} number
 * @param {string} noun
 */
export const plural = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** @param {string} text */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1).replaceAll("_", " ");

/** @param {number} usd */
export const money = (usd) => (usd > 0 && usd < 0.005 ? "<$0.01" : `$${usd.toFixed(2)}`);

/** @param {number} ms */
export function duration(ms) {
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  if (ms < 59_950) return `${(ms / 1000).toFixed(1)} s`;
  const seconds = Math.round(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes} min ${seconds % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** @param {number} size */
export function bytes(size) {
  if (size < 1000) return `${size} B`;
  return size < 1e6 ? `${(size / 1e3).toFixed(1)} kB` : `${(size / 1e6).toFixed(1)} MB`;
}

/** @param {number} time */
export const dayOf = (time) => day.format(time);

/** @param {number} time */
export const timeOf = (time) => clock.format(time);

/**
 * The time if it is today, and otherwise the day.
 * @param {string} timestamp
 */
export function when(timestamp) {
  const moment = new Date(timestamp);
  return (moment.toDateString() === new Date().toDateString() ? clock : day).format(moment);
}

/** @param {string} path */
export const baseName = (path) => path.split("/").findLast(Boolean) ?? path;

/** @param {string} text */
export const firstLine = (text) => text.trimStart().slice(0, 200).split("\n")[0];
