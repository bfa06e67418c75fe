import { login } from "../data/api.js";
import { Component, define } from "../lib/component.js";
import { h, submitted } from "../lib/dom.js";

/** @extends {Component<{}>} */
class SignInElement extends Component {
  connected() {
    this.watch(login);
  }

  view() {
    return h(
      "main.centred",
      null,
      h(
        "form.stack.narrow",
        { onsubmit: submitted(({ token }) => login.use(token.trim())) },
        h("img.logo", { src: "web/icon.svg", alt: "" }),
        h("h1", null, "Sign in to Lingxi"),
        h(
          "p.soft",
          null,
          "The token is in the file that ",
          h("code", null, "lingxi-appliance"),
          " names when it starts, or in ",
          h("code", null, "LINGXI_TOKEN"),
          ".",
        ),
        h(
          "label.field",
          null,
          "Token",
          h("input", {
            name: "token",
            type: "password",
            required: true,
            autofocus: true,
            autocomplete: "current-password",
          }),
        ),
        login.refused && h("p.problem", { role: "alert" }, "The appliance did not accept that token."),
        h("button.button.primary", null, "Sign in"),
      ),
    );
  }
}

export const SignIn = define("lx-sign-in", SignInElement);
