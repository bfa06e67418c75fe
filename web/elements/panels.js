/** The tabs beside a conversation that list records. Each covers the session, or a task and its team. */

import { href } from "../data/route.js";
import { h } from "../lib/dom.js";
import { plural, sentence } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { ArtifactCard } from "./artifacts.js";
import { fileDiff, lineCounts } from "./file-diff.js";
import { blank } from "./frame.js";
import { confirmRewind } from "./rewind.js";
import { RichText } from "./rich-text.js";
import { statusLabel } from "./status.js";

/** @import { Change, Records, Run } from "../data/records.js" */
/** @import { Session } from "../data/session.js" */

const OPEN_DIFFS = 12;

/**
 * @template {"changes" | "artifacts" | "reviews"} Name
 * @param {Session} session
 * @param {Name} collection
 * @param {Run | undefined} task
 * @returns {Records[Name][]}
 */
export function recordsOf({ state }, collection, task) {
  return task ? state.team(task).flatMap((run) => state.of(collection, run.id)) : state.all(collection);
}

/**
 * @param {Session} session
 * @param {Run | undefined} task
 */
export function changesPanel(session, task) {
  const { state } = session;
  const ownerOf = (/** @type {Change} */ change) => {
    const run = state.get("runs", change.run_id);
    return run ? state.rootOf(run).id : change.id;
  };
  const groups = [...Map.groupBy(recordsOf(session, "changes", task), ownerOf)].reverse();
  const rewound = session.rewound();
  let opened = 0;
  const sections = groups.map(([id, changes], age) => {
    const run = state.get("runs", id);
    const point = run ? !rewound.has(id) && { run_id: id } : age === 0 && { undo: id };
    const diffs = changes.map((change) => {
      const author = state.get("runs", change.run_id);
      const by = run && !change.action_id ? "Changed outside the agent's actions" : !task && author?.title;
      return h(
        "div.change",
        { key: change.id },
        by && h("p.faint", null, by),
        change.files.map((file) => fileDiff(file, opened++ < OPEN_DIFFS)),
        Boolean(change.unlisted) && h("p.faint", null, `And ${plural(change.unlisted ?? 0, "more file")}.`),
      );
    });
    return h(
      "section",
      { key: id },
      h(
        "div.section-head",
        null,
        h("h2.clip", null, run ? session.nameOf(task ?? run) : "Rewind"),
        rewound.has(id) && h("span.tag", null, "rewound"),
        lineCounts(changes.flatMap((change) => change.files)),
        h("span.grow"),
        point &&
          !task &&
          h("button.button", { onclick: () => confirmRewind(session, point) }, icon("rewind"), run ? "Rewind" : "Undo"),
      ),
      diffs,
    );
  });
  return sections.length
    ? sections
    : blank("file", "No changes", "Every file that the agent changes shows here, with its diff.");
}

/**
 * @param {Session} session
 * @param {Run | undefined} task
 */
export function artifactsPanel(session, task) {
  const cards = recordsOf(session, "artifacts", task).map((artifact) => ArtifactCard({ key: artifact.id, artifact }));
  if (!cards.length) return blank("download", "No artifacts", "Files that the agent hands over show here.");
  return h("div.artifacts", null, cards.reverse());
}

/**
 * @param {Session} session
 * @param {Run | undefined} task
 */
export function reviewPanel(session, task) {
  const reviews = session.state.of("reviews", task?.id ?? "").map((review) =>
    h(
      "section.card",
      { key: review.id },
      h(
        "div.section-head",
        null,
        h(
          "h2.grow",
          null,
          statusLabel(review.verdict ?? "running", review.verdict ? `Verdict: ${review.verdict}` : "Under review"),
        ),
        h("a.link", { href: href({ session: session.id, task: review.reviewer }) }, "Open the reviewer"),
      ),
      /** @type {const} */ (["evidence", "suggestions"]).map(
        (part) => review[part] && [h("h3", null, sentence(part)), RichText({ kind: "markdown", text: review[part] })],
      ),
    ),
  );
  return reviews.length ? reviews.reverse() : blank("done", "No review", "No reviewer has looked at this task.");
}

/**
 * @param {Session} session
 * @param {Run | undefined} task
 */
export function mailPanel({ state }, task) {
  const name = (/** @type {string | undefined} */ id) => state.get("runs", id)?.title ?? "Leader";
  const mail = state.all("messages").filter(({ from, run_id }) => from && (from === task?.id || run_id === task?.id));
  const cards = mail.map(({ id, from, run_id, text, read }) =>
    h(
      "section.card",
      { key: id },
      h(
        "div.section-head",
        null,
        h("h2.clip.grow", null, `${name(from)} → ${name(run_id)}`),
        h("span.faint", null, read ? "read" : "unread"),
      ),
      RichText({ kind: "markdown", text }),
    ),
  );
  return cards.length
    ? cards
    : blank("mail", "Nothing sent or received", "What this task and its team tell each other shows here.");
}
