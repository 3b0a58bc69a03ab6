// The Agent panel: the plugins, model and context of one conversation.

import { api } from "../lib/api.js";
import { fill, h, refill } from "../lib/dom.js";
import { badge, button, notice, pairs } from "../lib/widgets.js";
import { section } from "./work.js";

export function agentTab({ path, feed, run }, showPage) {
  const [plugins, model, context] = [h(".stack"), h(".stack"), h(".stack")];
  let isShown = false;

  function pluginRow({ plugin, title, summary, is_on, problem, document: name }) {
    const open = () => api("PUT", `${path}/addons/${plugin}`, { on: true }).then(showPage);
    const change = () => api("PUT", `${path}/addons/${plugin}`, { on: !is_on }).then(showPlugins);
    const verb = is_on ? "Remove" : "Add";
    return h(
      ".entry",
      {},
      h(
        ".spread",
        {},
        h("strong", {}, title, " ", is_on && badge("on", "positive")),
        button(verb, change, ".small", {
          "aria-label": `${verb} ${title}`,
          disabled: Boolean(problem) && !is_on,
        }),
      ),
      h("span.muted", {}, summary),
      name &&
        h(
          ".spread",
          {},
          h("code", {}, name),
          button("Open", open, ".small", { "aria-label": `Open ${name}` }),
        ),
      problem && notice(problem, "warning"),
    );
  }

  async function showPlugins() {
    refill(plugins, (await api("GET", `${path}/addons`)).map(pluginRow));
  }

  async function showContext() {
    const { window, used, parts, instructions } = await api("GET", `${path}/context`);
    const tokens = (number) => number.toLocaleString("en");
    fill(
      context,
      h(
        "label.cell",
        {},
        h("progress", { value: used, max: window }),
        `${tokens(used)} of ${tokens(window)} tokens`,
      ),
      pairs([
        ...Object.entries(parts).map(([name, size]) => [name, tokens(size)]),
        ["Instructions", instructions ?? "none"],
      ]),
    );
  }

  function refresh() {
    if (!isShown) return;
    showPlugins();
    showContext().catch((error) => fill(context, notice(error.message, "warning")));
  }

  feed.on("setup", (setup) => {
    fill(
      model,
      h("code", {}, setup.model || "None chosen"),
      h(
        ".actions",
        {},
        button("Change model", () => run("/model"), ".small"),
        button("Thinking level", () => run("/thinking"), ".small"),
      ),
    );
    refresh();
  });
  feed.on("activity", (activity) => activity || refresh());
  const element = h(
    ".parts",
    {},
    section("Plugins", plugins, "This installation has no plugin to add."),
    section("Model", model),
    section("Context", context),
  );
  function setShown(isInView) {
    isShown = isInView;
    refresh();
  }
  return { element, setShown };
}
