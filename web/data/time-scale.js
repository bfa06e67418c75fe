/** A time axis on which an hour's wait for a person does not squeeze the work into a sliver. */

const LONGEST_IDLE = 0.08;

/** @param {{ start: number, end: number, works: boolean }[]} spans in the order of their starts */
export function timeScale(spans) {
  const [first, last] = [spans[0].start, Math.max(...spans.map(({ end }) => end))];
  /** @type {[number, number][]} */
  const idle = [];
  let reached = first;
  for (const { start, end } of [...spans.filter(({ works }) => works), { start: last, end: last }]) {
    if (start > reached) idle.push([reached, start]);
    reached = Math.max(reached, end);
  }
  const working = idle.reduce((rest, [from, to]) => rest - (to - from), last - first);
  const most = Math.max(working * LONGEST_IDLE, 0.05);
  const long = idle.filter(([from, to]) => to - from > most);
  const offset = (/** @type {number} */ time) =>
    long.reduce(
      (sum, [from, to]) => sum - Math.max(0, Math.min(time, to) - from) * (1 - most / (to - from)),
      time - first,
    );
  const place = (/** @type {number} */ time) => offset(time) / (offset(last) || 1);
  return { whole: last - first, shortened: long.length > 0, place };
}
