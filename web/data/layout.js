/** Lays a team out from top to bottom, so that it always fits the width of its pane. */

/** @import { Run } from "./records.js" */

/**
 * @typedef {{ run: Run, x: number, y: number, width: number, layer: number }} Box
 * @typedef {{ y: number, height: number, lanes: number[], wraps: boolean }} Band
 * @typedef {{ name: string, least: number, most: number, height: number, gap: number, drop: number }} Scale
 * @typedef {{ scale: Scale, boxes: Map<string, Box>, bands: Band[], height: number }} Layout
 */

/**
 * The first that fits is used. The last is still legible, and scrolls if it must.
 * @type {(Omit<Scale, "least"> & { least?: number })[]}
 */
const SCALES = [
  { name: "full", least: 132, most: 168, height: 46, gap: 18, drop: 32 },
  { name: "slim", least: 96, most: 168, height: 28, gap: 8, drop: 22 },
  { name: "dense", most: 120, height: 20, gap: 3, drop: 20 },
];
export const MARGIN = 12;

/** @param {Run} run */
export const sourcesOf = (run) => (run.after?.length ? run.after : run.parent ? [run.parent] : []);

/**
 * @param {Run[]} team each after the runs that it depends on
 * @param {number} width
 * @param {number} height
 */
export function layOut(team, width, height) {
  /** @type {Run[][]} */
  const layers = [];
  /** @type {Map<string, number>} */
  const depths = new Map();
  // What depends on a task also waits for that task's own tasks and reviews.
  /** @type {Map<string, number>} */
  const ends = new Map();
  for (const run of team) {
    const above = run.after?.length ? run.after.map((id) => ends.get(id)) : [depths.get(run.parent ?? "")];
    const depth = Math.max(...above.map((each) => each ?? -1)) + 1;
    depths.set(run.id, depth);
    for (const id of [run.id, run.parent ?? ""]) ends.set(id, Math.max(depth, ends.get(id) ?? 0));
    layers[depth] ??= [];
    layers[depth].push(run);
  }
  // The densest scale shows ids, which are no use cut short.
  const longest = Math.max(0, ...team.map((run) => run.task_id?.length ?? 0));
  const least = Math.min(24 + 6.5 * Math.max(longest, 4), 110);
  const layouts = SCALES.map((scale) => place(layers, { least, ...scale }, width));
  return layouts.find((layout) => layout.height <= height) ?? layouts[layouts.length - 1];
}

/**
 * Where an edge can pass a stage without seeming to touch one of its tasks.
 * @param {Band} band
 * @param {number} x where it would go
 */
export function laneThrough({ lanes }, x) {
  const beside = x < lanes[0] || x > lanes[lanes.length - 1];
  return beside ? x : lanes.reduce((best, lane) => (Math.abs(lane - x) < Math.abs(best - x) ? lane : best));
}

/**
 * @param {Run[][]} layers
 * @param {Scale} scale
 * @param {number} paneWidth
 * @returns {Layout}
 */
function place(layers, scale, paneWidth) {
  const { gap } = scale;
  const room = paneWidth - 2 * MARGIN + gap;
  const fitting = Math.max(1, Math.floor(room / (scale.least + gap)));
  /** @type {Map<string, Box>} */
  const boxes = new Map();
  /** @type {Band[]} */
  const bands = [];
  const pull = (/** @type {Run} */ run) => {
    const centres = sourcesOf(run).flatMap((id) => boxes.get(id) ?? []);
    return centres.reduce((sum, box) => sum + box.x + box.width / 2, 0) / centres.length || paneWidth / 2;
  };
  let y = MARGIN;
  for (const [layer, runs] of layers.entries()) {
    const columns = Math.min(runs.length, fitting);
    const wraps = runs.length > columns;
    const width = Math.min(scale.most, room / columns - gap);
    const span = columns * (width + gap) - gap;
    // Under what it depends on, which keeps edges short and uncrossed.
    const ordered = wraps ? runs : runs.toSorted((one, other) => pull(one) - pull(other));
    const centre = ordered.reduce((sum, run) => sum + pull(run), 0) / runs.length;
    const left = Math.max(MARGIN, Math.min(centre - span / 2, paneWidth - MARGIN - span));
    for (const [at, run] of ordered.entries()) {
      const [row, column] = [Math.floor(at / columns), at % columns];
      boxes.set(run.id, { run, x: left + column * (width + gap), y: y + row * (scale.height + gap), width, layer });
    }
    const height = Math.ceil(runs.length / columns) * (scale.height + gap) - gap;
    const gaps = Array.from({ length: columns + 1 }, (_, column) => left + column * (width + gap) - gap / 2);
    bands.push({ y, height, lanes: wraps ? [MARGIN / 4, paneWidth - MARGIN / 4] : gaps, wraps });
    y += height + scale.drop;
  }
  return { scale, boxes, bands, height: y - scale.drop + MARGIN };
}
