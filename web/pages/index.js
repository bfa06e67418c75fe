/** The pages beside sessions. Each entry gets its link in the sidebar, its key, and the address `#page=NAME`. */

import { GatewayPage } from "./gateway.js";
import { Inbox } from "./inbox.js";
import { MemoryPage } from "./memory.js";
import { StrategiesPage } from "./strategies.js";
import { UsagePage } from "./usage.js";

/** @import { Described } from "../lib/dom.js" */
/** @import { IconName } from "../lib/icons.js" */

/** @type {{ name: string, title: string, symbol: IconName, key: string, view: (props: {}) => Described }[]} */
export const PAGES = [
  { name: "inbox", title: "Inbox", symbol: "inbox", key: "i", view: Inbox },
  { name: "memory", title: "Memory", symbol: "note", key: "m", view: MemoryPage },
  { name: "usage", title: "Usage", symbol: "chart", key: "u", view: UsagePage },
  { name: "gateway", title: "Gateway", symbol: "key", key: "k", view: GatewayPage },
  { name: "strategies", title: "Strategies", symbol: "flask", key: "e", view: StrategiesPage },
];
