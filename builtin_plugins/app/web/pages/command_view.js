// A slash command's view as part of a page.

import { api } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { notice, toast } from "../lib/widgets.js";
import { openPanel, viewBody } from "../views/view.js";

/** A step that the view leads to opens as a dialog. */
export function commandView(path, command) {
  const element = h(".stack");
  const place = { path, isAside: true, respond };
  let shown;

  async function load() {
    const { text, view } = await api("POST", `${path}/messages`, { text: command, aside: true });
    const filter = element.querySelector("[type=search]")?.value;
    shown = view;
    fill(element, text && notice(text), view && [viewBody(view, place), h("small", {}, view.meta)]);
    const search = element.querySelector("[type=search]");
    if (!(filter && search)) return;
    search.value = filter;
    search.dispatchEvent(new Event("input"));
  }

  function respond({ text, view }) {
    const isStep = view && (view.id !== shown.id || view.title !== shown.title);
    if (isStep) return openPanel(view, text, place);
    if (text) toast(text);
    return load();
  }

  load().catch((error) => fill(element, notice(error.message, "error")));
  return element;
}
