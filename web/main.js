import { appliance } from "./data/appliance.js";
import { App } from "./elements/app.js";
import { render } from "./lib/dom.js";
import { applyTheme } from "./lib/theme.js";

applyTheme();
appliance.connect();
render(document.body.appendChild(document.createElement("div")), App({}));
