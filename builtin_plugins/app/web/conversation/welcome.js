// What an empty conversation shows: a greeting, or on a first run the way to a model.

import { api, appFeed } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { button, checkbox, form, notice, submitButton } from "../lib/widgets.js";

const STARTERS = [
  "Explain how this project is laid out",
  "Run the tests and fix what fails",
  "Review my uncommitted changes",
];
const logo = () => h("img.logo", { src: new URL("../icon.svg", import.meta.url), alt: "" });

export function welcome({ write }) {
  return h(
    ".welcome",
    {},
    logo(),
    h("h2", {}, "What shall we work on?"),
    h(
      "p.muted",
      {},
      "CLIO reads, edits and runs code in ",
      h("code", {}, appFeed.get("workspace")?.path ?? "this folder"),
    ),
    h(
      ".starters",
      {},
      STARTERS.map((text) => button(text, () => write(text))),
    ),
  );
}

export function firstRun({ path }) {
  const offers = h(
    ".offers",
    {},
    h("p.muted", {}, "Looking for keys and model servers on this computer…"),
  );
  async function look() {
    // The user may have run `configure` meanwhile.
    await api("PATCH", path, { reload_settings: true });
    const labels = await api("GET", "/offers");
    const options = labels.map((value, place) =>
      checkbox(value, { type: "radio", name: "label", value, checked: !place }),
    );
    fill(
      offers,
      labels.length
        ? form(
            "Models on offer",
            (data) => api("POST", "/offers", Object.fromEntries(data)),
            options,
            [submitButton("Use this model"), button("Look again", look)],
          )
        : [notice("No model was found."), button("Look again", look)],
    );
  }
  look();
  return h(
    ".welcome",
    {},
    logo(),
    h("h2", {}, "Choose a model to begin"),
    h(
      "p.muted",
      {},
      "The model will see what the agent reads of your project. To set up one that is not listed, run ",
      h("code", {}, "clio-coder configure"),
    ),
    offers,
  );
}
