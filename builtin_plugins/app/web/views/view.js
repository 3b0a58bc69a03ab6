// A view as a whole: its frame, and the way from its controls back to its plugin.

import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { notice, openDialog } from "../lib/widgets.js";
import { drawNode } from "./nodes.js";

/** `place` has the `path` of a conversation, `respond(response)`, and perhaps `isAside`. */
export function viewBody(view, place) {
  const path = `${place.path}/views/${encodeURIComponent(view.owner)}`;
  const host = {
    detail: (key) => api("POST", `${path}/detail`, { view_id: view.id, key }),
    act: async (action, key) => {
      const asked = { view_id: view.id, action, key, revision: view.revision };
      await place.respond(await api("POST", `${path}/act${place.isAside ? "?aside" : ""}`, asked));
    },
  };
  const keys = view.keys.length > 0 && drawNode({ t: "actions", items: view.keys }, host);
  return h(".box", { onkeydown: pressHotkey }, drawNode(view.body, host), keys);
}

function pressHotkey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea"))
    return;
  event.currentTarget.querySelector(`[data-hotkey="${CSS.escape(event.key)}"]`)?.click();
}

export function viewCard(view, place) {
  const title =
    (view.title || view.meta) &&
    h("header", {}, h("h3", {}, view.title), h("span.muted", {}, view.meta));
  return h("section.card", { "aria-label": view.title || view.id }, title, viewBody(view, place));
}

/** Show a panel until it is closed or one of its actions is answered. */
export function openPanel(view, text, place) {
  function respond(response) {
    dialog.close();
    return place.respond(response);
  }
  const dialog = openDialog(
    view.title,
    view.meta,
    text && notice(text),
    viewBody(view, { ...place, respond }),
  );
  return dialog;
}
