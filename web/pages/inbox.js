import { appliance } from "../data/appliance.js";
import { href } from "../data/route.js";
import { blank, pageBar, sheet } from "../elements/frame.js";
import { WaitCard } from "../elements/wait-card.js";
import { Component, define } from "../lib/component.js";
import { h } from "../lib/dom.js";

/** @extends {Component<{}>} */
class InboxElement extends Component {
  connected() {
    this.watch(appliance);
  }

  view() {
    const cards = [...appliance.waits.values()].map((wait) => {
      const session = wait.session_id;
      const origin = h("a", { href: href({ session }) }, appliance.sessions.get(session)?.title ?? session);
      return WaitCard({ key: wait.id, wait, origin });
    });
    const nothing =
      appliance.loaded &&
      blank("inbox", "Nothing needs you", "Approvals and questions from every session collect here.");
    return h("main", null, pageBar(h("h1", null, "Inbox")), sheet("Open waits", cards.length ? cards : nothing));
  }
}

export const Inbox = define("lx-inbox", InboxElement);
